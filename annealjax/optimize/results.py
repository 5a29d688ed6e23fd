"""A search's progress and its outcome, as scipy's `OptimizeResult`."""

from typing import Any

import jax
import numpy as np

from annealjax.optimize.minima import Minima
from annealjax.optimize.state import Ending, SearchState, Solution
from annealjax.optimize.task import Task


class OptimizeResult(dict[str, Any]):
    """Passes for scipy's class, whose import takes longer than most searches, until it is needed.

    `isinstance`, printing, copying and pickling all see scipy's own.
    """

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        from scipy import optimize

        return optimize.OptimizeResult

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return repr(self.__class__(self))

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        return self.__class__, (dict(self),)


_ENDINGS = list(Ending)


def progress(task: Task, state: SearchState) -> OptimizeResult:
    """The best point so far, and the work done."""
    gradients = state.evaluations - state.without_gradients
    counts = {"nit": state.cycles, "nfev": state.evaluations, "njev": gradients}
    return OptimizeResult(x=task.position(state.position), fun=float(state.value), **counts)


def final(task: Task, state: SearchState, solution: Solution) -> OptimizeResult:
    """The same with the minima that were found, and why the search ended."""
    ending, found, is_feasible = solution
    if len(found.values):
        state.position, state.value = found.positions[0], found.values[0]
    success, message = _verdict(task, ending, state.value > state.target > -np.inf, is_feasible)
    violations = _violations(task, state.position[None])
    return OptimizeResult(
        progress(task, state),
        success=success,
        status=_ENDINGS.index(ending),
        message=message,
        traced=not task.untraced_reason,
        xl=task.position(found.positions),
        funl=found.values,
        **jax.tree.map(lambda rows: rows[0], violations),
    )


class Outcomes:
    """The same for many problems. Each array has a row for each."""

    def __init__(self, start: np.ndarray, count: int) -> None:
        self.best = Minima(np.tile(start, (count, 1)), np.full(count, np.inf))
        self.cycles, self.evaluations, self.without_gradients = np.zeros((3, count), int)
        self.status, self.is_feasible = np.full(count, -1), np.zeros(count, bool)

    @property
    def is_open(self) -> np.ndarray:
        """Which problems have not ended."""
        return self.status < 0

    def end(self, rows: np.ndarray | int, ending: Ending) -> None:
        """Say why some problems ended."""
        self.status[rows] = _ENDINGS.index(ending)

    def record(self, row: int, solution: Solution, state: SearchState) -> None:
        """Add a search of one problem."""
        if len(solution.found.values):
            self.best.positions[row], self.best.values[row] = (x[0] for x in solution.found)
        self.cycles[row] += state.cycles
        self.evaluations[row] += state.evaluations
        self.without_gradients[row] += state.without_gradients
        self.is_feasible[row] = solution.is_feasible
        self.end(row, solution.ending)

    def progress(self, task: Task) -> OptimizeResult:
        """The best points so far, and the work done. A problem with no value has NaN for `x`."""
        positions = np.where(self.best.values[:, None] < np.inf, self.best.positions, np.nan)
        return OptimizeResult(
            x=task.position(positions),
            fun=self.best.values.astype(float),
            nit=self.cycles.copy(),
            nfev=self.evaluations.copy(),
            njev=self.evaluations - self.without_gradients,
        )

    def final(self, task: Task, target: float) -> OptimizeResult:
        """The same with why each ended."""
        is_missed = (self.best.values > target) & (target > -np.inf)
        cases = np.stack([self.status, is_missed, self.is_feasible | (not task.constraints)], 1)
        distinct, order = np.unique(cases, axis=0, return_inverse=True)
        verdicts = [_verdict(task, _ENDINGS[status], *flags) for status, *flags in distinct]
        success, message = np.array(verdicts, object)[order].T
        return OptimizeResult(
            self.progress(task),
            success=success.astype(bool),
            status=self.status,
            message=message,
            traced=not task.untraced_reason,
            **_violations(task, self.best.positions),
        )


def _verdict(task: Task, ending: Ending, is_missed: bool, is_feasible: bool) -> tuple[bool, str]:
    remarks = {
        ending.value: True,
        "the target was not reached": is_missed,
        "x violates the constraints": not is_feasible and ending is not Ending.INFEASIBLE,
        "the search ran in float32, which fun needs": not task.is_wide,
        f"fun was not traced, since {task.untraced_reason}": task.untraced_reason,
    }
    success = ending in (Ending.TARGET, Ending.STAGNATION) and is_feasible and not is_missed
    return bool(success), "; ".join(text for text, applies in remarks.items() if applies)


def _violations(task: Task, positions: np.ndarray) -> dict[str, Any]:
    """As `differential_evolution` reports them, with a row for each point."""
    if task.constraints is None:
        return {}
    vectors = task.constraints.vectors_at(positions)
    beyond = abs(task.constraints.beyond(np.concatenate(vectors, axis=1))).astype(float)
    parts = np.split(beyond, np.cumsum([each.shape[1] for each in vectors[:-1]], dtype=int), 1)
    return {"constr": parts, "constr_violation": beyond.max(axis=1), "maxcv": beyond.max(axis=1)}
