"""Cells and lanes. A sweep is one run in which some leaves differ from cell to cell.

Lane i belongs to cell i mod cells, so that lane = replica·cells + cell.
Cell and lane axes come last, so that neighbouring lanes are neighbours in memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

Vmap = Callable[[Callable], Callable]
"""Maps a function over the last axis of its arguments and results."""


class PerCell(NamedTuple):
    """Stands in place of a leaf that has one value for each cell, along its last axis."""

    values: Array | np.ndarray


def is_per_cell(node: object) -> bool:
    """Whether a node of a pytree varies over cells."""
    return isinstance(node, PerCell)


def varies(tree: object) -> bool:
    """Whether any leaf varies over cells."""
    return any(map(is_per_cell, jax.tree.leaves(tree, is_leaf=is_per_cell)))


def at_cell[Tree](tree: Tree, cell: int | Array) -> Tree:
    """The tree as one cell sees it."""
    return jax.tree.map(
        lambda node: node.values[..., cell] if is_per_cell(node) else node,
        tree,
        is_leaf=is_per_cell,
    )


def repeated[Tree](tree: Tree, times: int) -> Tree:
    """The tree with so many times the cells, in which cell i is the old cell i mod cells."""

    def repeat(node: PerCell) -> PerCell:
        count = node.values.shape[-1]
        return PerCell(node.values[..., np.arange(times * count) % count])

    return jax.tree.map(lambda x: repeat(x) if is_per_cell(x) else x, tree, is_leaf=is_per_cell)


def vmap_last[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """The function mapped over the last axis of its arguments and results."""
    return jax.vmap(function, in_axes=-1, out_axes=-1)


def over_lanes[Tree, Lane, Result](
    function: Callable[[Tree, Lane], Result],
    shared: Tree,
    cell_of_lane: Array | np.ndarray,
    lanes: Lane,
    vmap: Vmap = vmap_last,
) -> Result:
    """The function of each lane's cell of `shared`, and of its own part of `lanes`."""
    return vmap(lambda cell, lane: function(at_cell(shared, cell), lane))(cell_of_lane, lanes)


def lanes_first[Tree](tree: Tree) -> Tree:
    """The tree with each leaf's last axis moved to the front, as users see replicas."""
    return jax.tree.map(lambda leaf: leaf.transpose(-1, *range(leaf.ndim - 1)), tree)
