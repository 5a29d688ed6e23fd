"""What follows from the shapes of a run alone, worked out once for all runs of that shape."""

import math
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from annealjax.engine import table
from annealjax.engine.replica import Replica, Simulation
from annealjax.fused import Buffer, Loop
from annealjax.loops import cells

_TABLE_NUMBERS = 2**20
_LONGEST_WINDOW = 4096


class Plan:
    """The per-replica step as a `Loop`, and the size of its table of coefficients."""

    def __init__(
        self, structure: Any, buffers: tuple[Buffer, ...], recipe: table.TableSpec
    ) -> None:
        self.recipe = recipe
        self._buffers = buffers
        self._structure = structure

    @cached_property
    def _inputs(self) -> tuple[list[Buffer], Any]:
        """The buffers of (replica, simulation, row), and their structure within one cell."""
        leaves = [_example(buffer, self.recipe.cells) for buffer in self._buffers]
        replica, simulation = jax.tree.unflatten(self._structure, leaves)
        step = jax.ShapeDtypeStruct((), np.int32)
        row = jax.eval_shape(lambda a, s: table.row(a, s, self.recipe), simulation.annealer, step)
        structure = jax.tree.structure((replica, simulation, row), is_leaf=cells.is_per_cell)
        return [*self._buffers, *_describe("row", row)], structure

    @cached_property
    def window(self) -> int:
        """Steps in one table. Tables start at its multiples, so resuming cannot change a row."""
        rows = [buffer for buffer in self._inputs[0] if buffer.role == "row"]
        size = sum(math.prod(b.shape) * (self.recipe.cells if b.varied else 1) for b in rows)
        return max(1, min(_LONGEST_WINDOW, _TABLE_NUMBERS // size))

    @cached_property
    def loop(self) -> Loop:
        """The step and the trace's observation, over flat lists of arrays."""
        buffers, structure = self._inputs

        def flat(method: Any) -> Any:
            def function(*leaves: Any) -> list:
                replica, simulation, row = jax.tree.unflatten(structure, leaves)
                return jax.tree.leaves(method(simulation, row, replica))

            return function

        return Loop.trace(flat(Simulation.step), flat(Simulation.observe), buffers)


def plan_for(simulation: Simulation, replicas: Replica, cell_count: int) -> Plan:
    """The plan of a run, shared with every run that differs only in its numbers."""
    state = [Buffer("state", leaf.shape[:-1], leaf.dtype) for leaf in jax.tree.leaves(replicas)]
    structure = jax.tree.structure((replicas, simulation), is_leaf=cells.is_per_cell)
    recipe = table.TableSpec.of(simulation, len(replicas.best_position), cell_count)
    buffers = (*state, *_describe("constant", simulation))
    return _cached_plan(structure, buffers, recipe, jax.enable_x64.value)


@lru_cache(maxsize=128)
def _cached_plan(structure: Any, buffers: tuple, recipe: table.TableSpec, _x64: bool) -> Plan:
    return Plan(structure, buffers, recipe)


def _describe(role: str, tree: Any) -> list[Buffer]:
    def describe(node: Any) -> Buffer:
        if cells.is_per_cell(node):
            return describe(node.values)._replace(shape=node.values.shape[:-1], varied=True)
        dtype: Any = jax.dtypes.canonicalize_dtype(node.dtype, allow_extended_dtype=True)
        return Buffer(role, node.shape, dtype)

    return list(map(describe, jax.tree.leaves(tree, is_leaf=cells.is_per_cell)))


def _example(buffer: Buffer, cell_count: int) -> Any:
    if buffer.varied:
        return cells.PerCell(jax.ShapeDtypeStruct((*buffer.shape, cell_count), buffer.dtype))
    return jax.ShapeDtypeStruct(buffer.shape, buffer.dtype)
