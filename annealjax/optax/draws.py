"""The engine's noise for a flat position, cut into the shapes of a tree's leaves.

Each draw of its own is slow to compile, and one flat draw could not be sharded. So leaves of
one shape share a draw, and small leaves share by rounded size.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax import Array, lax

from annealjax import limits, noise

Shape = tuple[int, ...]

_SMALL_LEAF = 2**14


def normals(
    key: Array, step: Array, shapes: Sequence[Shape], dtype: Any, reused: bool
) -> list[Array]:
    """Consecutive standard normals of one step. If they are `reused`, XLA is made to store them."""
    starts = [0, *itertools.accumulate(map(math.prod, shapes))]
    limits.check_count("normals in a step", starts[-1])
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[_padded(shape)].append(index)
    drawn: dict[int, Array] = {}
    for block, members in groups.items():
        draw = partial(_draw, key, step, block, dtype)
        if len(members) == 1 and not reused:
            drawn[members[0]] = draw(np.uint32(starts[members[0]]))
        else:
            blocks = _stored(draw, np.array(starts, np.uint32)[members])
            drawn.update(zip(members, blocks, strict=True))
    return [_trimmed(drawn[index], shape) for index, shape in enumerate(shapes)]


def _padded(shape: Shape) -> Shape:
    size = math.prod(shape)
    return shape if size >= _SMALL_LEAF else (2 ** (size - 1).bit_length(),)


def _trimmed(block: Array, shape: Shape) -> Array:
    return block if block.shape == shape else block[: math.prod(shape)].reshape(shape)


def _draw(key: Array, step: Array, shape: Shape, dtype: Any, starts: Any) -> Array:
    """For each start, the normals from there on."""
    index = starts.reshape(starts.shape + (1,) * len(shape)) + _flat_index(shape)
    return noise.normal((key[0], key[1]), step, index, dtype)


def _stored(draw: Callable[[Any], Array], starts: Any) -> list[Array]:
    # Row numbers that XLA cannot see let it compile one kernel for all the leaves of a shape.
    rows = list(np.arange(len(starts), dtype=np.uint32))
    stacked, rows = lax.optimization_barrier((draw(starts), rows))
    return [lax.dynamic_index_in_dim(stacked, row, keepdims=False) for row in rows]


def _flat_index(shape: Shape) -> Any:
    """`arange(size).reshape(shape)`, in a form that can be sharded along any axis."""
    return sum(
        lax.broadcasted_iota(np.uint32, shape, axis) * np.uint32(math.prod(shape[axis + 1 :]))
        for axis in range(len(shape))
    )
