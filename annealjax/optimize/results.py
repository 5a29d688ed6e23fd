"""A search's progress and its outcome, as scipy's `OptimizeResult`."""

from typing import Any

import numpy as np

from annealjax.optimize.minima import Minima
from annealjax.optimize.state import Ending, SearchState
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


def progress(task: Task, state: SearchState) -> OptimizeResult:
    """The best point so far, and the work done."""
    counts = {"nit": state.cycles, "nfev": state.evaluations, "njev": state.gradients}
    return OptimizeResult(x=task.position(state.position), fun=float(state.value), **counts)


def final(task: Task, state: SearchState, ending: Ending, found: Minima) -> OptimizeResult:
    """The same with the minima that were found, and why the search ended."""
    if len(found.values):
        state.position, state.value = found.positions[0], found.values[0]
    missed = state.value > state.target > -np.inf
    remarks = [
        ending.value,
        *["the target was not reached"] * int(missed),
        *["the search ran in float32, which fun needs"] * (not task.is_wide),
        *[f"fun was not traced, since {task.untraced_reason}"] * bool(task.untraced_reason),
    ]
    return OptimizeResult(
        progress(task, state),
        success=ending in (Ending.TARGET, Ending.STAGNATION) and not missed,
        status=list(Ending).index(ending),
        message="; ".join(remarks),
        traced=not task.untraced_reason,
        xl=task.position(found.positions),
        funl=found.values,
    )
