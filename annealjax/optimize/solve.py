"""One problem, from its first evaluation to its polished minima."""

from collections.abc import Callable
from functools import partial

import numpy as np

from annealjax.optimize import feasibility, fines
from annealjax.optimize.constraints import Constraints
from annealjax.optimize.minima import Minima
from annealjax.optimize.plain import PlainFunction
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.search import Search
from annealjax.optimize.sequential import SequentialSearch
from annealjax.optimize.space import Rng
from annealjax.optimize.state import Effort, Ending, SearchState, Solution, Stop
from annealjax.optimize.task import Task

FEWEST_FOR_AN_ENSEMBLE = 10_000
"""With fewer evaluations than this, an ensemble would hardly finish its first descents."""

AnySearch = Search | SequentialSearch

_ATTEMPTS = 8
_OWN_ENDINGS = (Ending.TARGET, Ending.STAGNATION, Ending.UNBOUNDED, Ending.FLAT, Ending.INFEASIBLE)


def solve(task: Task, effort: Effort, rng: Rng, state: SearchState) -> Solution:
    """Search and polish."""
    new_search = partial(_search, task, effort, rng, state)
    if task.constraints is None:
        return _finish(new_search())
    count = int(min(32, state.evaluations_left() // 4 + 1))
    points = fines.typical_points(task.constraints, task.space, count, rng)
    constraints = task.constraints.measured(points, new_search().costs_at(points))
    return _with_rising_fines(new_search, constraints)


def _with_rising_fines(new_search: Callable[[], AnySearch], constraints: Constraints) -> Solution:
    """While the lowest minimum is infeasible, search again."""
    violations, best = np.zeros(1), None
    for attempt in range(1, _ATTEMPTS + 1):
        search = new_search()
        state = search.state
        search.impose(constraints)
        if attempt < _ATTEMPTS:
            state.objection = partial(fines.object_if_low, constraints, search.space, search.rng)
        ending, found, _ = solution = _finish(search)
        if not len(found.values):
            return best or solution
        own, has_worked = _made_feasible(search, constraints, found)
        if best is None or _rank(own) < _rank(best):
            best = own
        if has_worked and ending is not Ending.INFEASIBLE:
            return own._replace(ending=ending)
        before, violations = violations, constraints.violations(found.positions[:1])
        is_stuck = not best.is_feasible and np.allclose(violations, before, 1e-5, 0)
        if is_stuck or ending not in _OWN_ENDINGS or state.is_spent():
            break
        constraints = constraints.stricter_than(found.positions[0])
        state.forget()
    assert best is not None
    if ending not in _OWN_ENDINGS:
        return best._replace(ending=ending)
    return best if best.is_feasible else own._replace(ending=Ending.INFEASIBLE)


def _rank(solution: Solution) -> tuple[bool, float]:
    return not solution.is_feasible, solution.found.values[0]


def _search(task: Task, effort: Effort, rng: Rng, state: SearchState) -> AnySearch:
    function = task.objective
    if isinstance(function, ScaledObjective):
        if state.evaluations_left() >= FEWEST_FOR_AN_ENSEMBLE:
            return Search(function, task.space, effort, rng, state)
        function = PlainFunction.compiled(function.unscaled, function.constraints)
    return SequentialSearch(function, task.space, effort, rng, state)


def _finish(search: AnySearch) -> Solution:
    """Search and polish. Ctrl-C at any point leaves the best so far."""
    state = search.state
    try:
        try:
            search.run()
        except Stop as stop:
            ending = stop.ending
        if state.value == np.inf:
            return Solution(Ending.NOT_FINITE, state.candidates(0))
        if ending in (Ending.UNBOUNDED, Ending.INFEASIBLE):
            return Solution(ending, state.candidates(1))
        found = search.polished(wait_for_all=ending is Ending.STAGNATION)
    except Stop:
        # A limit cut the polishing short.
        found = state.candidates(1)
    except KeyboardInterrupt:
        if state.value == np.inf:
            raise
        return Solution(Ending.INTERRUPT, state.candidates(1))
    return Solution(Ending.TARGET if state.value <= state.target else ending, found)


def _made_feasible(
    search: AnySearch, constraints: Constraints, found: Minima
) -> tuple[Solution, bool]:
    """The feasible minima, or else the best point alone, and whether the first minimum is feasible.

    The first value is the objective's own, with no fine.
    """
    state, count = search.state, len(found.values)
    # A descent can leave a feasible point for a worse one, where the objective pulls hard.
    is_better_known = state.value < found.values[0] - 1e-6 * abs(found.values[0])
    found = found.joined(state.candidates(64 if is_better_known or state.is_late() else 0))
    positions, is_feasible = feasibility.restored(constraints, search.space, found.positions)
    rows = np.flatnonzero(is_feasible) if is_feasible.any() else np.zeros(1, int)
    leader = rows[found.values[rows].argmin()] if len(found.values) > count else rows[0]
    found = Minima(positions, found.values).at(
        np.r_[leader, rows[(rows != leader) & (rows < count)]]
    )
    with state.one_more_evaluation():
        found.values[0] = search.costs_at(found.positions[:1])[0]
    np.maximum(found.values, found.values[0], out=found.values)
    return Solution(Ending.STAGNATION, found, bool(is_feasible.any())), bool(is_feasible[0])
