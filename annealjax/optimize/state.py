"""What a search has found and spent, and the rules that end it."""

import enum
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from annealjax.optimize.minima import Minima, rounding

# Above this many numbers, the minima that are kept for the result are thinned out.
_MOST_KEPT = 2**21
CONFIRMATION = 3
"""A restart that finds the best value again is worth this many that find nothing lower."""


class Effort(NamedTuple):
    """How hard to search."""

    replicas: int | None
    patience: float
    """How many restarts in a row may find nothing lower."""
    tolerance: float
    """Gains up to this do not count."""


class Limits(NamedTuple):
    """What ends a search before it stagnates."""

    target: float
    seconds: float
    evaluations: float


class Ending(enum.Enum):
    """Why a search ended. A member's place in this list is the result's `status`."""

    TARGET = "the target was reached"
    STAGNATION = "stagnation: further restarts found nothing lower"
    TIME = "max_time ran out"
    ITERATIONS = "maxiter was reached"
    CALLBACK = "the callback asked to stop"
    INTERRUPT = "interrupted by Ctrl-C"
    NOT_FINITE = "the objective was not finite at any point that was tried"
    UNBOUNDED = "the descent goes on without limit, in value or along a coordinate; give bounds"
    FLAT = "the objective had one value wherever it was tried; give narrower bounds, or a start"
    EVALUATIONS = "maxfev was reached"


class Stop(Exception):
    """Leaves the search from any depth."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class SearchState:
    """The best point so far is always here, so a search can end at any moment."""

    def __init__(
        self,
        start: np.ndarray,
        limits: Limits,
        started: float,
        after_cycle: Callable[["SearchState"], None],
    ) -> None:
        self.start, self.position, self.value, self._highest = start, start, np.inf, -np.inf
        self.target, self.after_cycle = limits.target, after_cycle
        self.deadline = started + limits.seconds
        self._last_moment = started + 1.1 * limits.seconds
        self._most_evaluations, self._searching_share = limits.evaluations, 0.9
        self.cycles = self.evaluations = self.gradients = 0
        self._kept: list[Minima] = []
        self._room = _MOST_KEPT

    def ending(self) -> Ending | None:
        """Whether the target is reached or the time is up."""
        if self.value <= self.target:
            return Ending.TARGET
        return Ending.TIME if self.is_late() else None

    def check(self) -> None:
        """Stop on the target or the time."""
        if ending := self.ending():
            raise Stop(ending)

    def is_late(self) -> bool:
        """Whether the time is up."""
        return time.perf_counter() > self.deadline

    def evaluations_left(self) -> float:
        """How many more `maxfev` allows."""
        return np.ceil(self._searching_share * self._most_evaluations) - self.evaluations

    def allow_polishing(self) -> None:
        """Polishing may take a tenth more time, and the last tenth of the evaluations."""
        self.deadline, self._searching_share = self._last_moment, 1.0

    def close_cycle(self) -> None:
        """Count a cycle, and let the caller see it."""
        self.cycles += 1
        self.after_cycle(self)

    def note_range(self, values: np.ndarray) -> None:
        """Remember the highest finite value."""
        self.note_highest(values.max(where=values < np.inf, initial=-np.inf))

    def note_highest(self, value: float) -> None:
        """The same for one finite value."""
        self._highest = max(self._highest, value)

    @property
    def spread(self) -> float:
        """The range of the finite values so far."""
        return self._highest - self.value

    def is_flat(self) -> bool:
        """Whether they are all equal, to rounding."""
        return bool(self.spread <= rounding(np.asarray(self.value)))

    def keep(self, found: Minima) -> None:
        """Remember some candidates for the list of distinct minima."""
        self._kept.append(found)
        self._room -= found.positions.size
        if self._room < 0:
            lowest = self.candidates(256)
            near = self.nearest(32, np.ptp(lowest.values[:16]) if len(lowest.values) else 0)
            self._kept, self._room = [lowest, near], _MOST_KEPT

    def candidates(self, count: int) -> Minima:
        """The best point, and then the lowest others that do not plainly repeat each other."""
        return self._all().varied(count)

    def nearest(self, count: int, margin: float) -> Minima:
        """Of the candidates within a margin of the best, the nearest to the start, but no twins."""
        near = self._all()
        near = near.at(near.values <= self.value + margin)
        distances = near.distances_from(self.start)
        _, firsts = np.unique(np.round(50 * np.log(distances)), return_index=True)
        return near.at(firsts[:count])

    def _all(self) -> Minima:
        best = Minima(self.position[None], np.array([self.value], self.position.dtype))
        return Minima.joined(best, *self._kept)
