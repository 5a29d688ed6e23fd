"""Products of matrices as stages. Results in one tile share their loads, and stay in registers."""

import dataclasses
from typing import Any

import numpy as np

from annealjax.compiler.ir.rolled import View, numbered
from annealjax.compiler.ir.scalar import Scalar, convert
from annealjax.compiler.lower.primitives import reductions
from annealjax.compiler.lower.stager import Stager, expression, repeated, selected

Array = np.ndarray

# With its operands, a tile of so many sums fills the 16 registers of AVX2.
_TILE = 12
_FEWEST_TILED, _LONGEST_CHAIN, _MOST_CHAINS = 6, 512, 16


def product(stager: Stager, left: Array, right: Array, dimensions: Any, result: Any) -> Array:
    """A `dot_general`."""
    views = stager.home(left), stager.home(right)
    rows, columns = map(reductions.matrices, (view.elements for view in views), *dimensions)
    operation, length = "or" if result.dtype == bool else "sum", rows.shape[-1]

    def terms(rows: Array, columns: Array) -> Scalar:
        pairs = zip(views, np.broadcast_arrays(rows, columns), strict=True)
        first, second = (_loaded(stager, view, elements, result.dtype) for view, elements in pairs)
        return first & second if result.dtype == bool else first * second

    if length == 1:
        return repeated(terms(rows[:, :, None], columns[:, None]), result.shape)
    if result.size < _FEWEST_TILED or length > _LONGEST_CHAIN * _MOST_CHAINS:
        term = terms(rows[:, :, None], columns[:, None])
        return stager.total(operation, term, numbered((result.size, length)), result.shape)
    tiles = _tiles(len(rows), rows.shape[1], columns.shape[1])
    batch, row, column = np.unravel_index(tiles.ravel(), (*rows.shape[:2], columns.shape[1]))
    places = np.unique(tiles, return_index=True)[1].reshape(result.shape)
    parts = []
    for part in np.array_split(np.arange(length), -(-length // _LONGEST_CHAIN)):
        term = terms(rows[..., part][batch, row], columns[..., part][batch, column])
        order = numbered((tiles.size, len(part)))
        sums = stager.chain(operation, term, order, (tiles.size,), tile=tiles.shape[1])
        parts.append(expression(stager.read(selected(expression(sums).view, places))))
    return repeated(reductions.fold(reductions.COMBINE[operation], parts), result.shape)


def _loaded(stager: Stager, view: View, elements: Array, dtype: np.dtype) -> Scalar:
    values = stager.read(dataclasses.replace(view, elements=elements), share=False)
    return convert(expression(values), dtype)


def _tiles(batches: int, height: int, width: int) -> Array:
    """The results in each tile. The last along an axis steps back, and does some again."""

    def cycles(shape: tuple[int, int]) -> float:
        count = -(-height // shape[0]) * -(-width // shape[1])
        # A turn is held up by its multiplications, by its loads, or by waiting for the last turn.
        return count * (max(shape[0] * shape[1], 8) + sum(shape) / 2)

    shapes = [
        (tall, wide)
        for tall in range(1, min(height, _TILE) + 1)
        for wide in range(1, min(width, _TILE // tall) + 1)
    ]
    tall, wide = min(shapes, key=cycles)
    down, across = (
        np.minimum(np.arange(0, size, step), size - step)[:, None] + np.arange(step)
        for size, step in ((height, tall), (width, wide))
    )
    results = numbered((batches, height, width))
    return results[:, down[:, None, :, None], across[None, :, None, :]].reshape(-1, tall * wide)
