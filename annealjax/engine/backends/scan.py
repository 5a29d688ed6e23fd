"""The scan backend: `vmap` over lanes inside a loop over steps, compiled by XLA."""

import math
import os
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.engine import cells, cores
from annealjax.engine.backends import lanewise as lanewise_
from annealjax.engine.backends.base import Backend
from annealjax.engine.replica import Replica, Row, Simulation

# A tile's lanes times the operations of a step, such that its intermediates stay in cache.
_TILE_OPERATIONS = 2**20
_VECTOR = 32


def take_steps(
    simulation: Simulation,
    cell_of_lane: Array,
    table: Row,
    slots: Array,
    rows: tuple[Any, Any],
    carried: tuple[Replica, list[Array]],
) -> tuple[Replica, list[Array]]:
    """Take the steps in a range of rows. The trace's last slot catches the untraced steps."""

    def lanewise(method: Any, row: Row, replicas: Replica) -> Any:
        def one_lane(shared: tuple[Simulation, Row], replica: Replica) -> Any:
            return method(*shared, replica)

        return cells.over_lanes(one_lane, (simulation, row), cell_of_lane, replicas, vmap=lanewise_.vmap_last)

    def body(i: Array, carried: tuple[Replica, list[Array]]) -> tuple[Replica, list[Array]]:
        replicas, trace = carried
        row = jax.tree.map(lambda column: column[i], table)
        replicas = lanewise(Simulation.step, row, replicas)
        if not trace:
            return replicas, trace
        observed = lax.cond(
            slots[i] >= 0,
            lambda: jax.tree.leaves(lanewise(Simulation.observe, row, replicas)),
            lambda: [jnp.zeros_like(leaf[0]) for leaf in trace],
        )
        return replicas, [a.at[slots[i]].set(b) for a, b in zip(trace, observed, strict=True)]

    return lax.fori_loop(*rows, body, carried)


def empty_trace(outputs: Any, capacity: int, lanes: int) -> list[Array]:
    """Room for the trace that `take_steps` fills."""
    return [jnp.zeros((capacity + 1, *buffer.shape, lanes), buffer.dtype) for buffer in outputs]


@cache
def _compiled() -> Any:
    def chunk(outputs: tuple, capacity: int, *arguments: Any) -> Any:
        *shared, replicas = arguments
        trace = empty_trace(outputs, capacity, len(replicas.best_value))
        return take_steps(*shared, (replicas, trace))

    options = {"xla_cpu_prefer_vector_width": 512}
    options.update(eval(os.environ.get("XOPT", "{}")))
    return jax.jit(chunk, static_argnums=(0, 1), compiler_options=options)


class Scan(Backend):
    """Cuts the lanes into tiles that stay in cache, and gives the tiles to a thread for each core."""

    def load(self, simulation: Simulation, replicas: Replica) -> None:
        self.simulation = jax.device_put(simulation)
        lanes = np.minimum(self._tiling(), self.lanes - 1)
        state = jax.device_get(replicas)
        self.cells = [(tile % self.plan.recipe.cells).astype(np.int32) for tile in lanes]
        self.tiles = [jax.tree.map(lambda leaf: leaf[..., tile], state) for tile in lanes]  # noqa: B023

    def _tiling(self) -> np.ndarray:
        """The lanes of each tile, running past the last lane to make all tiles alike."""
        fitting = np.clip(_TILE_OPERATIONS / self.plan.loop.survey.operations, 32, 4096)
        tiles = cores.count() * math.ceil(self.lanes / fitting / cores.count())
        width = math.ceil(self.lanes / tiles)
        # A partly filled vector takes XLA longer than a full one.
        width = _VECTOR * math.ceil(width / _VECTOR) if width > 4 else width
        return np.arange(width * math.ceil(self.lanes / width)).reshape(-1, width)

    def advance(self, table: Row, rows: range, slots: np.ndarray) -> list[Any]:
        bounds, x64 = (np.int32(rows.start), np.int32(rows.stop)), jax.enable_x64.value

        def work(i: int) -> list[np.ndarray]:
            # Each thread has its own JAX settings.
            with jax.enable_x64(x64):
                shared = self.simulation, self.cells[i], table, slots, bounds
                result = _compiled()(self.plan.loop.outputs, self.capacity, *shared, self.tiles[i])
            self.tiles[i], trace = jax.block_until_ready(result)
            return trace

        return self._joined(cores.share(work, range(len(self.tiles))))

    def replicas(self) -> Replica:
        return self._joined(self.tiles)

    def _joined(self, tiles: list[Any]) -> Any:
        return jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., : self.lanes], *tiles)
