"""Lanes in tiles, which a core takes one at a time so that they stay in its cache."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jax import Array

from annealjax.compiler.ir.buffers import Buffer
from annealjax.compiler.llvm.cpu.frame import CACHE_LINE


def padded[Values: (np.ndarray, Array)](values: Values, lanes: int) -> Values:
    """So many lanes along the last axis, with copies of the last lane to make them up."""
    if values.shape[-1] == lanes:
        return values
    return values.take(np.arange(lanes), axis=-1, mode="clip")


def tiled[Values: (np.ndarray, Array)](values: Values, width: int, leading: int = 0) -> Values:
    """(..., lanes) as (tiles, ..., width), after so many leading axes."""
    count = -(-values.shape[-1] // width)
    split = padded(values, count * width).reshape((*values.shape[:-1], count, width))
    return split.transpose(_moving(split.ndim, values.ndim - 1, leading))


def untiled[Values: (np.ndarray, Array)](tiles: Values, lanes: int, leading: int = 0) -> Values:
    """The reverse, as a copy of the first lanes."""
    split = tiles.transpose(_moving(tiles.ndim, leading, tiles.ndim - 2)).copy()
    *shape, count, width = split.shape
    return split.reshape((*shape, count * width))[..., :lanes]


@functools.cache
def _moving(rank: int, source: int, target: int) -> tuple[int, ...]:
    """The order of axes for `moveaxis`, which itself takes longer than copying a small field."""
    others = [axis for axis in range(rank) if axis != source]
    return (*others[:target], source, *others[target:])


def cyclic[Values: (np.ndarray, Array)](values: Values, width: int) -> Values:
    """Values of shape (..., cells), repeated so that any tile's cells are adjacent."""
    start = values[..., np.arange(width) % values.shape[-1]]
    return values.__array_namespace__().concat([values, start], axis=-1)


def zeros(buffers: Sequence[Buffer], leading: tuple[int, ...], width: int) -> list[np.ndarray]:
    """Tiles for some buffers. Each starts on a cache line, so that no vector straddles two."""
    sizes = [math.prod(leading) * width * each.size * each.dtype.itemsize for each in buffers]
    memory = np.zeros(sum(sizes) + (len(sizes) + 1) * CACHE_LINE, np.uint8)
    start, arrays = -memory.ctypes.data % CACHE_LINE, []
    for buffer, size in zip(buffers, sizes, strict=True):
        arrays.append(
            np.ndarray((*leading, *buffer.shape, width), buffer.dtype, memory.data, start)
        )
        start += size + -size % CACHE_LINE
    return arrays
