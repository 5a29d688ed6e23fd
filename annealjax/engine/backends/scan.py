"""The scan backend: `vmap` over lanes inside a loop over steps, compiled by XLA."""

import math
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax import tracing
from annealjax.engine import cells, cores, shielding
from annealjax.engine.backends import lanewise
from annealjax.engine.backends.base import Backend
from annealjax.engine.replica import Replica, Row, Simulation
from annealjax.fused import Loop

# A tile's lanes times the operations of a step, such that its intermediates stay in cache.
_TILE_OPERATIONS = 2**20
_VECTOR = 32
_OLD_XLA = jax.__version_info__ < (0, 12)


def take_steps(
    on_cpu: bool,
    simulation: Simulation,
    cell_of_lane: Array,
    table: Row,
    slots: Array,
    rows: tuple[Any, Any],
    carried: tuple[Replica, list[Array]],
) -> tuple[Replica, list[Array]]:
    """Take the steps in a range of rows. The trace's last slot catches the untraced steps."""
    vmap = lanewise.vmap_last if on_cpu and len(cell_of_lane) >= _VECTOR else cells.vmap_last

    def mapped(method: Any, vmap: Any = vmap) -> Any:
        """A method of the simulation, as a function of all lanes at once."""

        def for_lanes(simulation: Simulation, cell_of_lane: Array, row: Any, *lanes: Any) -> Any:
            def one_lane(shared: tuple[Simulation, Any], *lane: Any) -> Any:
                return method(*shared, *lane)

            return cells.over_lanes(one_lane, (simulation, row), cell_of_lane, *lanes, vmap=vmap)

        return for_lanes

    shared = simulation, cell_of_lane
    twin = mapped(shielding.shielded(Simulation.step), cells.vmap_last)
    take_step = shielding.differentiated_as(mapped(Simulation.step), twin)

    def record(trace: list[Array], slot: Array, row: Row, replicas: Replica) -> list[Array]:
        observed = lax.cond(
            slot >= 0,
            lambda: jax.tree.leaves(mapped(Simulation.observe)(*shared, row, replicas)),
            lambda: [jnp.zeros_like(leaf[0]) for leaf in trace],
        )
        return [leaf.at[slot].set(new) for leaf, new in zip(trace, observed, strict=True)]

    def draw(step: Array, replicas: Replica) -> Any:
        """The noise, computed once and not again for each use of it."""
        noise = partial(mapped(Simulation.draw), *shared, step, replicas)
        if not (on_cpu and _OLD_XLA):
            return lax.optimization_barrier(noise())
        # This XLA ignores barriers, but it cannot fuse across a branch that is always taken.
        return lax.cond(step >= 0, noise, lambda: jax.tree.map(jnp.zeros_like, noise()))

    def body(i: Array, carried: tuple[Replica, list[Array]]) -> tuple[Replica, list[Array]]:
        replicas, trace = carried
        row = jax.tree.map(lambda column: column[i], table)
        replicas = take_step(*shared, row, replicas, draw(row.step, replicas))
        return replicas, trace and record(trace, slots[i], row, replicas)

    return lax.fori_loop(*rows, body, carried)


def empty_trace(outputs: Any, capacity: int, lanes: int) -> list[Array]:
    """Room for the trace that `take_steps` fills."""
    return [jnp.zeros((capacity + 1, *buffer.shape, lanes), buffer.dtype) for buffer in outputs]


def take_chunk(outputs: tuple, capacity: int, on_cpu: bool, *arguments: Any) -> Any:
    """`take_steps` on replicas, into a new trace of `capacity` slots."""
    simulation, cell_of_lane, table, slots, rows, replicas = arguments
    trace = empty_trace(outputs, capacity, len(cell_of_lane))
    return take_steps(on_cpu, simulation, cell_of_lane, table, slots, rows, (replicas, trace))


@cache
def _compiled(threaded: bool, wide: bool) -> Any:
    """One chunk of one tile. XLA leaves the cores to us if we have a tile for each."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512} if wide else {}
    if threaded:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(take_chunk, static_argnums=(0, 1, 2), compiler_options=options)


@lru_cache(maxsize=128)
def _allows_wide_vectors(loop: Loop) -> bool:
    """With 512-bit vectors, the XLA of JAX 0.10 gets arctan wrong."""
    jaxprs = loop.step.jaxpr, loop.observe.jaxpr
    names = {each.primitive.name for jaxpr in jaxprs for each in tracing.equations(jaxpr)}
    return not (_OLD_XLA and "atan" in names)


class Scan(Backend):
    """On one CPU device: cuts the lanes into tiles that stay in cache, and shares them out."""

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
        chunk = _compiled(len(self.tiles) >= cores.count(), _allows_wide_vectors(self.plan.loop))

        def work(i: int) -> list[np.ndarray]:
            # Each thread has its own JAX settings.
            with jax.enable_x64(x64):
                shared = self.simulation, self.cells[i], table, slots, bounds
                result = chunk(self.plan.loop.outputs, self.capacity, True, *shared, self.tiles[i])
            self.tiles[i], trace = jax.block_until_ready(result)
            return trace

        return self._joined(cores.share(work, range(len(self.tiles))))

    def replicas(self) -> Replica:
        return self._joined(self.tiles)

    def _joined(self, tiles: list[Any]) -> Any:
        return jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., : self.lanes], *tiles)
