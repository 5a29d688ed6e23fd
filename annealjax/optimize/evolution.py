"""A Gaussian cloud of points that drifts and shrinks by selection alone.

It feels the landscape smoothed to its own width, so it passes over plateaus and over ripples
whose gradients say nothing. The rules are those of evolution strategies: the shape learns from
the better half of the points, and the size from whether successive moves agree.
"""

from collections.abc import Callable

import numpy as np

from annealjax.optimize.space import Rng, Space

MOST_DIMENSIONS = 256
"""Beyond this, the shape's matrix costs more than the cloud is worth."""

_MOST_POINTS = 128
_IDLE_DRAWS = 40


class EvolutionStrategy:
    """It starts around a point, about as wide as the space."""

    def __init__(self, centre: np.ndarray, space: Space, count: int, rng: Rng) -> None:
        self.space, self.rng = space, rng
        self.centre, self.shape = centre.astype(float), np.diag(space.reach.astype(float) / 4)
        count, dimension = min(count, _MOST_POINTS), len(centre)
        self.size = count, dimension
        weights = np.log((count // 2 + 0.5) / np.arange(1, count // 2 + 1))
        self.weights = weights / weights.sum()
        self.voters = 1 / (self.weights @ self.weights)
        """How many points of equal weight would give as steady a mean."""
        self.path = np.zeros(dimension)
        """The recent moves together: a standard normal, if they are no better than chance."""
        self.forgetting = (self.voters + 2) / (dimension + self.voters + 5)
        self.damping = self.forgetting + max(1, 2 * np.sqrt(self.voters / (dimension + 1)) - 1)
        self.reshaping = min(0.45, 2 * self.voters / ((dimension + 2) ** 2 + self.voters))

    def run(
        self, values_at: Callable[[np.ndarray], np.ndarray], record: float, tolerance: float = 0.0
    ) -> np.ndarray:
        """Its last points, once it stops sinking or has shrunk into a well far above the record."""
        lowest_middle, idle = np.inf, 0
        for _ in range(300 + 20 * len(self.centre)):
            normals = self.rng.standard_normal(self.size)
            points = self.space.fold(self.centre + normals @ self.shape.T)
            values = values_at(points)
            better = np.argsort(values)[: len(self.weights)]
            self._follow(normals[better])
            lowest, middle = values[better[[0, -1]]]
            idle = 0 if middle < lowest_middle else idle + 1
            lowest_middle = min(middle, lowest_middle)
            is_trapped = middle - lowest < max((lowest - record) / 100, tolerance)
            if is_trapped or idle == _IDLE_DRAWS or self.space.has_escaped(self.centre):
                break
        return points

    def _follow(self, chosen: np.ndarray) -> None:
        """Move and stretch towards some draws, which are ranked best first."""
        weighted = self.shape @ chosen.T * self.weights
        self.centre += weighted.sum(axis=1)
        self.shape += self.reshaping * (weighted @ chosen - self.shape)
        self.shape *= self._growth(self.weights @ chosen)

    def _growth(self, move: np.ndarray) -> float:
        """Moves that agree could have been longer, and moves that cancel were too long."""
        kept = 1 - self.forgetting
        self.path = kept * self.path + np.sqrt((1 - kept**2) * self.voters) * move
        agreement = np.linalg.norm(self.path) / np.sqrt(len(move) - 0.5)
        return np.exp(self.forgetting / self.damping * (agreement - 1))
