"""An objective on a regular grid, in one to three dimensions."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr

from annealjax import checks, limits, tracing
from annealjax.problem import indices, varying
from annealjax.problem.bounds import Walls, position_for
from annealjax.problem.objective import as_tuple, one_number
from annealjax.problem.positions import Layout

_DEFAULT_POINTS = {1: 100_001, 2: 501, 3: 101}
_BATCH = 2**16
# What `critical_height`, the hungriest user of a grid, needs for each point and dimension.
_BYTES = 130


def on_grid(
    fun: Callable[..., Any], bounds: Any, *, points: Any = None, args: Any = ()
) -> xr.DataArray:
    """`fun` on a grid that includes the box's edges, with dimensions x, y and z.

    `bounds` is one (low, high) pair, or one for each of up to three coordinates. `points` is the
    number of points along every axis, or along each. `fun` takes a vector, even in one dimension.
    """
    box = as_box(bounds)
    shape = _shape(points, len(box))
    lines = [np.linspace(low, high, size) for (low, high), size in zip(box, shape, strict=True)]
    nodes = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(box))

    def value(x: jax.Array) -> jax.Array:
        return one_number(fun(x, *varying.whole_at(as_tuple(args), 0)), x.dtype)

    with jax.enable_x64(True):
        indices.check("the objective", tracing.trace("the objective", value, nodes[0]), nodes[0])
        values = np.array(jax.lax.map(value, nodes, batch_size=min(_BATCH, len(nodes))))
    for node in nodes[~(values > -np.inf)][:1]:
        raise ValueError(f"the objective is NaN or -inf at {node}; narrow the bounds")
    return xr.DataArray(values.reshape(shape), list(zip("xyz", lines, strict=False)), name="value")


def as_box(bounds: Any) -> np.ndarray:
    """Bounds as rows of (low, high)."""
    with jax.enable_x64(True):
        box = np.column_stack(Walls.of(bounds, Layout.of(position_for(bounds))))
    if len(box) > 3:
        raise ValueError(f"a grid needs one to three (low, high) pairs, got shape {box.shape}")
    if not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise ValueError(f"a grid needs finite bounds with low < high, got {box.tolist()}")
    return box


def _shape(points: Any, dimension: int) -> list[int]:
    sizes = np.ravel(_DEFAULT_POINTS[dimension] if points is None else points).tolist()
    if len(sizes) not in (1, dimension):
        raise ValueError(f"points must be one number or {dimension}, got {points}")
    shape = [checks.count("points", size, 2) for size in sizes * (dimension // len(sizes))]
    total, memory = math.prod(shape), limits.host_memory()
    most = min(memory // _BYTES, 2**31) // dimension
    if total > most:
        raise ValueError(
            f"a grid of {total:,} points does not fit; this machine's {memory / 1e9:.0f} GB hold "
            f"about {most:,}. Lower `points`, which counts along each axis"
        )
    return shape
