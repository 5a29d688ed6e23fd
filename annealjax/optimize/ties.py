"""Of minima that only rounding tells apart, the one nearest to the start is the one meant."""

from collections.abc import Callable

import numpy as np

from annealjax.optimize.minima import Minima, rounding
from annealjax.optimize.space import Rng
from annealjax.optimize.state import SearchState

_NUDGES = 12

ValuesAt = Callable[[np.ndarray], np.ndarray]


def nearest_first(
    found: Minima, state: SearchState, values_at: ValuesAt, widest: float, rng: Rng
) -> Minima:
    """The minima best first, and those that tie for the first place by their distance.

    However much rounding shakes a value, one that is `widest` above the best does not tie.
    """
    found, start = found.at(found.ranking()), state.start
    noise = _noise(found, values_at, rng)
    is_tied = found.values <= found.values[0] + np.minimum(noise[0] + noise, widest)
    is_tied &= (found.values <= state.target) == (found.values[0] <= state.target)
    return found.at(np.argsort(np.where(is_tied, found.distances_from(start), np.inf), stable=True))


def _noise(found: Minima, values_at: ValuesAt, rng: Rng) -> np.ndarray:
    """How much each value changes with the last digits of its position."""
    nudged = found.positions + 4 * rounding(found.positions) * rng.normal(
        size=(_NUDGES, *found.positions.shape)
    )
    values = values_at(nudged.reshape(-1, nudged.shape[-1])).reshape(_NUDGES, -1)
    # A low quantile, since some nudges of a point at the edge of a step cross it.
    changes = np.sort(abs(values - found.values), axis=0)[_NUDGES // 4]
    return 16 * np.nan_to_num(changes, posinf=0) + 4 * rounding(found.values)
