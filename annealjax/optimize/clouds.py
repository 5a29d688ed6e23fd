"""Which cloud comes next: they take turns in kind, and grow."""

from typing import NamedTuple

import numpy as np

from annealjax.optimize.evolution import WIDEST, EvolutionStrategy
from annealjax.optimize.space import Rng, Space

_MOST_POINTS = 1024
_USUAL_DRAWS = 200


class Kind(NamedTuple):
    """How a cloud starts."""

    width: float
    """As a share of the space's reach."""
    points: int
    """In the first round."""
    growth: int
    is_centred: bool
    """On the best point, whose well may trap it, or else on a new one."""


# A wide cloud finds the bowl under ripples, but where there is no bowl it never shrinks.
_KINDS = Kind(WIDEST, 64, 4, False), Kind(0.03, 64, 2, False), Kind(0.03, 64, 2, True)


def evaluations(number: int, space: Space) -> int:
    """About how many the cloud of this number takes."""
    return _USUAL_DRAWS * _points(number, space)


def cloud(number: int, space: Space, best: np.ndarray, rng: Rng) -> EvolutionStrategy:
    """The cloud of this number."""
    kind = _KINDS[number % len(_KINDS)]
    centre = best if kind.is_centred else np.median(space.sample(rng, 5), axis=0)
    return EvolutionStrategy(centre, space, _points(number, space), kind.width, rng)


def _points(number: int, space: Space) -> int:
    rounds, turn = divmod(number, len(_KINDS))
    grown = _KINDS[turn].points * _KINDS[turn].growth ** min(rounds, 10)
    return min(grown, _MOST_POINTS, 32 * len(space.start))
