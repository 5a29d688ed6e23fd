"""Collections of local minima."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Symmetry can give one value to endless points, which must not crowd out all other minima.
_MOST_TWINS = 8
# Where to look for a ridge between two minima. The shares fit no lattice.
_ON_THE_WAY = (0.043, 0.382)


class Minima(NamedTuple):
    """Points, one in each row, and their values."""

    positions: np.ndarray
    values: np.ndarray

    def at(self, rows: np.ndarray | slice | list[int]) -> "Minima":
        """Some of the rows."""
        return Minima(self.positions[rows], self.values[rows])

    def joined(self, *others: "Minima") -> "Minima":
        """These and then the others."""
        return Minima(*map(np.concatenate, zip(self, *others, strict=True)))

    def ranking(self) -> np.ndarray:
        """The rows of the finite values, best first."""
        return np.argsort(self.values, kind="stable")[: np.isfinite(self.values).sum()]

    def distances_from(self, start: np.ndarray) -> np.ndarray:
        """How far each is from a start."""
        return distances(self.positions, start)

    def one_of_each_level(self, resolution: float) -> np.ndarray:
        """The ranking, without the rows whose value repeats the one before."""
        order = self.ranking()
        return order[_opens_level(self.values[order], resolution)]

    def varied(self, count: int) -> "Minima":
        """The lowest rows, with few from any one cell of a coarse grid or of any one value."""
        ranked = self.at(self.ranking())
        if len(ranked.values) < 2:
            return ranked
        extent = np.ptp(ranked.positions[: 1 + len(ranked.values) * 9 // 10], axis=0)
        cells = np.round(
            (ranked.positions - ranked.positions[0]) / np.where(extent, extent, 1) * 256
        )
        checksums = cells @ np.sqrt(np.arange(2, 2 + len(extent)))
        ranked = ranked.at(np.sort(np.unique(checksums, return_index=True)[1]))
        resolution = 1e-5 * (ranked.values[len(ranked.values) // 2] - ranked.values[0])
        rank = np.arange(len(ranked.values))
        opened = np.maximum.accumulate(np.where(_opens_level(ranked.values, resolution), rank, 0))
        return ranked.at(np.flatnonzero(rank - opened < _MOST_TWINS)[:count])

    def distinct(self, values_at: Callable[[np.ndarray], np.ndarray], blur: np.ndarray) -> "Minima":
        """Of ranked rows, those that rising ground and more than `blur` part from each before."""
        higher, lower = np.tril_indices(len(self.values), -1)
        if not len(higher):
            return self
        origins, ways = self.positions[higher], self.positions[lower] - self.positions[higher]
        between = values_at(np.concatenate([origins + share * ways for share in _ON_THE_WAY]))
        level = np.maximum.accumulate(self.values + 64 * rounding(self.values))[higher]
        is_parted = (between.reshape(len(_ON_THE_WAY), -1) > level).any(axis=0)
        repeats = higher[~(is_parted & (abs(ways) > blur).any(axis=1))]
        return self.at(np.bincount(repeats, minlength=len(self.values)) == 0)


def distances(points: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Each coordinate counts in units of the start's own size or, if that is 0, of 1."""
    return np.linalg.norm((points - start) / np.where(start, abs(start), 1), axis=-1)


def rounding(values: np.ndarray) -> np.ndarray:
    """How far apart two evaluations of one minimum may be."""
    return 16 * np.finfo(values.dtype).eps * abs(values)


def _opens_level(rising: np.ndarray, resolution: float) -> np.ndarray:
    opens = np.ones(len(rising), bool)
    opens[1:] = rising[1:] - rising[:-1] > resolution + rounding(rising[1:])
    return opens
