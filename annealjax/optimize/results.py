"""A search's progress and its outcome, as scipy's `OptimizeResult`."""

import numpy as np
from scipy.optimize import OptimizeResult

from annealjax.optimize.minima import Minima
from annealjax.optimize.state import Ending, SearchState
from annealjax.optimize.task import Task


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
