"""From all that a search has kept to the short list of minima in its result."""

import numpy as np

from annealjax.optimize import minima, ties
from annealjax.optimize.descents import Descents
from annealjax.optimize.minima import Minima
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Rng, Space

_MOST_MINIMA = 32


def polished(
    descents: Descents,
    objective: ScaledObjective,
    space: Space,
    rng: Rng,
    *,
    negligible: float,
    wait_for_all: bool,
) -> Minima:
    """The distinct minima, best first, to full precision. The search ignored `negligible` gains."""
    state, lanes = descents.state, descents.lanes.count
    # Telling minima apart takes two evaluations for each pair of them.
    affordable = 4 + int(np.sqrt(state.evaluations / 64))
    count = min(lanes, affordable, _MOST_MINIMA if wait_for_all else _MOST_MINIMA // 2)

    def values_at(points: np.ndarray) -> np.ndarray:
        return descents.value_and_grad(objective, space, points, objective.scale)[0]

    found = descents.polish(objective, state.candidates(count).positions, wait_for_all)
    blur = 1e-7 * objective.scale + minima.rounding(found.positions[0])
    if not space.has_start:
        return found.at(found.ranking()).distinct(values_at, blur)
    # An unpolished minimum may be this far above the best, and yet equal it.
    margin = max(descents.coarsest, negligible) + 1e-6 * abs(state.value) + 1e-20 * state.spread
    near = state.nearest(min(count, lanes // 2), margin).positions
    rivals = descents.polish(objective, np.vstack([near, state.start]), wait_for_all)
    found = ties.nearest_first(found.joined(rivals), state, values_at, margin, rng)
    return found.distinct(values_at, blur).at(slice(_MOST_MINIMA))
