"""A search's view of an executor: fields by name, with a row for each lane."""

import numpy as np

from annealjax.loops.job import Job
from annealjax.loops.loop import Loop
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.state import Ending, SearchState, Stop

# A search compiles two kernels and is soon over, so it repays less unrolling than a long run.
MOST_UNROLLED = 7000


class Lanes:
    """`count` lanes, which charge their evaluations to a search."""

    def __init__(self, loop: Loop, count: int, search: SearchState) -> None:
        self.count, self.search, self.fields = count, search, loop.fields
        self.operations = count * loop.cost.operations
        """The size of one step of all lanes."""
        self._executor = Job(loop, range(0)).executor(count)

    def read(self, field: int, count: int | None = None) -> np.ndarray:
        """A copy of the first `count` lanes, or of all."""
        return np.ascontiguousarray(self._executor.read(field, count).T)

    def write(self, field: int, rows: np.ndarray) -> None:
        """Set the first lanes."""
        self._executor.write(field, rows.T)

    def advance(self, objective: ScaledObjective, steps: range, count: int) -> int:
        """Take the first `count` lanes through these steps, as far as the limits allow."""
        affordable = self.search.evaluations_left() / count
        if affordable < 1:
            raise Stop(Ending.EVALUATIONS)
        steps = steps[: int(min(affordable, len(steps)))]
        self._executor.set_constants(objective)
        reached = self._executor.advance(steps, count, self.search.deadline)
        self.search.evaluations += count * (reached - steps.start)
        self.search.gradients = self.search.evaluations
        return reached
