"""Constraints in scipy's forms, as one vector function with a lower and an upper limit."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from annealjax import checks, tracing
from annealjax.loops import jitted
from annealjax.problem.bounds import Bounds
from annealjax.problem.objective import Objective, as_tuple
from annealjax.problem.positions import Layout

# A violation costs this many times more than a like change of the objective.
_FINE = 1e3
# One compiled program takes any number of points, so many at a time.
_BATCH = 256


class Constraint(NamedTuple):
    """`lower <= function(x) <= upper`, as the user gave it."""

    function: Callable[[Any], Any]
    lower: Any
    upper: Any


class Constraints(NamedTuple):
    """All of them, on the flat position. A search ranks points by their `penalised` values."""

    function: Callable[[Any], list[Any]] | tracing.Traced
    """A vector for each of the user's constraints."""
    weighted: Objective | None
    """The inner product of all those with its argument, if JAX can trace them."""
    lower: np.ndarray
    upper: np.ndarray
    units: np.ndarray
    """A typical change of each component."""
    price: np.floating
    """A typical change of the objective."""
    level: np.floating
    """A typical value of the objective."""

    @classmethod
    def plain(cls, given: list[Constraint], layout: Layout, start: np.ndarray) -> "Constraints":
        """As they are, to be called on one NumPy point at a time."""
        function = partial(_vectors, np, given, layout)
        return cls._limited(function, None, given, function(start))

    @classmethod
    def traced(cls, given: list[Constraint], layout: Layout) -> "Constraints":
        """For lanes."""

        def vectors(flat: jax.Array) -> list[jax.Array]:
            return tracing.attempted("a constraint", lambda: _vectors(jnp, given, layout, flat))

        position = jax.ShapeDtypeStruct((layout.dimension,), layout.dtype)
        function = tracing.trace("a constraint", vectors, position)
        weights = np.zeros(sum(each.size for each in function.shapes), layout.dtype)

        def product(x: Any, weights: jax.Array) -> jax.Array:
            return (jnp.concatenate(vectors(layout.flatten("x", x))) * weights).sum()

        weighted = Objective.of(product, layout, (weights,))
        return cls._limited(function, weighted, given, function.shapes)

    @classmethod
    def _limited(
        cls, function: Any, weighted: Objective | None, given: list[Constraint], examples: list
    ) -> "Constraints":
        limits = np.concatenate([_limits(*each) for each in zip(given, examples, strict=True)], 1)
        lower, upper = limits.astype(examples[0].dtype)
        one = lower.dtype.type(1)
        return cls(function, weighted, lower, upper, np.ones_like(lower), one, one)

    def beyond(self, values: Any) -> Any:
        """How far each component lies outside its limits, with its sign."""
        xp = values.__array_namespace__()
        return values - xp.minimum(xp.maximum(values, self.lower), self.upper)

    def penalised(self, cost: Any, values: Any) -> Any:
        """The objective plus a fine for violations; ∞ if that is not finite.

        The fine grows in proportion, so one that is high enough leaves the minimum feasible. A
        gross violation also forfeits any gain, since an objective may be singular out there.
        """
        xp = values.__array_namespace__()
        fine = _FINE * (abs(self.beyond(values)) / self.units).sum()
        forfeit = xp.where(cost < self.level, xp.minimum(fine, 1), 0)
        total = (1 - forfeit) * cost + forfeit * self.level + self.price * fine
        return xp.where(xp.isfinite(total), total, xp.inf)

    def imprecision(self, value: np.ndarray) -> np.ndarray:
        """How far apart two descents may end, for their stiff springs and the fine on rounding."""
        return (
            1e-6 * np.minimum(abs(value), self.price)
            + 4 * _FINE * np.finfo(value.dtype).eps * self.price
        )

    def lifted(self) -> "Constraints":
        """With limits that nothing violates."""
        infinite = np.full_like(self.upper, np.inf)
        return self._replace(lower=-infinite, upper=infinite)

    def vectors_at(self, points: np.ndarray) -> list[np.ndarray]:
        """Each constraint's values, with a row for each point."""
        if not isinstance(self.function, tracing.Traced):
            return list(map(np.stack, zip(*map(self.function, points), strict=True)))
        padded = np.resize(points, (-(-len(points) // _BATCH), _BATCH, points.shape[1]))
        batches = [jitted.call(_mapped, (self.function, batch)) for batch in padded]
        return [np.concatenate(each)[: len(points)] for each in zip(*batches, strict=True)]

    def values_at(self, points: np.ndarray) -> np.ndarray:
        """The same side by side."""
        return np.concatenate(self.vectors_at(points), axis=1)

    def violations(self, points: np.ndarray) -> np.ndarray:
        """How far each component lies outside its limits at each point."""
        return abs(self.beyond(self.values_at(points)))

    def measured(self, points: np.ndarray, costs: np.ndarray) -> "Constraints":
        """With units and a price from some points and the objective's values there."""
        spreads = np.array(list(map(_spread, [costs, *self.values_at(points).T])), self.units.dtype)
        level = np.median(costs[np.isfinite(costs)]) if np.isfinite(costs).any() else 0
        return self._replace(price=spreads[0], units=spreads[1:], level=spreads.dtype.type(level))

    def stricter_than(self, point: np.ndarray) -> "Constraints":
        """With smaller units for the components that a point violates, so that it pays dearly."""
        violations = self.violations(point[None])[0]
        smaller = np.minimum(self.units / 100, violations)
        return self._replace(units=np.where(violations > 0, smaller, self.units))


def parsed(constraints: Any, layout: Layout) -> list[Constraint]:
    """One constraint or a sequence of them, in any form that scipy's optimisers take."""
    is_many = isinstance(constraints, list | tuple) and not isinstance(constraints, Bounds)
    given = constraints if is_many else [] if constraints is None else [constraints]
    return [_parsed(each, layout) for each in given if np.size(getattr(each, "lb", 0))]


def _parsed(given: Any, layout: Layout) -> Constraint:
    if isinstance(given, dict):
        kind, extra = str(given.get("type")).lower(), given.get("args", ())
        if kind not in ("eq", "ineq") or not callable(given.get("fun")):
            raise ValueError("a constraint as a dict needs a 'fun', and a 'type' of 'eq' or 'ineq'")
        extra = tuple(extra) if isinstance(extra, list) else as_tuple(extra)
        return Constraint(lambda x: given["fun"](x, *extra), 0, 0 if kind == "eq" else np.inf)
    if isinstance(given, Bounds):
        return Constraint(partial(layout.flatten, "x"), *(layout.spread("x", x) for x in given))
    if not hasattr(given, "lb"):
        raise TypeError(
            "a constraint must be scipy's NonlinearConstraint, LinearConstraint or Bounds, "
            f"or a dict with 'type' and 'fun'; got {given!r}"
        )
    if np.any(given.keep_feasible):
        raise ValueError("minimize cannot keep_feasible: it also tries points that are infeasible")
    if hasattr(given, "fun"):
        return Constraint(given.fun, given.lb, given.ub)
    if len(layout.shapes) > 1:
        raise ValueError("the leaves of x have no obvious order, so use a NonlinearConstraint")
    if not hasattr(given, "A"):
        return Constraint(partial(layout.flatten, "x"), given.lb, given.ub)
    matrix = np.asarray(given.A.toarray() if hasattr(given.A, "toarray") else given.A, float)
    if matrix.shape[1] != layout.dimension:
        raise ValueError(
            f"a LinearConstraint has {matrix.shape[1]} columns, "
            f"but there are {layout.dimension} coordinates"
        )
    return Constraint(lambda x: matrix @ layout.flatten("x", x), given.lb, given.ub)


def _vectors(xp: Any, given: list[Constraint], layout: Layout, flat: Any) -> list[Any]:
    results = [jax.tree.leaves(each.function(layout.unflatten(flat.copy()))) for each in given]
    if not all(results) or any(xp.asarray(x).dtype.kind not in "iuf" for r in results for x in r):
        raise TypeError("a constraint must return real numbers, such as a - b in place of a < b")
    return [xp.concatenate([xp.ravel(x) for x in each]).astype(flat.dtype) for each in results]


def _limits(constraint: Constraint, example: Any) -> np.ndarray:
    sides = [checks.real_array("a constraint's limit", x).ravel() for x in constraint[1:]]
    if any(len(side) not in (1, example.size) for side in sides):
        raise ValueError(
            f"a constraint gives {example.size} values, but has {max(map(len, sides))} limits"
        )
    lower, upper = (np.broadcast_to(side, example.shape) for side in sides)
    if not (lower <= upper).all():
        raise ValueError(f"a constraint's lower limit {lower} is not at or below its upper {upper}")
    return np.array([lower, upper], float)


def _mapped(inputs: tuple[tracing.Traced, jax.Array], _static: None) -> list[jax.Array]:
    return jax.vmap(inputs[0])(inputs[1])


def _spread(values: np.ndarray) -> float:
    """The median gap between values that differ, or 1 if none do."""
    gaps = abs(np.diff(values[np.isfinite(values)]))
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
