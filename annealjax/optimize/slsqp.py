"""A descent under constraints that spares evaluations, by scipy's quadratic programming."""

import warnings
from functools import lru_cache

import numpy as np

from annealjax.optimize.constraints import Constraints
from annealjax.optimize.minima import Minima
from annealjax.optimize.plain import Calls

_MOST_RUNS = 5


def descended(calls: Calls, constraints: Constraints, start: np.ndarray) -> Minima:
    """The point with the lowest penalised value on the way down from a start."""
    from scipy import optimize

    space, is_free = calls.space, calls.space.scale > 0
    unit, price = np.minimum(space.scale, 1e3 * space.magnitudes(start))[is_free], constraints.price
    best = Minima(start[None].astype(float), np.array([np.inf]))

    def point_at(moves: np.ndarray) -> np.ndarray:
        point = start.astype(float)
        point[is_free] += moves * unit
        return space.inside(point)

    # The objective and the constraints are differenced apart, at the same points.
    @lru_cache(maxsize=2 * len(start) + 2)
    def parts(moves: tuple[float, ...]) -> tuple[float, np.ndarray]:
        point = point_at(np.array(moves))
        value, cost, components = calls.parts(point)
        if value < best.values[0]:
            best.positions[0], best.values[0] = point, value
        return cost / price, components / constraints.units  # type: ignore[operator]

    def slope(moves: np.ndarray) -> np.ndarray:
        point = point_at(moves)
        return calls.gradient(point, calls.cost(point), False)[is_free] * unit / price

    sides = (side / constraints.units for side in (constraints.lower, constraints.upper))
    limits = optimize.NonlinearConstraint(lambda moves: parts(tuple(moves))[1], *sides)
    box = np.transpose([(side - start)[is_free] / unit for side in (space.lower, space.upper)])
    moves = np.zeros(len(unit))
    # It often gives up in a line search, and then goes on well with its curvature forgotten.
    for _ in range(_MOST_RUNS if parts(tuple(moves))[0] < np.inf and len(unit) else 0):
        before = best.values[0]
        with warnings.catch_warnings(action="ignore", category=optimize.OptimizeWarning):
            result = optimize.minimize(
                lambda moves: parts(tuple(moves))[0],
                moves,
                method="SLSQP",
                jac=slope if calls.function.has_gradient else None,
                bounds=box,
                constraints=limits,
                options={"ftol": 1e-13, "maxiter": 100 + 5 * len(unit)},
            )
        if result.success or best.values[0] > before - 1e-9 * price:
            break
        moves = (best.positions[0] - start)[is_free] / unit
    return best
