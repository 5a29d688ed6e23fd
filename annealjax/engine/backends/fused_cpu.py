"""The fused backend on a CPU: one kernel call takes a range of blocks through a whole chunk."""

from functools import partial
from typing import Any

import jax
import numpy as np

from annealjax.engine.backends.base import Backend
from annealjax.engine.replica import Replica, Row, Simulation
from annealjax.fused import cpu
from annealjax.loops import cells, cores


class FusedCpu(Backend):
    """Keeps the state in the kernel's blocks, and updates it in place."""

    def load(self, simulation: Simulation, replicas: Replica) -> None:
        self.kernel = cpu.compiled(self.plan.loop)
        leaves, self.structure = jax.tree.flatten(replicas)
        self.state = [self.kernel.blocked(np.asarray(leaf)) for leaf in leaves]
        self.constants = self._arrays(simulation)

    def advance(self, table: Row, rows: range, slots: np.ndarray) -> list[Any]:
        kernel, blocks = self.kernel, len(self.state[0])
        traced = self.plan.loop.outputs
        outputs = [kernel.empty_output(buffer, slots.max() + 1, blocks) for buffer in traced]
        arrays = [*self.state, *self.constants, *self._arrays(table), *outputs]
        tasks = cores.tasks(blocks, len(rows) * kernel.size, per_core=4)
        cores.share(partial(kernel.bind(arrays, slots, self.plan.recipe.cells), rows), tasks)
        return self._unblocked(outputs, traced)

    def replicas(self) -> Replica:
        return jax.tree.unflatten(self.structure, self._unblocked(self.state, self.kernel.buffers))

    def _arrays(self, tree: Any) -> list[np.ndarray]:
        return [
            self.kernel.cyclic(np.asarray(node.values)) if cells.is_per_cell(node) else node
            for node in jax.tree.leaves(tree, is_leaf=cells.is_per_cell)
        ]

    def _unblocked(self, arrays: list[np.ndarray], buffers: Any) -> list[np.ndarray]:
        return [
            self.kernel.unblocked(array, buffer.shape, self.lanes)
            for array, buffer in zip(arrays, buffers, strict=False)
        ]
