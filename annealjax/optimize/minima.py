"""Collections of local minima."""

from typing import NamedTuple

import numpy as np

# Symmetry can give one value to endless points, which must not crowd out all other minima.
_MOST_TWINS = 8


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

    def one_of_each_level(self, resolution: float) -> np.ndarray:
        """The ranking, without the rows whose value repeats the one before."""
        order = self.ranking()
        return order[_opens_level(self.values[order], resolution)]

    def varied(self, count: int) -> "Minima":
        """The lowest rows, with few from any one cell of a coarse grid or of any one value."""
        ranked = self.at(self.ranking())
        if len(ranked.values) < 2:
            return ranked
        extent = np.ptp(ranked.positions, axis=0)
        cells = np.round(
            (ranked.positions - ranked.positions[0]) / np.where(extent, extent, 1) * 256
        )
        checksums = cells @ np.sqrt(np.arange(2, 2 + len(extent)))
        ranked = ranked.at(np.sort(np.unique(checksums, return_index=True)[1]))
        resolution = 1e-5 * (ranked.values[len(ranked.values) // 2] - ranked.values[0])
        rank = np.arange(len(ranked.values))
        opened = np.maximum.accumulate(np.where(_opens_level(ranked.values, resolution), rank, 0))
        return ranked.at(np.flatnonzero(rank - opened < _MOST_TWINS)[:count])

    def distinct(self, distance: np.ndarray) -> "Minima":
        """The ranked rows, without those within `distance` of a lower one in every coordinate."""
        ranked = self.at(self.ranking())
        near = (abs(ranked.positions[:, None] - ranked.positions) <= distance).all(axis=-1)
        return ranked.at(~np.tril(near, -1).any(axis=1))


def rounding(values: np.ndarray) -> np.ndarray:
    """How far apart two evaluations of one minimum may be."""
    return 16 * np.finfo(values.dtype).eps * abs(values)


def _opens_level(rising: np.ndarray, resolution: float) -> np.ndarray:
    opens = np.ones(len(rising), bool)
    opens[1:] = rising[1:] - rising[:-1] > resolution + rounding(rising[1:])
    return opens
