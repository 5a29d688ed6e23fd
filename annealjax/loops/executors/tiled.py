"""Executors on one CPU, whose state is NumPy arrays of tiles that the cores share out."""

import abc
import math

import jax
import numpy as np

from annealjax import devices
from annealjax.compiler.ir.buffers import Role
from annealjax.loops import cache, cores, cpu, scan, tiles
from annealjax.loops.executors.base import Executor, Wait
from annealjax.loops.loop import Carry, Chunk, Loop, Values

# A tile's lanes times the operations of a step, such that XLA's intermediates stay in cache.
_TILE_OPERATIONS = 2**20


class _Tiled(Executor):
    @abc.abstractmethod
    def _tile_width(self) -> int:
        """The lanes in a tile."""

    def _allocate(self) -> None:
        self.width = self._tile_width()
        self.count = math.ceil(self.lanes / self.width)
        self.state_tiles = tiles.zeros(
            self.loop.signature.with_role(Role.STATE), (self.count,), self.width
        )

    def read(self, field: int, lanes: int | None = None) -> np.ndarray:
        lanes = lanes or self.lanes
        return tiles.untiled(self.state_tiles[field][: -(-lanes // self.width)], lanes)

    def write(self, field: int, values: Values) -> None:
        values, target = np.asarray(values), self.state_tiles[field]
        whole, rest = divmod(values.shape[-1], self.width)
        # The last tile is copied apart from the others, since padding would copy them all again.
        if whole:
            target[:whole] = tiles.tiled(values[..., : whole * self.width], self.width)
        if rest:
            target[whole] = tiles.padded(values[..., -rest:], self.width)

    def _empty_outputs(self, slots: np.ndarray) -> list[np.ndarray]:
        outputs = self.loop.outputs
        return tiles.zeros(outputs, (slots.max() + 1, self.count), self.width) if outputs else []

    def _finished(self, outputs: list[np.ndarray]) -> Wait:
        return lambda: [tiles.untiled(each, self.lanes, leading=1) for each in outputs]


class CpuExecutor(_Tiled):
    """The CPU kernel, which changes the tiles in place."""

    def _tile_width(self) -> int:
        return cpu.kernel(self.loop).width

    def _allocate(self) -> None:
        super()._allocate()
        self.binding = cpu.BoundKernel(
            cpu.Compiled.of(self.loop, self.cells), self.lanes, self.cells
        )
        for field, array in enumerate(self.state_tiles):
            self.binding.bind(field, array)

    def _share(self, buffer: int, values: Values) -> None:
        self.binding.bind(buffer, np.asarray(values))

    def _launch(self, rows: range, slots: np.ndarray, lanes: int) -> Wait:
        outputs = self._empty_outputs(slots)
        for number, array in enumerate(outputs, len(self.loop.inputs)):
            self.binding.bind(number, array)
        self.binding.run(rows, slots, lanes)
        return self._finished(outputs)


class TiledScanExecutor(_Tiled):
    """A thread for each core calls one compiled chunk of `scan` on tile after tile."""

    def _tile_width(self) -> int:
        fitting = np.clip(_TILE_OPERATIONS / max(self.loop.cost.operations, 1), 32, 4096)
        count = cores.count() * math.ceil(self.lanes / fitting / cores.count())
        width = math.ceil(self.lanes / count)
        # A partly filled vector takes XLA longer than a full one.
        return scan.VECTOR * math.ceil(width / scan.VECTOR) if width > 4 else width

    def _allocate(self) -> None:
        super()._allocate()
        self.device, self.shared = devices.local()[0], dict[int, jax.Array]()
        self.cell_tiles = tiles.tiled(
            np.arange(self.lanes, dtype=np.int32) % self.cells, self.width
        )

    def _share(self, buffer: int, values: Values) -> None:
        self.shared[buffer] = jax.device_put(values, self.device)

    def _launch(self, rows: range, slots: np.ndarray, lanes: int) -> Wait:
        take = _tile_function(self.loop, self.capacity, self.count >= cores.count())
        outputs, x64 = self._empty_outputs(slots), jax.enable_x64.value

        def work(tile: int) -> None:
            chunk = self.loop.chunk(self.shared, slots, rows, self.cell_tiles[tile])
            # Each thread has its own JAX settings.
            with devices.only(self.device), jax.enable_x64(x64):
                state, trace = take(chunk, [array[tile] for array in self.state_tiles])
            for array, new in zip(self.state_tiles, state, strict=True):
                array[tile] = new
            for array, new in zip(outputs, trace, strict=True):
                array[:, tile] = np.asarray(new)[: len(array)]

        cores.share(work, range(-(-lanes // self.width)))
        return self._finished(outputs)


@cache.cached
def _tile_function(loop: Loop, capacity: int, has_a_tile_for_each_core: bool) -> jax.stages.Wrapped:
    options: dict[str, str | int] = {"xla_cpu_prefer_vector_width": 512}
    if has_a_tile_for_each_core:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"

    def take(chunk: Chunk, state: list[jax.Array]) -> Carry:
        carry = Carry(state, loop.empty_trace(capacity, len(chunk.cell_of_lane)))
        return scan.take_chunk(loop, True, chunk, carry)

    return jax.jit(take, compiler_options=options)
