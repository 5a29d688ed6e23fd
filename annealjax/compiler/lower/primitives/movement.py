"""Primitives that only move elements. They run as the program is built, and cost nothing later."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from annealjax.compiler.lower.primitives.windows import Windows

Array = np.ndarray


def _broadcast(x: Array, *, shape: tuple, broadcast_dimensions: tuple, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: Array, *, new_sizes: tuple, dimensions: tuple | None, **_: Any) -> Array:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x: Array, *, start_indices: tuple, limit_indices: tuple, strides: Any) -> Array:
    window: Any = (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)
    return x[window]


def _window(x: Array, starts: tuple, sizes: tuple) -> tuple:
    """Slices of the given sizes, moved inside the array as JAX moves them."""
    first = [min(max(int(s), 0), n - k) for s, k, n in zip(starts, sizes, x.shape, strict=True)]
    return (*(slice(start, start + size) for start, size in zip(first, sizes, strict=True)), ...)


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    x = x.copy()
    x[_window(x, starts, update.shape)] = update
    return x


def _pad(x: Array, fill: Array, *, padding_config: tuple) -> Array:
    for axis, (low, high, interior) in enumerate(padding_config):
        targets = low + np.arange(x.shape[axis]) * (interior + 1)
        size = low + high + x.shape[axis] + max(x.shape[axis] - 1, 0) * interior
        kept = (targets >= 0) & (targets < size)
        padded = np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), fill, x.dtype)
        np.moveaxis(padded, axis, 0)[targets[kept]] = np.moveaxis(x, axis, 0)[kept]
        x = padded
    return x


def _iota(*, dtype: Any, shape: tuple, dimension: int, **_: Any) -> Array:
    numbers = np.arange(shape[dimension], dtype=dtype)
    return _broadcast(numbers, shape=shape, broadcast_dimensions=(dimension,))


def _unstack(x: Array, *, axis: int) -> list[Array]:
    return [part.squeeze(axis) for part in np.split(x, x.shape[axis], axis)]


def _platform_index(*, platforms: tuple) -> Array:
    """Branches for particular platforms compute the same, so the default serves."""
    ranks = [1 if names is None else 0 if "cpu" in names else -1 for names in platforms]
    return np.array(np.argmax(ranks), np.int32)


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions) if dimensions else x,
    "slice": _slice,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": _dynamic_update_slice,
    "pad": _pad,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "unstack": _unstack,
    "tile": lambda x, *, reps: np.tile(x, reps),
    "iota": _iota,
    "platform_index": _platform_index,
    "optimization_barrier": lambda *xs: list(xs),
    "device_put": lambda *xs, **_: list(xs),
}

SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")

# Which operands are indices. Unless they are known, the primitive is expanded into look-ups.
INDICES: dict[str, slice] = {
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    **dict.fromkeys(("gather", *SCATTERS), slice(1, 2)),
}


def gather_sources(shape: tuple, indices: Array, parameters: dict[str, Any]) -> Array:
    """For each element of a gather, the flat index that it reads, or -1 if it is filled in."""
    places, is_inside = Windows.of_gather(shape, indices.shape, parameters).places(indices, np)
    fills = parameters["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    return np.where(is_inside | (not fills), places, -1)


def gather_fill(equation: Any) -> Array:
    """The one value that a gather reads outside its source."""
    return np.array([equation.params["fill_value"] or 0], equation.outvars[0].aval.dtype)


def scatter_targets(shape: tuple, indices: Array, updates: tuple, parameters: Any) -> Array:
    """For each element of a scatter's updates, the flat index that it writes, or -1 if dropped."""
    places, is_inside = Windows.of_scatter(shape, updates, parameters).places(indices, np)
    return np.where(is_inside | (parameters["mode"] == lax.GatherScatterMode.CLIP), places, -1)
