"""A search's view of an executor: fields by name, with a row for each lane."""

import time

import jax
import numpy as np

from annealjax.loops.job import Job
from annealjax.loops.loop import Loop
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.state import Ending, SearchState, Stop

# A search compiles several kernels and is soon over, so it repays less unrolling than a long run.
MOST_UNROLLED = 7000


class Lanes:
    """`count` lanes, which charge their evaluations to a search."""

    def __init__(self, loop: Loop, count: int, search: SearchState) -> None:
        """If the objective's data varies over cells, each lane is a cell."""
        self.count, self.search, self.fields = count, search, loop.fields
        self.operations = loop.cost.operations
        """The size of one step of one lane."""
        cells = count if any(each.varied for each in loop.inputs) else 1
        self._executor = Job(loop, range(0), cells=cells).executor(count)
        self._step_seconds = np.inf

    def read(self, field: int, count: int | None = None) -> np.ndarray:
        """A copy of the first `count` lanes, or of all."""
        return np.ascontiguousarray(self._executor.read(field, count).T)

    def write(self, field: int, rows: np.ndarray) -> None:
        """Set the first lanes."""
        self._executor.write(field, rows.T)

    def move_to_front(self, lanes: np.ndarray) -> None:
        """Make some lanes, in rising order, the first."""
        for field in jax.tree.leaves(self.fields):
            self._executor.write(field, self._executor.read(field, lanes[-1] + 1)[..., lanes])

    def advance(self, objective: ScaledObjective, steps: range, count: int) -> int:
        """Take the first `count` lanes through these steps, as far as the limits allow."""
        affordable = self.search.evaluations_left() / count
        if affordable < 1:
            raise Stop(Ending.EVALUATIONS)
        steps = steps[: int(min(affordable, len(steps)))]
        self._executor.set_constants(objective)
        step = steps.start
        while step == steps.start or (step < steps.stop and not self.search.is_late()):
            step = self._advance_in_time(range(step, steps.stop), count)
        return step

    def _advance_in_time(self, steps: range, count: int) -> int:
        """Launches are cut short near the deadline, which changes no number."""
        started, deadline = time.perf_counter(), self.search.deadline
        if deadline < np.inf:
            steps = steps[: max(1, int((deadline - started) / 4 / self._step_seconds))]
        reached = self._executor.advance(steps, count)
        self._step_seconds = (time.perf_counter() - started) / len(steps)
        self.search.evaluations += count * len(steps)
        return reached
