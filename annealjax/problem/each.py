"""Arguments that differ from problem to problem."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from annealjax.loops import cells


class Each:
    """In the `args` of `minimize`, this poses one problem for each row of the data.

    Attributes:
        data: An array, or a tuple or dict of arrays, with equally many rows. It is read a few
            rows at a time, so it may be a memory map.
    """

    def __init__(self, data: Any) -> None:
        self.data = jax.tree.map(_as_rows, data, is_leaf=lambda x: type(x) is list)

    def __repr__(self) -> str:
        return f"Each({self.data!r})"


def arrays_in(args: Any) -> list[np.ndarray]:
    """The arrays of every `Each` among some arguments, in the order of their leaves."""
    found = [leaf.data for leaf in jax.tree.leaves(args) if isinstance(leaf, Each)]
    arrays = jax.tree.leaves(found)
    if found and len({len(each) for each in arrays}) != 1:
        shapes = [each.shape for each in arrays]
        raise ValueError(f"every Each needs equally many rows, got shapes {shapes}")
    return arrays


def at_row(args: Any, row: int) -> Any:
    """The arguments of one problem."""
    return _replaced(args, lambda array: array[row])


def as_cells(args: Any) -> Any:
    """The arguments with the first problem as a lone cell, which is enough to trace them."""
    return _replaced(args, lambda array: cells.PerCell(np.moveaxis(array[:1], 0, -1)))


def with_rows[Tree](tree: Tree, arrays: list[np.ndarray], rows: np.ndarray) -> Tree:
    """What was made from `as_cells`, with a cell for each of these rows of `arrays_in`."""
    remaining, (distinct, order) = iter(arrays), np.unique(rows, return_inverse=True)

    def filled(node: Any) -> Any:
        if not cells.is_per_cell(node):
            return node
        block = np.moveaxis(next(remaining)[distinct], 0, -1)
        return cells.PerCell(np.asarray(block, node.values.dtype, order="C").take(order, axis=-1))

    return jax.tree.map(filled, tree, is_leaf=cells.is_per_cell)


def _replaced(args: Any, part: Callable[[np.ndarray], Any]) -> Any:
    if not arrays_in(args):
        return args
    return jax.tree.map(lambda x: jax.tree.map(part, x.data) if isinstance(x, Each) else x, args)


def _as_rows(data: Any) -> np.ndarray:
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError("JAX ignores the mask of a masked array; give Each the weights as well")
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(
            "the rows of an Each must have one shape; pad them, with weights"
        ) from None
    if array.dtype.kind not in "biufc":
        raise TypeError(f"Each needs numbers, got {array.dtype}")
    if not array.ndim or not len(array):
        raise ValueError(
            f"Each needs an array with a row for each problem, got shape {array.shape}"
        )
    return array
