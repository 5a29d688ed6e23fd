"""The scan backend's loop: `vmap` over lanes inside a loop over steps, for XLA to compile."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from annealjax import noise
from annealjax.engine import masked_jvp
from annealjax.engine.replica import Replica, Row, Simulation
from annealjax.loops import barrier, cells, lanewise

# The fewest lanes that XLA's CPU loops vectorise well.
VECTOR = 32

Carried = tuple[Replica, list[Array]]


class Lanes(NamedTuple):
    """A simulation on all the lanes of one device or tile."""

    simulation: Simulation
    cell_of_lane: Array
    on_cpu: bool

    def take_steps(
        self, table: Row, slots: Array, rows: tuple[Any, Any], start: Carried
    ) -> Carried:
        """Take the steps in a range of rows. The trace's last slot catches the untraced steps."""

        def body(i: Array, carried: Carried) -> Carried:
            replicas, trace = carried
            row = jax.tree.map(lambda column: column[i], table)
            replicas = self._step(row, replicas)
            return replicas, trace and self._record(trace, slots[i], row, replicas)

        return lax.fori_loop(*rows, body, start)

    def _step(self, row: Row, replicas: Replica) -> Replica:
        twin = _mapped(masked_jvp.shielded(Simulation.step), cells.vmap_last)
        step = masked_jvp.differentiated_as(_mapped(Simulation.step, self._vmap), twin)
        return step(self.simulation, self.cell_of_lane, row, replicas, self._draw(row, replicas))

    def _draw(self, row: Row, replicas: Replica) -> noise.Pairs:
        words = partial(self._call, Simulation.random_words, row.step, replicas)
        first, second = barrier.once(words, row.step, self.on_cpu)
        normals = partial(noise.box_muller, first, second, replicas.best_value.dtype)
        return barrier.once(normals, row.step, self.on_cpu)

    def _record(self, trace: list[Array], slot: Array, row: Row, replicas: Replica) -> list[Array]:
        observed = lax.cond(
            slot >= 0,
            lambda: jax.tree.leaves(self._call(Simulation.observe, row, replicas)),
            lambda: [jnp.zeros_like(leaf[0]) for leaf in trace],
        )
        return [leaf.at[slot].set(new) for leaf, new in zip(trace, observed, strict=True)]

    def _call(self, method: Callable[..., Any], row: Any, replicas: Replica) -> Any:
        return _mapped(method, self._vmap)(self.simulation, self.cell_of_lane, row, replicas)

    @property
    def _vmap(self) -> Any:
        fills_vectors = self.on_cpu and len(self.cell_of_lane) >= VECTOR
        return lanewise.vmap_last if fills_vectors else cells.vmap_last


def _mapped(method: Callable[..., Any], vmap: Any) -> Callable[..., Any]:
    """A method of the simulation, as a function of all lanes at once."""

    def one_lane(shared: tuple[Simulation, Any], *lane: Any) -> Any:
        return method(*shared, *lane)

    return lambda simulation, cell_of_lane, row, *lanes: cells.over_lanes(
        one_lane, (simulation, row), cell_of_lane, *lanes, vmap=vmap
    )


def empty_trace(outputs: Any, capacity: int, lanes: int) -> list[Array]:
    """Room for the trace that `take_steps` fills."""
    return [jnp.zeros((capacity + 1, *buffer.shape, lanes), buffer.dtype) for buffer in outputs]


def take_chunk(outputs: tuple, capacity: int, on_cpu: bool, *arguments: Any) -> Carried:
    """`take_steps` on replicas, into a new trace of `capacity` slots."""
    simulation, cell_of_lane, table, slots, rows, replicas = arguments
    trace = empty_trace(outputs, capacity, len(cell_of_lane))
    return Lanes(simulation, cell_of_lane, on_cpu).take_steps(table, slots, rows, (replicas, trace))
