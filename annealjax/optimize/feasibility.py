"""Moving points the last tiny way into the feasible set, and judging whether they are in it."""

from typing import NamedTuple

import numpy as np

from annealjax.optimize.constraints import Constraints
from annealjax.optimize.space import Space

_NEWTON_STEPS = 3
# So many numbers of Jacobians and their points are held at once.
_MOST_NUMBERS = 2**22


class Restored(NamedTuple):
    """Points, and whether each violates no more than a change in its last digits could mend."""

    positions: np.ndarray
    is_feasible: np.ndarray


def restored(constraints: Constraints, space: Space, points: np.ndarray) -> Restored:
    """The points, of which those that are all but feasible have taken a few Newton steps."""
    dimension = points.shape[1]
    size = max(1, _MOST_NUMBERS // (dimension * (dimension + len(constraints.lower))))
    batches = np.split(points, range(size, len(points), size))
    parts = [_restored(constraints, space, batch) for batch in batches]
    return Restored(*map(np.concatenate, zip(*parts, strict=True)))


def _restored(constraints: Constraints, space: Space, points: np.ndarray) -> Restored:
    eps, values = np.finfo(points.dtype).eps, constraints.values_at(points)
    if not constraints.beyond(values).any():
        return Restored(points, np.ones(len(points), bool))
    steps = np.where(space.is_integer, 1, np.sqrt(eps) * space.magnitudes(points))
    steps = np.where(points + steps > space.upper, -steps, steps)
    jacobians = _differences(constraints, space, points, steps, values)
    # Rounding grows with the terms of a constraint, even where they cancel.
    terms = np.matvec(abs(jacobians), np.where(space.is_integer, abs(points), eps**-0.5))
    noise = 8 * eps * (abs(values) + terms + np.minimum(constraints.units, 1))
    jacobians *= ~space.is_integer
    sizes = abs(jacobians).sum(axis=2)
    # Aiming a little inside the limits meets inequalities exactly.
    margin = np.minimum(4 * noise, (constraints.upper - constraints.lower) / 2)
    inner = constraints._replace(lower=constraints.lower + margin, upper=constraints.upper - margin)
    for _ in range(_NEWTON_STEPS):
        is_free = (space.lower < points) & (points < space.upper)
        is_near = (values < inner.lower + 1e3 * margin) | (values > inner.upper - 1e3 * margin)
        rows = np.where(is_near & (sizes > 0), 1 / sizes, 0)
        system = np.linalg.pinv(rows[..., None] * jacobians * is_free[:, None], rtol=1e-6)
        moves = np.matvec(system, np.nan_to_num(rows * inner.beyond(values)))
        is_small = (abs(moves) < eps**-0.2).all(axis=1) & constraints.beyond(values).any(axis=1)
        points = np.where(is_small[:, None], space.inside(points - steps * moves), points)
        values = constraints.values_at(points)
    return Restored(points, (abs(constraints.beyond(values)) <= noise + sizes / 16).all(axis=1))


def _differences(
    constraints: Constraints,
    space: Space,
    points: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """How each component changes with a step along each coordinate."""
    count, dimension = points.shape
    moved = space.inside(
        (points[:, None] + np.eye(dimension) * steps[:, None]).reshape(-1, dimension)
    )
    changes = constraints.values_at(moved).reshape(count, dimension, -1) - values[:, None]
    return np.nan_to_num(changes, posinf=0, neginf=0).mT
