"""Box bounds, off which replicas bounce."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.engine.positions import Layout


class Bounds(NamedTuple):
    """A box. Each side is a number, or an array or pytree like the position; ±inf is open."""

    lower: Any = -np.inf
    upper: Any = np.inf


class Walls(NamedTuple):
    """The box as flat vectors."""

    lower: Array
    upper: Array

    @classmethod
    def of(cls, bounds: Any, layout: Layout) -> "Walls":
        """Walls from a `Bounds` of ours or scipy's, one (low, high) pair, or one for each axis."""
        lower, upper = _sides(bounds, layout.dimension)
        walls = cls(
            layout.spread("the lower bound", lower), layout.spread("the upper bound", upper)
        )
        if not checks.is_traced(walls):
            for i in np.flatnonzero(~(np.asarray(walls.lower) <= np.asarray(walls.upper))):
                raise ValueError(
                    f"the lower bound of coordinate {i}, {walls.lower[i]:g}, "
                    f"is not at or below its upper bound, {walls.upper[i]:g}"
                )
        return walls

    def check_inside(self, name: str, positions: Any) -> None:
        """Refuse a start that lies outside the box."""
        if not checks.is_traced((self, positions)):
            for *replica, i in np.argwhere((positions < self.lower) | (positions > self.upper)):
                raise ValueError(
                    f"{name} is outside the bounds: coordinate {i} is {positions[*replica, i]:g}, "
                    f"not in [{self.lower[i]:g}, {self.upper[i]:g}]"
                )

    def clip(self, position: Array) -> Array:
        """The nearest point of the box."""
        position = jnp.where(position < self.lower, self.lower, position)
        return jnp.where(position > self.upper, self.upper, position)

    def reflect(self, position: Array) -> tuple[Array, Array]:
        """Fold a point into the box, however far out. An odd count of bounces has sign -1."""
        above = position > self.upper
        wall = jnp.where(above, self.upper, self.lower)
        # An open side is a box so wide that no overshoot can cross it.
        period = jnp.minimum(2 * (self.upper - self.lower), jnp.finfo(position.dtype).max / 2)
        outside = above | (position < self.lower)
        overshoot = jnp.where(outside, position - wall, 0)
        rest = overshoot - period * jnp.round(overshoot * (1 / jnp.where(period > 0, period, 1)))
        folded = jnp.where(above, wall - jnp.abs(rest), wall + jnp.abs(rest))
        flipped = outside & ((rest > 0) == above)
        signs = jnp.where(flipped, -1, 1).astype(position.dtype)
        return self.clip(jnp.where(outside, folded, position)), signs

    def free(self, gradient: Array) -> Array:
        """The gradient without its parts along pinned coordinates."""
        return jnp.where(self.lower < self.upper, gradient, 0)


def _sides(bounds: Any, dimension: int) -> tuple[Any, Any]:
    if isinstance(bounds, Bounds):
        return _open(bounds.lower, -np.inf), _open(bounds.upper, np.inf)
    if hasattr(bounds, "lb"):
        return np.squeeze(bounds.lb), np.squeeze(bounds.ub)
    pairs = jnp.asarray(bounds) if checks.is_traced(bounds) else np.array(bounds, object)
    if pairs.shape not in ((2,), (dimension, 2)):
        raise ValueError(
            f"bounds must be one (low, high) pair, {dimension} of them, or a Bounds(lower, upper); "
            f"got shape {pairs.shape}"
        )
    if checks.is_traced(pairs):
        return pairs[..., 0], pairs[..., 1]
    numbers = np.where(np.equal(pairs, np.array(None)), (-np.inf, np.inf), pairs)
    sides = checks.real_array("bounds", numbers.tolist())
    return sides[..., 0], sides[..., 1]


def _open(side: Any, infinity: float) -> Any:
    return infinity if side is None else side
