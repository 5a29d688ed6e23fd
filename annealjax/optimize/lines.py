"""Starts from scanning along each coordinate, which solves sums of one-dimensional terms."""

from collections.abc import Callable

import numpy as np

from annealjax.optimize.space import Rng, Space

_POINTS_ON_A_LINE, _MOST_NUMBERS = 192, 2**22


def evaluations(space: Space) -> int:
    """How many a scan takes."""
    return _POINTS_ON_A_LINE * _lines(space)


def scanned(
    point: np.ndarray,
    value: float,
    space: Space,
    values_at: Callable[[np.ndarray], np.ndarray],
    rng: Rng,
    count: int = _POINTS_ON_A_LINE,
) -> np.ndarray:
    """The point with every coordinate that gains, and then with each one's best other dip."""
    axes, own = rng.permutation(len(point))[: _lines(space)], np.arange(_lines(space))
    places = np.sort(space.sample(rng, count)[:, axes].T)
    trials = np.tile(point, (*places.shape, 1))
    trials[own, :, axes] = places
    values = values_at(trials.reshape(-1, len(point))).reshape(places.shape)
    around = np.pad(values, [(0, 0), (1, 1)], constant_values=np.inf)
    is_dip = (values < around[:, :-2]) & (values <= around[:, 2:])
    is_own = abs(np.arange(count) + 0.5 - (places < point[axes, None]).sum(1)[:, None]) < 1
    values = np.where(is_dip & ~is_own, values, np.inf)
    chosen, lowest = values.argmin(axis=1), values.min(axis=1)
    together = point.copy()
    together[axes] = np.where(lowest < value, places[own, chosen], point[axes])
    return np.vstack([together, trials[own, chosen][np.argsort(lowest)]])


def _lines(space: Space) -> int:
    dimension = len(space.start)
    return int(np.clip(_MOST_NUMBERS // (_POINTS_ON_A_LINE * dimension), 1, dimension))
