"""A sweep as blocks: some replicas of some cells of one batch, small enough to run at once."""

import math
from typing import NamedTuple

import numpy as np

from annealjax import devices, limits
from annealjax.loops import cores

# On a CPU a small block is as fast as a large one, and leaves the memory to the results.
_CPU_BLOCK_BYTES = 2**27
# About ten seconds of one core. More blocks than this would not share out any better.
_BLOCK_OPERATIONS = 1e12
_LANES_FOR_A_GPU = 2**18


class Block(NamedTuple):
    """One block. The last along either range may be short."""

    batch: int
    cells: range
    replicas: range


class Partition(NamedTuple):
    """How many there are of each thing, and how many go into a block."""

    batches: int
    cells: int
    replicas: int
    block_cells: int
    block_replicas: int

    @classmethod
    def of(cls, batches: int, cells: int, replicas: int, lanes: int, group: int = 1) -> "Partition":
        """Equal blocks of at most `lanes` lanes, or else of one group.

        A cell's replicas share work, so they stay together.
        """
        block_replicas = group * _evened(replicas // group, max(1, lanes // group))
        block_cells = _evened(cells, max(1, lanes // block_replicas))
        return cls(batches, cells, replicas, block_cells, block_replicas)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The blocks along batches, cells and replicas."""
        return (
            self.batches,
            -(-self.cells // self.block_cells),
            -(-self.replicas // self.block_replicas),
        )

    @property
    def blocks(self) -> int:
        """How many blocks there are."""
        return math.prod(self.shape)

    @property
    def lanes(self) -> int:
        """The lanes that run in each block."""
        return self.block_cells * self.block_replicas

    def block(self, number: int) -> Block:
        """A block by its number."""
        batch, row, column = map(int, np.unravel_index(number, self.shape))
        cells = range(self.cells)[row * self.block_cells :][: self.block_cells]
        replicas = range(self.replicas)[column * self.block_replicas :][: self.block_replicas]
        return Block(batch, cells, replicas)

    def blocks_of(self, batch: int) -> range:
        """The numbers of a batch's blocks."""
        count = self.blocks // self.batches
        return range(batch * count, (batch + 1) * count)

    def padded(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """A block's cells and replicas, with the last repeated so that all blocks compile alike."""
        cells, replicas = block.cells, block.replicas
        return (
            np.minimum(cells.start + np.arange(self.block_cells), cells.stop - 1),
            np.minimum(replicas.start + np.arange(self.block_replicas), replicas.stop - 1),
        )

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """As many cells and replicas as a block has, from all over a batch."""
        return (
            np.linspace(0, self.cells - 1, self.block_cells).round().astype(int),
            np.linspace(0, self.replicas - 1, self.block_replicas).round().astype(int),
        )


def _evened(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))


def fitting_lanes(lane_bytes: float, lane_operations: float) -> int:
    """The lanes of a block: enough to fill the device, and few enough for its memory."""
    memory = limits.device_memory()
    if devices.platform() == "cpu":
        filling = 256 * cores.count()
        room = min(memory / 8, max(_CPU_BLOCK_BYTES, filling * lane_bytes))
    else:
        filling, room = (
            _LANES_FOR_A_GPU * len(devices.local()),
            min(memory, limits.host_memory()) / 2,
        )
    return max(1, int(min(room / lane_bytes, max(filling, _BLOCK_OPERATIONS / lane_operations))))
