"""The critical height: the highest climb needed from any point to reach a global minimum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.sparse import csgraph

from annealjax import checks
from annealjax.theory.grids import on_grid


class Barrier(NamedTuple):
    """A critical height and the grid points that set it."""

    height: float
    local_minimum: np.ndarray
    """The bottom of the well that is hardest to leave."""
    saddle: np.ndarray
    """The highest point on the easiest path from there to the global minimum."""
    global_minimum: np.ndarray


def critical_height(
    fun: Callable[..., Any],
    bounds: Any,
    threshold: float | None = None,
    *,
    points: Any = None,
    args: Any = (),
    details: bool = False,
) -> Any:
    """E*, which `energy` must exceed for annealing to converge, on a grid in 1 to 3 dimensions.

    With a `threshold` c it is the clipped height c*: the same for min(U, c), which applies under
    landscape modification. `details=True` gives a `Barrier`. See `on_grid` for the rest.
    """
    level = np.inf if threshold is None else checks.finite("threshold", threshold)
    grid = on_grid(fun, bounds, points=points, args=args)
    values = grid.values.ravel()
    if np.isinf(values).all():
        raise ValueError("the objective is infinite everywhere on the grid")
    peaks, clipped = _peaks(grid.values), np.minimum(values, level)
    reachable = np.flatnonzero(np.isfinite(clipped))
    climbs = clipped[peaks[reachable]] - clipped[reachable]
    hardest = reachable[climbs.argmax()] if climbs.max() > 0 else values.argmin()
    if not details:
        return float(climbs.max())
    places = (_position(grid, node) for node in (hardest, peaks[hardest], values.argmin()))
    return Barrier(float(climbs.max()), *places)


def _peaks(values: np.ndarray) -> np.ndarray:
    """For each node, the highest node on its easiest path to the lowest.

    All those paths lie in the minimum spanning tree whose edges cost their higher end.
    """
    order = np.argsort(values, axis=None, kind="stable")
    rank = np.empty(values.size, np.int32)
    rank[order] = np.arange(values.size)
    tree = csgraph.minimum_spanning_tree(_neighbours(rank, values.shape))
    _, parent = csgraph.breadth_first_order(tree, order[0], directed=False)
    parent[order[0]] = order[0]
    # Each pass doubles the stretch of path that a node has seen.
    highest = rank
    for _ in range(values.size.bit_length()):
        highest, parent = np.maximum(highest, highest[parent]), parent[parent]
    return order[highest]


def _neighbours(rank: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    nodes = np.arange(rank.size, dtype=np.int32).reshape(shape)
    first, second = (
        np.concatenate([np.delete(nodes, end, axis).ravel() for axis in range(len(shape))])
        for end in (-1, 0)
    )
    costs = np.maximum(rank[first], rank[second]).astype(float)
    return sparse.csr_array((costs, (first, second)), shape=(rank.size, rank.size))


def _position(grid: xr.DataArray, node: Any) -> np.ndarray:
    index = np.unravel_index(node, grid.shape)
    return np.array([grid[dim].values[i] for dim, i in zip(grid.dims, index, strict=True)])
