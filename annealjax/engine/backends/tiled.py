"""The scan backend on one CPU device: tiles of lanes that stay in cache, shared among the cores."""

import math
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from annealjax import tracing
from annealjax.engine.backends.base import Backend
from annealjax.engine.backends.scan import VECTOR, take_chunk
from annealjax.engine.replica import Replica, Row, Simulation
from annealjax.fused import Loop
from annealjax.loops import cores
from annealjax.loops.barrier import OLD_XLA

# A tile's lanes times the operations of a step, such that its intermediates stay in cache.
_TILE_OPERATIONS = 2**20


def jit_for_tiles(function: Any, static: tuple[int, ...], loop: Loop, threaded: bool = True) -> Any:
    """`jax.jit` for one tile of a loop. XLA leaves the cores to us if we have a tile for each."""
    return _jit(function, static, threaded, _allows_wide_vectors(loop))


@cache
def _jit(function: Any, static: tuple[int, ...], threaded: bool, wide: bool) -> Any:
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512} if wide else {}
    if threaded:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(function, static_argnums=static, compiler_options=options)


@lru_cache(maxsize=128)
def _allows_wide_vectors(loop: Loop) -> bool:
    """With 512-bit vectors, the XLA of JAX 0.10 gets arctan wrong."""
    jaxprs = loop.step.jaxpr, loop.observe.jaxpr
    names = {each.primitive.name for jaxpr in jaxprs for each in tracing.equations(jaxpr)}
    return not (OLD_XLA and "atan" in names)


class TiledScan(Backend):
    """A thread for each core calls one compiled chunk on tile after tile."""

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
        width = VECTOR * math.ceil(width / VECTOR) if width > 4 else width
        return np.arange(width * math.ceil(self.lanes / width)).reshape(-1, width)

    def advance(self, table: Row, rows: range, slots: np.ndarray) -> list[Any]:
        bounds, x64 = (np.int32(rows.start), np.int32(rows.stop)), jax.enable_x64.value
        chunk = jit_for_tiles(
            take_chunk, (0, 1, 2), self.plan.loop, len(self.tiles) >= cores.count()
        )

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
