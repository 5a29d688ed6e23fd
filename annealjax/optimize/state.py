"""What a search has found and spent, and the rules that end it."""

import enum
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    """How many descents must reach the best value, or how many restarts find nothing lower."""
    tolerance: float
    """Gains up to this do not count."""
    surveys: bool = True
    """False for a problem that has been checked and surveyed already, along with others."""


class Limits(NamedTuple):
    """What ends a search before it stagnates."""

    started: float
    """By `time.perf_counter`."""
    seconds: float
    target: float = -np.inf
    evaluations: float = np.inf
    cycles: float = np.inf


class Ending(enum.Enum):
    """Why a search ended. A member's place in this list is the result's `status`."""

    TARGET = "the target was reached"
    STAGNATION = "stagnation: further starts found nothing lower"
    TIME = "max_time ran out"
    ITERATIONS = "maxiter was reached"
    CALLBACK = "the callback asked to stop"
    INTERRUPT = "interrupted by Ctrl-C"
    NOT_FINITE = "the objective was not finite at any point that was tried"
    UNBOUNDED = "the descent goes on without limit, in value or along a coordinate; give bounds"
    FLAT = "the objective had one value wherever it was tried; give narrower bounds, or a start"
    EVALUATIONS = "maxfev was reached"
    INFEASIBLE = "no point was found that meets the constraints"


class Solution(NamedTuple):
    """Why a search ended, and its minima, best first."""

    ending: Ending
    found: Minima
    is_feasible: bool = True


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
        after_cycle: Callable[["SearchState"], None],
    ) -> None:
        self.start, self.position, self.value, self._highest = start, start, np.inf, -np.inf
        self.target, self.after_cycle = limits.target, after_cycle
        self._limits, self._most_evaluations = limits, np.inf
        self._allow(0.97, 0.9)
        self.cycles = self.evaluations = self.without_gradients = 0
        self._kept: list[Minima] = []
        self._room = _MOST_KEPT
        self.objection: Callable[[SearchState], None] = lambda _: None
        """Like `after_cycle`, it may raise `Stop`."""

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
        return self._most_evaluations - self.evaluations

    def allow_polishing(self) -> None:
        """Polishing has the last twentieth of the time, and the last tenth of the evaluations."""
        self._allow(1.02, 1.0)

    @contextmanager
    def one_more_evaluation(self) -> Iterator[None]:
        """For the one that was kept out of the limit."""
        self._most_evaluations = self.evaluations + 1
        yield
        self._allow(0.97, 0.9)

    def is_spent(self) -> bool:
        """Whether a limit leaves no room for another search."""
        return self.is_late() or self.evaluations_left() < 100

    def begin_with(self, found: Minima) -> None:
        """Take over the best point of an earlier search."""
        self.position, self.value = found.positions[0], found.values[0]

    def _allow(self, time_share: float, evaluation_share: float) -> None:
        self.deadline = self._limits.started + time_share * self._limits.seconds
        self._most_evaluations = np.ceil(evaluation_share * self._limits.evaluations)

    def forget(self) -> None:
        """Drop what was found, since values are about to mean something else."""
        self.value, self._highest, self._kept = np.inf, -np.inf, []
        self.objection = lambda _: None
        self._allow(0.97, 0.9)

    def close_cycle(self) -> None:
        """Count a cycle, and let the caller see it."""
        self.cycles += 1
        self.after_cycle(self)
        if self.cycles >= self._limits.cycles:
            raise Stop(Ending.ITERATIONS)
        self.objection(self)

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
        return self.everything().varied(count)

    def nearest(self, count: int, margin: float) -> Minima:
        """Of the candidates within a margin of the best, the nearest to the start, but no twins."""
        near = self.everything()
        near = near.at(near.values <= self.value + margin)
        distances = near.distances_from(self.start)
        _, firsts = np.unique(np.round(50 * np.log(distances)), return_index=True)
        return near.at(firsts[:count])

    def everything(self) -> Minima:
        """The best point, and all the candidates."""
        best = Minima(self.position[None], np.array([self.value], self.position.dtype))
        return Minima.joined(best, *self._kept)
