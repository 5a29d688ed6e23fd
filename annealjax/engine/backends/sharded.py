"""Backends whose state stays on the devices, with an equal share of the lanes on each."""

import abc
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from annealjax import devices
from annealjax.engine.backends import scan
from annealjax.engine.backends.base import Backend
from annealjax.engine.plan import Plan
from annealjax.engine.replica import Replica, Row, Simulation

# On one device: (simulation, cell_of_lane, table, slots, rows, replicas) gives the replicas, the
# trace, and whether each lane needs the chunk done again by a careful kernel.
Chunk = Callable[..., tuple[Replica, list[Any], Any]]


class Sharded(Backend):
    """Lanes never interact, so the devices exchange nothing."""

    lane_multiple = 1

    @classmethod
    @abc.abstractmethod
    def chunk(cls, plan: Plan, capacity: int, platform: str, careful: bool) -> Chunk:
        """The function that takes one device's lanes through a chunk."""

    def load(self, simulation: Simulation, replicas: Replica) -> None:
        self.mesh = Mesh(np.array(devices.local()), ("lanes",))
        unit = self.lane_multiple * self.mesh.size
        total = unit * math.ceil(self.lanes / unit)
        self.simulation = self._copied(simulation)
        self.cell_of_lane = self._shared_out(
            jnp.arange(total, dtype=np.int32) % self.plan.recipe.cells
        )
        self.state = self._shared_out(_padded(replicas, total - self.lanes))

    def advance(self, table: Row, rows: range, slots: np.ndarray) -> list[Any]:
        bounds = np.int32(rows.start), np.int32(rows.stop)
        shared = self.simulation, self.cell_of_lane, self._copied(table), slots, bounds
        for careful in (False, True):
            chunk = _compiled(type(self), self.plan, self.capacity, self.mesh, careful)
            state, trace, spoiled = jax.block_until_ready(chunk(*shared, self.state))
            if not np.asarray(spoiled).any():
                break
        self.state = state
        return [np.asarray(leaf)[..., : self.lanes] for leaf in trace]

    def replicas(self) -> Replica:
        return _trimmed(self.state, self.lanes)

    def _copied(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec()))

    def _shared_out(self, tree: Any) -> Any:
        places = jax.tree.map(lambda leaf: NamedSharding(self.mesh, _by_lane(leaf.ndim)), tree)
        return jax.device_put(tree, places)


class ShardedScan(Sharded):
    """The scan backend on accelerators, or on several CPU devices."""

    @classmethod
    def chunk(cls, plan: Plan, capacity: int, platform: str, careful: bool) -> Chunk:
        def take_chunk(*arguments: Any) -> Any:
            outputs, on_cpu = plan.loop.outputs, platform == "cpu"
            replicas, trace = scan.take_chunk(outputs, capacity, on_cpu, *arguments)
            return replicas, trace, jnp.zeros(len(replicas.best_value), bool)

        return take_chunk


class FusedGpu(Sharded):
    """The fused backend on NVIDIA GPUs: one kernel launch a chunk."""

    lane_multiple = 128
    interpret = False

    @classmethod
    def chunk(cls, plan: Plan, capacity: int, platform: str, careful: bool) -> Chunk:
        from annealjax.fused import gpu

        kernel = gpu.Kernel(plan.loop, careful, cls.interpret)

        def take_chunk(*arguments: Any) -> Any:
            simulation, cell_of_lane, table, slots, rows, replicas = arguments
            arrays = jax.tree.leaves((replicas, simulation, table))
            state, trace, spoiled = kernel(arrays, slots, rows, cell_of_lane, capacity)
            return jax.tree.unflatten(jax.tree.structure(replicas), state), trace, spoiled

        return take_chunk


@lru_cache(maxsize=128)
def _compiled(kind: type[Sharded], plan: Plan, capacity: int, mesh: Mesh, careful: bool) -> Any:
    """A backend's chunk on every device of a mesh."""
    chunk = kind.chunk(plan, capacity, mesh.devices.flat[0].platform, careful)

    def one_device(*arguments: Any) -> Any:
        replicas, trace, spoiled = chunk(*arguments)
        return replicas, trace, spoiled.any(keepdims=True)

    def everywhere(*arguments: Any) -> Any:
        whole, state = PartitionSpec(), jax.tree.map(lambda x: _by_lane(x.ndim), arguments[-1])
        trace = [_by_lane(len(buffer.shape) + 2) for buffer in plan.loop.outputs]
        inputs = whole, _by_lane(1), whole, whole, whole, state
        specs: dict[str, Any] = {"in_specs": inputs, "out_specs": (state, trace, _by_lane(1))}
        return jax.shard_map(one_device, mesh=mesh, check_vma=False, **specs)(*arguments)

    return jax.jit(everywhere)


def _by_lane(rank: int) -> PartitionSpec:
    return PartitionSpec(*[None] * (rank - 1), "lanes")


@partial(jax.jit, static_argnums=1)
def _padded(replicas: Replica, extra: int) -> Replica:
    """More lanes, to fill the last device. They are copies of the last lane, and are dropped."""
    return jax.tree.map(
        lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)], "edge"), replicas
    )


@partial(jax.jit, static_argnums=1)
def _trimmed(replicas: Replica, lanes: int) -> Replica:
    return jax.tree.map(lambda leaf: leaf[..., :lanes], replicas)
