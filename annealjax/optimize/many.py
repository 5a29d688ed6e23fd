"""Many problems: one survey of them all, and then a search of each that it leaves in doubt."""

import time
from collections.abc import Callable

import numpy as np

from annealjax import devices
from annealjax.optimize import descents, feasibility, fines, preliminaries
from annealjax.optimize.descents import Descents
from annealjax.optimize.lanes import Lanes
from annealjax.optimize.results import Outcomes
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.solve import FEWEST_FOR_AN_ENSEMBLE, solve
from annealjax.optimize.space import Rng
from annealjax.optimize.state import Effort, Ending, Limits, SearchState, Stop
from annealjax.optimize.survey import FEWEST_STARTS, Survey
from annealjax.optimize.task import Task
from annealjax.problem import each
from annealjax.progress import Progress

# The most lanes, and the most numbers of data that they hold together.
_ON_A_CPU, _ON_AN_ACCELERATOR = (2048, 2**22), (2**17, 2**25)
_MOST_PATIENCE = 48


class Many:
    """Fills in `outcomes`, a row at a time."""

    def __init__(
        self,
        task: Task,
        effort: Effort,
        limits: Limits,
        rng: Rng,
        watch: Callable[[Outcomes], None],
    ) -> None:
        """`watch` is called whenever some problems have ended, and may raise `Stop`."""
        self.task, self.effort, self.limits, self.rng, self.watch = task, effort, limits, rng, watch
        self.arrays = each.arrays_in(task.args)
        self.outcomes = Outcomes(task.space.start, len(self.arrays[0]))
        self.progress = Progress("minimize", len(self.arrays[0]))

    def run(self) -> Outcomes:
        """Solve all the problems. If that is cut short, the rest keep their best so far."""
        objective = self.task.objective
        try:
            with self.progress:
                is_affordable = self.limits.evaluations >= FEWEST_FOR_AN_ENSEMBLE
                if isinstance(objective, ScaledObjective) and is_affordable:
                    self._survey(objective)
                rows = np.flatnonzero(self.outcomes.is_open)
                for done, row in enumerate(rows.tolist()):
                    self._search(row, len(rows) - done)
        except Stop as stop:
            self.outcomes.end(self.outcomes.is_open, stop.ending)
        except KeyboardInterrupt:
            self.outcomes.end(self.outcomes.is_open, Ending.INTERRUPT)
        return self.outcomes

    def _survey(self, objective: ScaledObjective) -> None:
        space, limits, outcomes = self.task.space, self.limits, self.outcomes
        clock = SearchState(space.start, Limits(limits.started, limits.seconds), lambda _: None)
        lanes = Lanes(descents.loop(objective), self._lane_count(), clock)
        self.descents = Descents(lanes, len(space.start), clock)
        self.objective = objective
        self._price_constraints()
        first = self._for_problems(np.zeros(1, int))
        own = self.task.of_row(0).objective.unscaled  # type: ignore[union-attr]
        some = self._for_problems(np.linspace(0, len(self.arrays[0]) - 1, 16).astype(int))
        preliminaries.check_gradient(self.descents, some, space, self.rng, own)
        spaces = preliminaries.spaces(self.descents, first, space, self.rng)
        effort = self.effort._replace(patience=min(self.effort.patience, _MOST_PATIENCE))
        survey = Survey(self.descents, spaces, len(outcomes.best.values), effort, self.rng)
        outcomes.best, outcomes.cycles = survey.best, survey.rounds
        outcomes.evaluations = survey.evaluations
        try:
            while survey.is_open.any():
                self._advance(survey)
                clock.check()
        finally:
            # There may be no time to search these, and their values must not include fines.
            rows = np.flatnonzero(outcomes.is_open & (survey.best.values < np.inf))
            for batch in np.split(rows, range(lanes.count, len(rows), lanes.count)):
                self._feasible_among(batch)

    def _advance(self, survey: Survey) -> None:
        limits, outcomes = self.limits, self.outcomes
        rows, most_steps = survey.next_problems(), 5 * self.descents.most_steps
        affordable = (limits.evaluations - survey.evaluations[rows].max() - 1) / most_steps
        if affordable < 4:
            survey.is_open[rows] = False
            return
        survey.advance(self._for_problems, affordable)
        is_low = survey.best.values[rows] <= limits.target
        is_over = is_low | survey.is_sure[rows] | (survey.rounds[rows] >= limits.cycles)
        survey.is_open[rows[is_over]] = False
        ended = self._feasible_among(rows[is_over])
        outcomes.end(ended, Ending.ITERATIONS)
        outcomes.end(ended[survey.is_sure[ended]], Ending.STAGNATION)
        outcomes.end(ended[survey.best.values[ended] <= limits.target], Ending.TARGET)
        self._report(len(ended))

    def _feasible_among(self, rows: np.ndarray) -> np.ndarray:
        """Those whose best points meet the constraints. Their fines are taken off."""
        constraints, best = self.objective.constraints, self.outcomes.best
        if constraints is None or not len(rows):
            return rows
        positions, is_feasible = feasibility.restored(
            constraints, self.task.space, best.positions[rows]
        )
        best.positions[rows], best.values[rows] = positions, self._costs_at(rows, positions)
        self.outcomes.evaluations[rows] += 1
        self.outcomes.is_feasible[rows] = is_feasible
        return rows[is_feasible]

    def _price_constraints(self) -> None:
        if (constraints := self.objective.constraints) is not None:
            count = min(64, self.descents.lanes.count)
            points = fines.typical_points(constraints, self.task.space, count, self.rng)
            rows = np.arange(len(points)) // 8 % len(self.arrays[0])
            priced = constraints.measured(points, self._costs_at(rows, points))
            self.objective = self.objective._replace(constraints=priced)

    def _costs_at(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        objective, space = self._for_problems(rows).without_fines(), self.task.space
        return self.descents.value_and_grad(objective, space, points, space.scale)[0]

    def _for_problems(self, rows: np.ndarray) -> ScaledObjective:
        padded = rows.take(np.arange(self.descents.lanes.count), mode="clip")
        return each.with_rows(self.objective, self.arrays, padded)

    def _lane_count(self) -> int:
        """A power of two, so that XLA compiles for few sizes."""
        most, numbers = _ON_A_CPU if devices.platform() == "cpu" else _ON_AN_ACCELERATOR
        row_size = sum(array[0].size for array in self.arrays) + 8 * len(self.task.space.start)
        wanted = min(most, numbers / row_size, max(512, 2 * FEWEST_STARTS * len(self.arrays[0])))
        return self.effort.replicas or max(FEWEST_STARTS, 2 ** int(np.log2(wanted)))

    def _search(self, row: int, waiting: int) -> None:
        """Search one problem with an equal share of the time that is left."""
        limits, outcomes, now = self.limits, self.outcomes, time.perf_counter()
        if (seconds := limits.started + limits.seconds - now) <= 0:
            raise Stop(Ending.TIME)
        own = limits._replace(
            started=now,
            seconds=seconds / waiting,
            evaluations=limits.evaluations - outcomes.evaluations[row],
            cycles=limits.cycles - outcomes.cycles[row],
        )
        state, surveyed = (
            SearchState(self.task.space.start, own, lambda _: None),
            outcomes.best.at([row]),
        )
        if surveyed.values[0] < np.inf and self.task.constraints is None:
            state.begin_with(surveyed)
        effort = self.effort._replace(surveys=not outcomes.cycles[row], replicas=None)
        solution = solve(self.task.of_row(row), effort, self.rng, state)
        outcomes.record(row, solution, state)
        if solution.ending is Ending.INTERRUPT:
            raise KeyboardInterrupt
        self._report(1)

    def _report(self, ended: int) -> None:
        self.progress.advance(ended)
        if ended:
            self.watch(self.outcomes)
