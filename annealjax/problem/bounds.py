"""Box bounds, off which replicas bounce."""

from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.methods.annealer import Annealer, AnnealerState
from annealjax.problem.positions import Layout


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
        lower, upper = _sides(bounds, layout)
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
        xp: Any = position.__array_namespace__()
        position = xp.where(position < self.lower, self.lower, position)
        return xp.where(position > self.upper, self.upper, position)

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
        return self._interior().clip(jnp.where(outside, folded, position)), signs

    def _interior(self) -> "Walls":
        """The box less one rounding error, so that no step ends on a wall where U is singular."""
        eps = jnp.finfo(self.lower.dtype).eps
        lower = self.lower * jnp.where(self.lower > 0, 1 + eps, 1 - eps)
        upper = self.upper * jnp.where(self.upper > 0, 1 - eps, 1 + eps)
        return jax.tree.map(
            lambda new, old: jnp.where(lower < upper, new, old), Walls(lower, upper), self
        )

    def free(self, gradient: Array) -> Array:
        """The gradient without its parts along pinned coordinates."""
        return jnp.where(self.lower < self.upper, gradient, 0)


def bounce(
    walls: Walls | None, annealer: Annealer, position: Array, state: AnnealerState
) -> tuple[Array, AnnealerState]:
    """Where a step that aimed at this position ends, and the state after any bounces."""
    if walls is None:
        return position, state
    position, signs = walls.reflect(position)
    return position, state._replace(dynamics=annealer.dynamics.reflect(state.dynamics, signs))


def position_for(bounds: Any) -> Any:
    """Zeros in the shape that some bounds imply. A lone pair is taken to be one coordinate."""
    if isinstance(bounds, dict):
        return jax.tree.map(lambda pair: _zeros_like(*pair), bounds, is_leaf=_is_pair)
    if hasattr(bounds, "lb"):
        return _zeros_like(bounds.lb, bounds.ub)
    if isinstance(bounds, Bounds):
        sides = _closed(bounds.lower, -np.inf), _closed(bounds.upper, np.inf)
        layout = max(map(Layout.of, sides), key=lambda each: each.dimension)
        return layout.unflatten(np.zeros(layout.dimension))
    shape = np.array(bounds, object).shape
    if shape != (2,) and shape[1:] != (2,):
        raise ValueError(
            "bounds must be a (low, high) pair for each coordinate, or a Bounds(lower, upper); "
            f"got {bounds!r}"
        )
    return np.zeros(shape[:-1] or 1)


def _zeros_like(lower: Any, upper: Any) -> np.ndarray:
    return np.zeros(np.broadcast_shapes(np.shape(lower), np.shape(upper)))


def _sides(bounds: Any, layout: Layout) -> tuple[Any, Any]:
    if isinstance(bounds, Bounds):
        return _closed(bounds.lower, -np.inf), _closed(bounds.upper, np.inf)
    if hasattr(bounds, "lb"):
        _check_order(np.size(bounds.lb) > 1, layout)
        return np.squeeze(bounds.lb), np.squeeze(bounds.ub)
    if isinstance(bounds, dict):
        sides = [jax.tree.map(itemgetter(i), bounds, is_leaf=_is_pair) for i in (0, 1)]
        return _sides(Bounds(*sides), layout)
    pairs = jnp.asarray(bounds) if checks.is_traced(bounds) else np.array(bounds, object)
    pairs = pairs[0] if pairs.shape == (1, 2) else pairs
    if pairs.shape not in ((2,), (layout.dimension, 2)):
        raise ValueError(
            f"bounds must be one (low, high) pair, {layout.dimension} of them, or a "
            f"Bounds(lower, upper); got shape {pairs.shape}"
        )
    _check_order(pairs.ndim > 1, layout)
    if checks.is_traced(pairs):
        return pairs[..., 0], pairs[..., 1]
    _check_pairs(bounds, np.asarray(pairs))
    return _sides(Bounds(pairs[..., 0].tolist(), pairs[..., 1].tolist()), layout)


def _check_pairs(bounds: Any, pairs: np.ndarray) -> None:
    """In two dimensions, `curve_fit`'s (lower, upper) has the shape of two pairs."""
    if pairs.shape != (2, 2) or None in pairs or not (pairs[0] < pairs[1]).all():
        return
    has_tuples, is_pinned = all(isinstance(x, tuple) for x in bounds), pairs[:, 0] == pairs[:, 1]
    if isinstance(bounds, tuple):
        is_doubtful = not has_tuples or is_pinned.any()
    else:
        is_doubtful = not has_tuples and is_pinned.all()
    if is_doubtful:
        first, second = map(tuple, pairs.tolist())
        raise ValueError(
            f"the bounds {bounds!r} can be read in two ways: for lower and upper vectors write "
            f"Bounds({list(first)}, {list(second)}), and for (low, high) pairs {[first, second]}"
        )


def _is_pair(node: Any) -> bool:
    if isinstance(node, dict):
        return False
    if not hasattr(node, "__len__") or len(node) != 2:
        raise ValueError(f"a dict of bounds holds (low, high) pairs, got {node!r}")
    return True


def _check_order(is_list: bool, layout: Layout) -> None:
    if is_list and len(layout.shapes) > 1:
        raise ValueError(
            "the leaves of x0 have no obvious order, so give bounds in its structure: "
            "as a dict of (low, high) pairs, or as Bounds(lower, upper)"
        )


def _closed(side: Any, infinity: float) -> Any:
    """One side, with infinity in place of None. A model keeps the None of its fixed parts."""

    def is_leaf(node: Any) -> bool:
        return node is None or isinstance(node, eqx.Module)

    return jax.tree.map(lambda leaf: infinity if leaf is None else leaf, side, is_leaf=is_leaf)
