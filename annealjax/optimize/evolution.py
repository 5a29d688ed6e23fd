"""A Gaussian cloud of points that drifts and shrinks by selection alone.

It feels the landscape smoothed to its own width, so it passes over plateaus and over ripples
whose gradients say nothing. The rules are those of evolution strategies that adapt a matrix: the
shape grows towards the better half of the points and away from the worse, and the size follows
whether successive moves agree.
"""

from collections.abc import Callable

import numpy as np

from annealjax.optimize.space import Rng, Space

MOST_DIMENSIONS = 256
"""Beyond this, the shape's matrix costs more than the cloud is worth."""

WIDEST = 0.16
"""As a share of a box's sides. A wider cloud would mostly see its mirror images in the walls."""


class EvolutionStrategy:
    """It starts around a point, with a standard deviation of `width` times the space's reach."""

    def __init__(
        self, centre: np.ndarray, space: Space, count: int, width: float, rng: Rng
    ) -> None:
        self.space, self.rng, dimension = space, rng, len(centre)
        self.centre, self.shape = centre.astype(float), np.diag(width * space.reach.astype(float))
        self.size, self.widest = (count, dimension), max(width, WIDEST)
        weights = np.log((count + 1) / 2 / np.arange(1, count + 1))
        self.weights = weights / np.where(
            weights > 0, *(x.clip(0).sum() for x in (weights, -weights))
        )
        """By rank. Those of the better half add up to 1, and those of the worse to -1."""
        self.better = self.weights[self.weights > 0]
        self.voters = 1 / (self.better @ self.better)
        """How many points of equal weight would give as steady a mean."""
        self.path = np.zeros(dimension)
        """The recent moves together: a standard normal, if they are no better than chance."""
        self.forgetting = (self.voters + 2) / (dimension + self.voters + 5)
        self.damping = self.forgetting / 2 + max(
            0.75 + 8 / count, np.sqrt(self.voters / (dimension + 1)) - 0.5
        )
        # A large cloud is for the hardest landscapes, where haste leads to a local minimum.
        self.most_idle, haste = 40 + count // 8, 0.5 + 24 / max(count, 16)
        self.reshaping = min(0.3, haste * self.voters / ((dimension + 2) ** 2 + self.voters))

    def run(
        self, values_at: Callable[[np.ndarray], np.ndarray], record: float, tolerance: float = 0.0
    ) -> np.ndarray:
        """Its last points, once it stops sinking or has shrunk into a well far above the record."""
        lowest_middle, idle = np.inf, 0
        for _ in range(300 + 40 * len(self.centre)):
            normals = self.rng.standard_normal(self.size)
            points = self.space.fold(self.centre + normals @ self.shape.T)
            values = values_at(points)
            order = np.argsort(values)
            self._follow(normals[order])
            lowest, middle = values[order[[0, len(order) // 2]]]
            idle = 0 if middle < lowest_middle else idle + 1
            lowest_middle = min(middle, lowest_middle)
            is_trapped = middle - lowest < max((lowest - record) / 100, tolerance)
            if is_trapped or idle == self.most_idle or self.space.has_escaped(self.centre):
                break
        return points

    def _follow(self, ranked: np.ndarray) -> None:
        """Move and stretch by some draws, which are ranked best first."""
        move = self.better @ ranked[: len(self.better)]
        self.centre += self.shape @ move
        self.shape += self.shape @ (ranked.T * (self.reshaping * self.weights) @ ranked)
        self.shape *= min(self._growth(move), self._room())

    def _room(self) -> float:
        """By what factor the cloud may widen."""
        reach = self.space.reach
        widths = np.square(self.shape).sum(axis=1)[reach > 0] / np.square(reach[reach > 0])
        return np.inf if self.space.is_open.any() else self.widest / np.sqrt(widths.mean())

    def _growth(self, move: np.ndarray) -> float:
        """Moves that agree could have been longer, and moves that cancel were too long."""
        kept = 1 - self.forgetting
        self.path = kept * self.path + np.sqrt((1 - kept**2) * self.voters) * move
        agreement = np.linalg.norm(self.path) / np.sqrt(len(move) - 0.5)
        return np.exp(self.forgetting / self.damping * (agreement - 1))
