"""Cells and lanes. A sweep is one run in which some leaves differ from cell to cell.

A lane is one replica of one cell: lane = replica·cells + cell. Cell and lane axes come last,
so that neighbouring lanes are neighbours in memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class PerCell(NamedTuple):
    """Stands in place of a leaf that has one value for each cell, along its last axis."""

    values: Any


def is_per_cell(node: Any) -> bool:
    """Whether a node of a pytree varies over cells."""
    return isinstance(node, PerCell)


def varies(tree: Any) -> bool:
    """Whether any leaf varies over cells."""
    return any(map(is_per_cell, jax.tree.leaves(tree, is_leaf=is_per_cell)))


def at_cell(tree: Any, cell: Any) -> Any:
    """The tree as one cell sees it."""
    return jax.tree.map(
        lambda node: node.values[..., cell] if is_per_cell(node) else node,
        tree,
        is_leaf=is_per_cell,
    )


def vmap_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function mapped over the last axis of its arguments and results."""
    return jax.vmap(function, in_axes=-1, out_axes=-1)


def over_lanes(
    function: Callable[..., Any], tree: Any, cells: Any, *lanes: Any, vmap: Any = vmap_last
) -> Any:
    """`function(tree, *lanes)` for every lane, where `cells` gives each lane's cell."""

    def one_lane(cell: Any, *lane: Any) -> Any:
        return function(at_cell(tree, cell), *lane)

    return vmap(one_lane)(cells, *lanes)


def lanes_first(tree: Any) -> Any:
    """The tree with each leaf's last axis moved to the front, as users see replicas."""
    return jax.tree.map(lambda leaf: leaf.transpose(-1, *range(leaf.ndim - 1)), tree)
