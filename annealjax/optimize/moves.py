"""Starting points that only an ensemble can propose, shared out by their recent success."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from annealjax.optimize.space import Rng, Space


def ranks(rng: Rng, size: int, count: int) -> np.ndarray:
    """Ranks below `size`, each tenfold range of them being equally likely."""
    return ((size + 1) ** rng.random(count)).astype(int) - 1


def merit(values: np.ndarray, elite: np.ndarray, resolution: float) -> np.ndarray:
    """What each new minimum earns: more for a better rank, and nothing if it is no news."""
    rank = np.searchsorted(elite, values - resolution)
    is_new = (rank < len(elite)) & (elite.take(rank, mode="clip") - values > resolution)
    # Copies of one discovery share its merit.
    return is_new / np.sqrt((1 + rank) * np.bincount(rank)[rank])


class Breeder(NamedTuple):
    """Each method proposes `count` points from the elite: distinct minima, best first."""

    rng: Rng
    space: Space
    elite: np.ndarray

    def parents(self, count: int) -> np.ndarray:
        """Members of the elite, the better ones more often."""
        return self.elite[ranks(self.rng, len(self.elite), count)]

    def others(self, count: int) -> np.ndarray:
        """Members of the elite, all equally likely."""
        return self.elite[self.rng.integers(len(self.elite), size=count)]

    def fresh(self, count: int) -> np.ndarray:
        """New starts, for landscapes in which one minimum says nothing of the next."""
        return self.space.sample(self.rng, count)

    def redrawn(self, count: int) -> np.ndarray:
        """A few coordinates start anew: one atom of a cluster, or one term of a model."""
        return np.where(self._runs(count, 4), self.fresh(count), self.parents(count))

    def crossed(self, count: int) -> np.ndarray:
        """Coordinates from two minima, for objectives that are sums of independent parts."""
        longest = self.elite.shape[1]
        return np.where(self._runs(count, longest), self.others(count), self.parents(count))

    def shifted(self, count: int) -> np.ndarray:
        """A minimum moved by the gap between two others, which follows valleys and lattices."""
        share = np.minimum(1, self.rng.uniform(0.2, 1.5, (count, 1)))
        return self.parents(count) + share * (self.others(count) - self.others(count))

    def averaged(self, count: int) -> np.ndarray:
        """Around the elite's mean, which is where a rippled bowl has its bottom."""
        mean = self.elite.mean(axis=0)
        mixed = sum(self.others(count) - mean for _ in range(4))
        return mean + self.rng.uniform(0, 0.5, (count, 1)) * mixed

    def stepped(self, count: int) -> np.ndarray:
        """A few whole numbers go up or down, mostly by little, since no gradient moves them."""
        space, size = self.space, (count, self.elite.shape[1])
        steps = self.rng.choice([-1, 1], size) * np.floor(space.reach ** self.rng.random(size) ** 3)
        is_moved = self.rng.random(size) < 1.5 / space.is_integer.sum()
        return self.parents(count) + steps * (is_moved & space.is_integer)

    def _runs(self, count: int, longest: int) -> np.ndarray:
        """Masks of neighbouring coordinates, short ones more often."""
        dimension = self.elite.shape[1]
        offsets = (np.arange(dimension) - self.rng.integers(dimension, size=(count, 1))) % dimension
        return offsets <= ranks(self.rng, min(longest, dimension), count)[:, None]


Move = Callable[[Breeder, int], np.ndarray]
MOVES = (Breeder.fresh, Breeder.redrawn, Breeder.crossed, Breeder.shifted, Breeder.averaged)


class Portfolio:
    """How many lanes each move gets."""

    def __init__(self, space: Space) -> None:
        self.moves = (*MOVES, Breeder.stepped) if space.is_integer.any() else MOVES
        self.credit = np.zeros(len(self.moves))
        self.used = np.zeros(0, int)

    def propose(self, breeder: Breeder, count: int) -> np.ndarray:
        """Points from all the moves."""
        weights = self.credit + 0.15 * self.credit.sum() + 1e-9
        counts = breeder.rng.multinomial(count, weights / weights.sum())
        self.used = np.repeat(np.arange(len(self.moves)), counts)
        points = [move(breeder, n) for move, n in zip(self.moves, counts.tolist(), strict=True)]
        return breeder.space.fold(np.concatenate(points))

    def reward(self, rewards: np.ndarray) -> None:
        """Credit the moves with what each of the last proposals earned."""
        earned, tried = (np.bincount(self.used, each, len(self.moves)) for each in (rewards, None))
        self.credit = 0.7 * self.credit + earned / (tried + 1)
