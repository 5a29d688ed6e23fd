"""Positions as users write them, and as the flat vector that the dynamics moves."""

import dataclasses
import itertools
import math
import numbers
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from annealjax import checks


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layout:
    """How a flat vector maps to a user's array or pytree."""

    structure: Any = dataclasses.field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})
    dtype: np.dtype = dataclasses.field(metadata={"static": True})
    fixed: Any
    """The parts of the position that do not move, such as a model's activation functions."""

    @classmethod
    def of(cls, position: Any) -> "Layout":
        """The layout of one position."""
        moving, fixed = _split("x0", position)
        leaves, structure = jax.tree.flatten(moving)
        layout = cls(structure, tuple(map(np.shape, leaves)), _precision(leaves), fixed)
        if not layout.dimension:
            raise ValueError(f"x0 has no numbers to move: {position!r}")
        return layout

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return sum(map(math.prod, self.shapes))

    def is_batch(self, value: Any) -> bool:
        """Whether `value` is positions stacked along a first axis."""
        if isinstance(value, str | None) or (callable(value) and not isinstance(value, eqx.Module)):
            return False
        leaves, structure = jax.tree.flatten(_split("a batch", value)[0])
        return structure == self.structure and np.ndim(leaves[0]) == len(self.shapes[0]) + 1

    def batch_size(self, batch: Any) -> int:
        """How many positions are stacked in a batch."""
        return len(jax.tree.leaves(_split("a batch", batch)[0])[0])

    def first_of(self, batch: Any, count: int) -> Any:
        """The first positions of a batch."""
        moving, fixed = _split("a batch", batch)
        first = jax.tree.map(lambda leaf: leaf[:count], moving)
        return eqx.combine(first, fixed) if jax.tree.leaves(fixed) else first

    def flatten(
        self, name: str, position: Any, batch: tuple[int, ...] = (), rows: Any = None
    ) -> Any:
        """A position, or a batch or some `rows` of it, with coordinates along one last axis."""
        leaves, structure = jax.tree.flatten(_split(name, position)[0])
        shapes, expected = list(map(np.shape, leaves)), [(*batch, *each) for each in self.shapes]
        if structure != self.structure:
            raise ValueError(f"{name} must have the structure of x0, {self.structure}")
        if shapes != expected:
            raise ValueError(f"{name} must have shape {_listed(expected)}, got {_listed(shapes)}")
        xp = jnp if checks.is_traced(leaves) else np
        if rows is not None:
            leaves, batch = [xp.asarray(leaf)[rows] for leaf in leaves], (len(rows),)
        sizes = map(math.prod, self.shapes)
        parts = [
            xp.asarray(leaf, self.dtype).reshape(*batch, size)
            for leaf, size in zip(leaves, sizes, strict=True)
        ]
        return xp.concatenate(parts, axis=-1)

    def spread(self, name: str, value: Any) -> Any:
        """A flat vector from itself, from one number, or from leaves that broadcast to x0's."""
        value = _split(name, value)[0]
        if eqx.is_array(value) and value.shape == (self.dimension,):
            return value.astype(self.dtype)
        leaves, structure = jax.tree.flatten(value)
        if eqx.is_array(value):
            leaves = leaves * len(self.shapes)
        elif structure != self.structure:
            raise ValueError(f"{name} must be one number or have the structure of x0")
        xp = jnp if checks.is_traced(leaves) else np
        try:
            spread = list(map(xp.broadcast_to, leaves, self.shapes))
        except ValueError:
            given, expected = _listed(list(map(np.shape, leaves))), _listed(list(self.shapes))
            raise ValueError(f"{name} has shape {given}, but x0 has {expected}") from None
        return self.flatten(name, jax.tree.unflatten(self.structure, spread))

    def moving_part(self, flat: Any) -> Any:
        """The pytree of coordinates, with None in place of fixed parts. Leading axes are kept."""
        ends = list(itertools.accumulate(map(math.prod, self.shapes)))
        xp = np if isinstance(flat, np.ndarray) else jnp
        parts = xp.split(flat, ends[:-1], axis=-1) if len(ends) > 1 else [flat]
        leaves = [
            part.reshape((*flat.shape[:-1], *shape))
            for part, shape in zip(parts, self.shapes, strict=True)
        ]
        return jax.tree.unflatten(self.structure, leaves)

    def whole(self, moving: Any) -> Any:
        """The position as the user wrote it, with its fixed parts."""
        return eqx.combine(moving, self.fixed) if jax.tree.leaves(self.fixed) else moving

    def unflatten(self, flat: Any) -> Any:
        """A flat vector as the position that the objective takes."""
        return self.whole(self.moving_part(flat))


def _split(name: str, position: Any) -> tuple[Any, Any]:
    """The arrays that move, and the rest. In an equinox model only float arrays move."""
    if eqx.is_array(position):
        return position, None

    def is_unit(node: Any) -> bool:
        return isinstance(node, eqx.Module) or _is_numbers(node)

    def as_array(node: Any) -> Any:
        if isinstance(node, eqx.Module) or eqx.is_array(node):
            return node
        return checks.real_array(name, node)

    def moves(node: Any) -> Any:
        if isinstance(node, eqx.Module):
            return jax.tree.map(eqx.is_inexact_array, node)
        return True

    arrays = jax.tree.map(as_array, position, is_leaf=is_unit)
    return eqx.partition(arrays, jax.tree.map(moves, arrays, is_leaf=is_unit))


def _is_numbers(node: Any) -> bool:
    """Whether a node is a number, or a plain list or tuple of them to any depth."""
    if type(node) in (list, tuple):
        return bool(node) and all(map(_is_numbers, node))
    return isinstance(node, numbers.Real)


def _precision(leaves: list[Any]) -> np.dtype:
    """Float64 if JAX allows it and the position is not all narrower floats; else float32."""
    types = [leaf.dtype for leaf in leaves]
    if any(jnp.issubdtype(each, jnp.complexfloating) for each in types):
        raise TypeError("x0 must be real; pass real and imaginary parts as separate leaves")
    floats = [each for each in types if jnp.issubdtype(each, jnp.floating)]
    wide = not floats or np.float64 in floats
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def _listed(shapes: list) -> Any:
    return shapes[0] if len(shapes) == 1 else shapes
