"""Executors whose state stays on the devices, with an equal share of the lanes on each."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from annealjax import devices
from annealjax.compiler.ir.buffers import Role
from annealjax.loops import cache, gpu, rounds, scan, tiles
from annealjax.loops.executors.base import Executor, Wait
from annealjax.loops.loop import Carry, Chunk, Loop, TakeChunk, Values

_MOST_ROUNDS = 32
# Some tens of milliseconds on a large card.
_ROUNDS_OPERATIONS = 5e11


class _Rounds(NamedTuple):
    """Those of one launch. Each group lies on one device."""

    number: int
    every: int
    cells: int


class ShardedScanExecutor(Executor):
    """`scan` on accelerators, on several CPU devices, or with groups. Devices exchange nothing."""

    queued = 1

    @staticmethod
    def chunk_function(loop: Loop, device: jax.Device) -> TakeChunk:
        """What takes one device's lanes through a chunk."""
        return partial(scan.take_chunk, loop, device.platform == "cpu")

    def _allocate(self) -> None:
        self.mesh, self.shared = Mesh(np.array(devices.local()), ("lanes",)), dict[int, Array]()
        groups = self.loop.body.groups
        unit = self.mesh.size * (groups.span(self.cells) if groups else 1)
        self.padded_lanes = unit * math.ceil(self.lanes / unit)
        self.rounds = self._rounds_for(groups.every) if groups else None
        self.cell_of_lane = self._shared_out(np.arange(self.lanes, dtype=np.int32) % self.cells)
        self.fields: list[Values] = [
            np.broadcast_to(buffer.dtype.type(0), (*buffer.shape, self.lanes))
            for buffer in self.loop.signature.with_role(Role.STATE)
        ]

    def _rounds_for(self, every: int) -> _Rounds:
        """A launch has a fixed count of rounds, and even one with no steps takes some time."""
        most = _ROUNDS_OPERATIONS / (every * self.lanes * self.loop.cost.operations)
        return _Rounds(
            int(np.clip(min(most, self.window / every), 1, _MOST_ROUNDS)), every, self.cells
        )

    def _room(self, step: int) -> int:
        if self.rounds is None:
            return self.window
        return self.rounds.number * self.rounds.every - step % self.rounds.every

    def read(self, field: int, lanes: int | None = None) -> np.ndarray:
        return np.asarray(self.fields[field])[..., : lanes or self.lanes].copy()

    def write(self, field: int, values: Values) -> None:
        self.fields[field] = self._shared_out(values.astype(self.fields[field].dtype))

    def _leaves(self) -> list[Values]:
        if devices.has_mesh():
            # Arrays on our mesh would clash with the user's.
            return list(super()._leaves())
        return _first_lanes(self.fields, self.lanes)

    def _share(self, buffer: int, values: Values) -> None:
        self.shared[buffer] = jax.device_put(values, NamedSharding(self.mesh, PartitionSpec()))

    def _shared_out(self, values: Values) -> Array:
        """A copy, since each chunk's state is donated to the next."""
        whole = tiles.padded(values, self.padded_lanes)  # type: ignore[type-var]
        return jax.device_put(
            whole, NamedSharding(self.mesh, _by_lane(values.ndim)), may_alias=False
        )

    def _launch(self, rows: range, slots: np.ndarray, lanes: int) -> Wait:
        chunk = self.loop.chunk(self.shared, slots, rows, self.cell_of_lane)
        state = [x if isinstance(x, Array) else self._shared_out(x) for x in self.fields]
        with jax.set_mesh(self.mesh):
            take = _on_every_device(type(self), self.loop, self.capacity, self.rounds, self.mesh)
            (self.fields, trace), done = take(chunk, state)

        def wait() -> list[np.ndarray]:
            done.block_until_ready()
            return [np.asarray(leaf)[..., : self.lanes] for leaf in trace]

        return wait


class GpuExecutor(ShardedScanExecutor):
    """The GPU kernel, with a launch on each card for each chunk."""

    @staticmethod
    def chunk_function(loop: Loop, device: jax.Device) -> TakeChunk:
        card = gpu.card_of(device)
        assert card is not None
        return partial(gpu.take_chunk, loop, card)


@cache.cached
def _on_every_device(
    kind: type[ShardedScanExecutor], loop: Loop, capacity: int, own: _Rounds | None, mesh: Mesh
) -> jax.stages.Wrapped:
    take = kind.chunk_function(loop, mesh.devices.flat[0])
    if own:
        interact = partial(rounds.interacted, loop, own.cells)
        take = rounds.in_rounds(own.every, own.number, interact, take)

    def one_device(chunk: Chunk, state: list[Array]) -> tuple[Carry, Array]:
        carry = take(chunk, Carry(state, loop.empty_trace(capacity, len(chunk.cell_of_lane))))
        # The state goes on to the next chunk, so something else is needed to wait for.
        return carry, carry.state[0].ravel()[:1]

    whole = PartitionSpec()
    state = [_by_lane(len(buffer.shape) + 1) for buffer in loop.signature.with_role(Role.STATE)]
    trace = [_by_lane(len(buffer.shape) + 2) for buffer in loop.outputs]
    inputs = Chunk(whole, whole, whole, whole, whole, _by_lane(1)), state  # type: ignore[arg-type]
    outputs = Carry(state, trace), _by_lane(1)  # type: ignore[arg-type]
    mapped = jax.shard_map(
        one_device, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False
    )
    return jax.jit(mapped, donate_argnums=1)


def _by_lane(rank: int) -> PartitionSpec:
    return PartitionSpec(*[None] * (rank - 1), "lanes")


@partial(jax.jit, static_argnums=1)
def _first_lanes(fields: list[Array], lanes: int) -> list[Array]:
    return [jnp.copy(field[..., :lanes]) for field in fields]
