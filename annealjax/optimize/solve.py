"""One problem, from its first evaluation to its polished minima."""

from functools import partial

import numpy as np

from annealjax.optimize import feasibility
from annealjax.optimize.constraints import Constraints
from annealjax.optimize.minima import Minima
from annealjax.optimize.plain import PlainFunction
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.search import Search
from annealjax.optimize.sequential import SequentialSearch
from annealjax.optimize.space import Rng, Space
from annealjax.optimize.state import Effort, Ending, SearchState, Solution, Stop
from annealjax.optimize.task import Task

FEWEST_FOR_AN_ENSEMBLE = 10_000
"""With fewer evaluations than this, an ensemble would hardly finish its first descents."""

_ATTEMPTS = 4
_OWN_ENDINGS = (Ending.TARGET, Ending.STAGNATION, Ending.UNBOUNDED, Ending.FLAT, Ending.INFEASIBLE)


def solve(task: Task, effort: Effort, rng: Rng, state: SearchState) -> Solution:
    """Search. While the best point is infeasible, search again with higher fines."""
    search = _search(task, effort, rng, state)
    if task.constraints is None:
        return _finish(search)
    points = task.space.sample(rng, int(min(32, state.evaluations_left() // 4 + 1)))
    constraints = task.constraints.measured(points, search.costs_at(points))
    for attempt in range(1, _ATTEMPTS + 1):
        search.impose(constraints)
        if attempt < _ATTEMPTS:
            state.objection = partial(_check_fines, constraints, task.space, rng)
        solution = _made_feasible(search, constraints, _finish(search))
        is_over = solution.is_feasible and solution.ending is not Ending.INFEASIBLE
        if is_over or solution.ending not in _OWN_ENDINGS:
            return solution
        if attempt == _ATTEMPTS or state.is_spent():
            break
        constraints = constraints.stricter_than(state.position)
        state.forget()
        search = _search(task, effort, rng, state)
    return solution._replace(ending=Ending.INFEASIBLE)


def _check_fines(constraints: Constraints, space: Space, rng: Rng, state: SearchState) -> None:
    """Now and then, end a search whose best point is infeasible while others are not."""
    if state.cycles % 4 != 1 or state.value == np.inf:
        return
    if not feasibility.restored(constraints, space, state.position[None]).is_feasible[0]:
        others = rng.choice(state.everything().positions, 16)
        if feasibility.restored(constraints, space, others).is_feasible.any():
            raise Stop(Ending.INFEASIBLE)


def _search(task: Task, effort: Effort, rng: Rng, state: SearchState) -> Search | SequentialSearch:
    function = task.objective
    if isinstance(function, ScaledObjective):
        if state.evaluations_left() >= FEWEST_FOR_AN_ENSEMBLE:
            return Search(function, task.space, effort, rng, state)
        function = PlainFunction.compiled(function.unscaled, function.constraints)
    return SequentialSearch(function, task.space, effort, rng, state)


def _finish(search: Search | SequentialSearch) -> Solution:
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
    search: Search | SequentialSearch, constraints: Constraints, solution: Solution
) -> Solution:
    """The minima that meet the constraints, or the best point alone, with its fine taken off."""
    if not len(solution.found.values):
        return solution
    found, state = solution.found, search.state
    positions, is_feasible = feasibility.restored(constraints, search.space, found.positions)
    if not is_feasible[0] and solution.ending not in _OWN_ENDINGS:
        # No stricter search will follow, so a higher point that is feasible is the better answer.
        found = found.joined(state.candidates(256))
        positions, is_feasible = feasibility.restored(constraints, search.space, found.positions)
    is_usable = is_feasible[0] or (is_feasible.any() and solution.ending not in _OWN_ENDINGS)
    rows = np.flatnonzero(is_feasible)[: len(solution.found.values)] if is_usable else [0]
    found = Minima(positions, found.values).at(rows)
    with state.one_more_evaluation():
        found.values[0] = search.costs_at(found.positions[:1])[0]
    np.maximum(found.values, found.values[0], out=found.values)
    return Solution(solution.ending, found, bool(is_usable))
