"""What all lanes of a cell share at a step is computed once, for a window of steps at a time."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.loops import cells, jitted


class Schedule[Values](Protocol):
    """A pytree that gives the values of each step. Its leaves may vary over cells."""

    def at(self, step: Array) -> Values:
        """One cell's values at one step."""

    def check(self, table: Values, used: slice) -> None:
        """Refuse the used rows of a table, if they are wrong. It is not called under tracing."""


class Row[Values](NamedTuple):
    """One step's number and its values, or a table of them with a leading axis of steps."""

    step: Array
    values: Values


def example_row(schedule: Schedule | None, _static: None) -> Row:
    """A row of one cell, for its shapes. If the schedule varies over cells, all its values do."""
    step = jnp.int32(0)
    values = schedule and cells.at_cell(schedule, 0).at(step)
    if cells.varies(schedule):
        values = jax.tree.map(lambda x: cells.PerCell(jnp.asarray(x)[..., None]), values)
    return Row(step, values)


def tabulate(schedule: Schedule | None, first: int | Array, length: int, cell_count: int) -> Row:
    """The rows of `length` steps."""
    start = np.int32(first) if isinstance(first, int) else first
    if schedule is None:
        return Row(start + np.arange(length, dtype=np.int32), None)  # type: ignore[arg-type]
    return jitted.call(_rows, (schedule, start), (length, cell_count))


def _rows(inputs: tuple[Schedule, Array | np.int32], sizes: tuple[int, int]) -> Row:
    (schedule, first), (length, cell_count) = inputs, sizes
    steps = first + jnp.arange(length, dtype=np.int32)
    if not cells.varies(schedule):
        return Row(steps, jax.vmap(schedule.at)(steps))
    # XLA rounds an axis of one, and the end of a last axis, in other ways than the rest. With two
    # cells or more, and the steps last, a cell's numbers do not depend on its block's size.
    every = lax.optimization_barrier(cells.repeated(schedule, 1 + (cell_count == 1)))

    def column(cell: Array) -> object:
        return jax.vmap(cells.at_cell(every, cell).at, out_axes=-1)(steps)

    columns = lax.optimization_barrier(jax.vmap(column)(jnp.arange(max(cell_count, 2))))
    values = jax.tree.map(lambda x: cells.PerCell(x[:cell_count].swapaxes(0, -1)), columns)
    return Row(steps, values)


def slots(points: np.ndarray, steps: np.ndarray | Array) -> np.ndarray | Array:
    """For each step, the index among the points of the count that it reaches, or -1."""
    xp = np if isinstance(steps, np.ndarray) else jnp
    if not len(points):
        return xp.full(len(steps), -1, np.int32)
    index = xp.minimum(xp.searchsorted(points, steps + 1), len(points) - 1)
    return xp.where(xp.asarray(points)[index] == steps + 1, index, -1).astype(np.int32)
