"""Setting the fines for violating constraints: not so low that it pays, nor needlessly high."""

import numpy as np

from annealjax.optimize import feasibility
from annealjax.optimize.constraints import Constraints
from annealjax.optimize.space import Rng, Space
from annealjax.optimize.state import Ending, SearchState, Stop

_POINTS_AT_A_RADIUS = 64


def typical_points(constraints: Constraints, space: Space, count: int, rng: Rng) -> np.ndarray:
    """Points all over the space or, if it is vast beside the feasible set, around that."""
    points = space.sample(rng, max(count, _POINTS_AT_A_RADIUS))
    units = constraints.measured(points, np.zeros(1)).units

    def least_violation(points: np.ndarray) -> float:
        return np.nanmin((constraints.violations(points) / units).sum(axis=1), initial=np.inf)

    at_start, widest = least_violation(space.start[None]), space.reach.max()
    if least_violation(points) <= at_start or space.is_open.all():
        return points[:count]
    for radius in 10.0 ** np.arange(min(np.log10(widest) - 1, 30), -2, -1):
        offsets = np.minimum(radius, space.reach) * rng.uniform(-1, 1, points.shape)
        if least_violation(near := space.fold(space.start + offsets)) <= at_start:
            return near[:count]
    return points[:count]


def object_if_low(constraints: Constraints, space: Space, rng: Rng, state: SearchState) -> None:
    """Now and then, end a search whose best point is infeasible while others are not."""
    if state.cycles % 4 != 1 or state.value == np.inf:
        return
    if not feasibility.restored(constraints, space, state.position[None]).is_feasible[0]:
        others = rng.choice(state.everything().positions, 16)
        if feasibility.restored(constraints, space, others).is_feasible.any():
            raise Stop(Ending.INFEASIBLE)
