"""The coefficients of a window of steps, computed once for each cell in ordinary JAX."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.engine.replica import Row, Simulation
from annealjax.loops import cells
from annealjax.methods import Annealer


class TableSpec(NamedTuple):
    """What shapes a table, apart from the annealer and the number of rows."""

    dimension: int
    cells: int
    for_snapshots: bool

    @classmethod
    def of(cls, simulation: Simulation, dimension: int, cell_count: int) -> "TableSpec":
        """The recipe for a run."""
        return cls(dimension, cell_count, simulation.recorder.takes_snapshots)


def row(annealer: Annealer, step: Array, recipe: TableSpec) -> Row:
    """One step's row. If the annealer varies over cells, so does all of the row but its step."""

    def one_cell(annealer: Annealer) -> Any:
        after = annealer.temperature(step + 1) if recipe.for_snapshots else None
        return annealer.coefficients(step, recipe.dimension), after

    if not cells.varies(annealer):
        return Row(step, *one_cell(annealer))
    per_cell = cells.over_lanes(one_cell, annealer, jnp.arange(recipe.cells))
    return Row(step, *jax.tree.map(cells.PerCell, per_cell))


@partial(jax.jit, static_argnums=(2, 3))
def tabulate(annealer: Annealer, first_step: Any, length: int, recipe: TableSpec) -> Row:
    """The rows of `length` steps, stacked."""
    steps = first_step + jnp.arange(length, dtype=np.int32)
    return jax.vmap(lambda step: row(annealer, step, recipe))(steps)


def slots(points: Any, steps: Any) -> Any:
    """For each step count, its index among the trace's points, or -1 if it is not traced."""
    xp = np if isinstance(steps, np.ndarray) else jnp
    if not len(points):
        return xp.full(len(steps), -1, np.int32)
    index = xp.minimum(xp.searchsorted(points, steps), len(points) - 1)
    return xp.where(xp.asarray(points)[index] == steps, index, -1).astype(np.int32)
