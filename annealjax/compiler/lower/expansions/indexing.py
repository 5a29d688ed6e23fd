"""Reads and writes at indices that are known only at run time, as flat look-ups."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.compiler.lower.primitives import indexed, movement
from annealjax.compiler.lower.primitives.windows import Windows


def _gather(source: Array, indices: Array, **parameters: Any) -> Array:
    windows = Windows.of_gather(source.shape, indices.shape, parameters)
    places, is_inside = windows.places(indices, jnp)
    found = indexed.look_up(source.ravel(), places)
    if parameters["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return found
    return jnp.where(is_inside, found, np.array(parameters["fill_value"] or 0, source.dtype))


def _scatter(operation: str, target: Array, indices: Array, new: Array, **parameters: Any) -> Array:
    windows = Windows.of_scatter(target.shape, new.shape, parameters)
    places, is_inside = windows.places(indices, jnp)
    if parameters["mode"] != lax.GatherScatterMode.CLIP:
        places = jnp.where(is_inside, places, target.size)
    # What is dropped goes to one more element.
    flat = indexed.combine_at(
        operation, jnp.pad(target.ravel(), (0, 1)), places.ravel(), new.ravel()
    )
    return flat[:-1].reshape(target.shape)


def _window(shape: tuple[int, ...], starts: tuple[Array, ...], sizes: tuple[int, ...]) -> Array:
    axes = tuple(range(len(shape)))
    windows = Windows(shape, sizes, axes, axes, sizes, axes)
    return windows.from_starts(starts, (), jnp)[0]


def _dynamic_slice(source: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array:
    return indexed.look_up(source.ravel(), _window(source.shape, starts, slice_sizes))


def _dynamic_update_slice(target: Array, new: Array, *starts: Array) -> Array:
    places = _window(target.shape, starts, new.shape).ravel()
    return indexed.combine_at("", target.ravel(), places, new.ravel()).reshape(target.shape)


RULES: dict[str, Callable[..., Array]] = {
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    **{name: partial(_scatter, name.partition("-")[2]) for name in movement.SCATTERS},
}
