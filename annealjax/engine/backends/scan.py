"""The scan backend: `vmap` over lanes inside a loop over steps, compiled by XLA."""

import math
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.engine import cells, cores
from annealjax.engine.backends import lanewise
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
    fills_vectors = len(cell_of_lane) >= _VECTOR and jax.default_backend() == "cpu"
    vmap = lanewise.vmap_last if fills_vectors else cells.vmap_last

    def for_lanes(method: Any, row: Any, *lanes: Any) -> Any:
        def one_lane(shared: tuple[Simulation, Any], *lane: Any) -> Any:
            return method(*shared, *lane)

        return cells.over_lanes(one_lane, (simulation, row), cell_of_lane, *lanes, vmap=vmap)

    def record(trace: list[Array], slot: Array, row: Row, replicas: Replica) -> list[Array]:
        observed = lax.cond(
            slot >= 0,
            lambda: jax.tree.leaves(for_lanes(Simulation.observe, row, replicas)),
            lambda: [jnp.zeros_like(leaf[0]) for leaf in trace],
        )
        return [leaf.at[slot].set(new) for leaf, new in zip(trace, observed, strict=True)]

    def body(i: Array, carried: tuple[Replica, list[Array], Any]) -> Any:
        replicas, trace, noise = carried
        row = jax.tree.map(lambda column: column[i], table)
        replicas = for_lanes(Simulation.step, row, replicas, noise)
        trace = trace and record(trace, slots[i], row, replicas)
        return replicas, trace, for_lanes(Simulation.draw, row.step + 1, replicas)

    # Noise is drawn a step ahead, or XLA would compute it again for each use of it.
    noise = for_lanes(Simulation.draw, table.step[rows[0]], carried[0])
    return lax.fori_loop(*rows, body, (*carried, noise))[:2]


def empty_trace(outputs: Any, capacity: int, lanes: int) -> list[Array]:
    """Room for the trace that `take_steps` fills."""
    return [jnp.zeros((capacity + 1, *buffer.shape, lanes), buffer.dtype) for buffer in outputs]


@cache
def _compiled(threaded: bool) -> Any:
    """One chunk of one tile. XLA leaves the cores to us if we have a tile for each."""

    def chunk(outputs: tuple, capacity: int, *arguments: Any) -> Any:
        simulation, cell_of_lane, table, slots, rows, replicas = arguments
        trace = empty_trace(outputs, capacity, len(replicas.best_value))
        return take_steps(simulation, cell_of_lane, table, slots, rows, (replicas, trace))

    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if threaded:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(chunk, static_argnums=(0, 1), compiler_options=options)


class Scan(Backend):
    """Cuts the lanes into tiles that stay in cache, and shares the tiles among the cores."""

    def load(self, simulation: Simulation, replicas: Replica) -> None:
        self.simulation = jax.device_put(simulation)
        lanes = np.minimum(self._tiling(), self.lanes - 1)
        state = jax.device_get(replicas)
        self.cells = [(tile % self.plan.recipe.cells).astype(np.int32) for tile in lanes]
        self.tiles = [
            jax.tree.map(partial(np.take, indices=tile, axis=-1), state) for tile in lanes
        ]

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
        chunk = _compiled(len(self.tiles) >= cores.count())

        def work(i: int) -> list[np.ndarray]:
            # Each thread has its own JAX settings.
            with jax.enable_x64(x64):
                shared = self.simulation, self.cells[i], table, slots, bounds
                result = chunk(self.plan.loop.outputs, self.capacity, *shared, self.tiles[i])
            self.tiles[i], trace = jax.block_until_ready(result)
            return trace

        return self._joined(cores.share(work, range(len(self.tiles))))

    def replicas(self) -> Replica:
        return self._joined(self.tiles)

    def _joined(self, tiles: list[Any]) -> Any:
        return jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., : self.lanes], *tiles)
