"""A source as GPU kernels: unrolled, or rolled for any layout."""

import math
from dataclasses import dataclass
from functools import cached_property

from annealjax.compiler import phases
from annealjax.compiler.dump import Dump
from annealjax.compiler.ir.rolled import Rolled
from annealjax.compiler.ir.unrolled import Scheduled
from annealjax.compiler.llvm.gpu import layout, ptx, unrolled
from annealjax.compiler.llvm.gpu.frame import WARP
from annealjax.compiler.llvm.gpu.layout import Card, Layout
from annealjax.compiler.llvm.gpu.teams import TeamWriter
from annealjax.compiler.lower.cost import cost_of
from annealjax.compiler.passes import schedule
from annealjax.compiler.passes.chains import find_chains
from annealjax.compiler.passes.stores import conditional_stores
from annealjax.compiler.source import Source

# A thread has 255 registers, and addresses and counters need some.
_MOST_REGISTERS = 230
# A longer step would overflow the cache of instructions, and take seconds to assemble.
_MOST_UNROLLED = 5000
_MOST_WORKSPACE_BYTES = 2**29


@dataclass(frozen=True, eq=False)
class GpuKernel:
    """One kernel, and what launching it takes."""

    text: str
    tables: bytes
    dump: Dump
    threads: int = WARP
    lanes: int = WARP
    """The lanes that a thread block takes at a time."""
    shared_bytes: int = 0
    workspace_bytes: int = 0
    """The global memory that each thread block needs."""

    @cached_property
    def ptx(self) -> bytes:
        """The compiled code."""
        return self.dump("kernel.ptx", ptx.compile_ptx(self.text))

    def thread_blocks(self, lanes: int) -> int:
        """How many to launch."""
        most = (
            max(1, _MOST_WORKSPACE_BYTES // self.workspace_bytes) if self.workspace_bytes else lanes
        )
        return min(math.ceil(lanes / self.lanes), most)


class GpuCompiler:
    """Makes each of a source's kernels when it is first wanted."""

    def __init__(self, source: Source) -> None:
        self.source, self._dump = source, Dump("gpu")
        self._kernels: dict[Layout | None, GpuKernel] = {}

    def choose(self, lanes: int, card: Card) -> Layout | None:
        """The layout that should be fastest, or None for the unrolled kernel."""
        cycles: dict[Layout | None, float] = {}
        cost = cost_of(self.source)
        if (
            cost.operations <= _MOST_UNROLLED
            and not cost.needs_memory
            and unrolled.registers(self._unrolled) <= _MOST_REGISTERS
        ):
            cycles[None] = layout.unrolled_cycles(len(self._unrolled.step), lanes, card)
        cycles.update(layout.rolled_cycles(self._rolled, lanes, card).items())
        return min(cycles, key=cycles.__getitem__)

    def kernel(self, layout: Layout | None) -> GpuKernel:
        """The kernel of a layout."""
        if layout not in self._kernels:
            self._kernels[layout] = self._team_kernel(layout) if layout else self._unrolled_kernel()
        return self._kernels[layout]

    @cached_property
    def _unrolled(self) -> Scheduled:
        program = phases.unrolled(self.source, self._dump)
        program = self._dump("stores.txt", conditional_stores(program))
        return self._dump("order.txt", program._replace(step=schedule.interleaved(program.step)))

    @cached_property
    def _rolled(self) -> Rolled:
        program = phases.rolled(self.source, self._dump, for_teams=True)
        return self._dump("chains.txt", find_chains(program))

    def _unrolled_kernel(self) -> GpuKernel:
        writer = unrolled.UnrolledWriter(self._unrolled)
        return GpuKernel(self._dump("kernel.ll", writer.render()), bytes(writer.tables), self._dump)

    def _team_kernel(self, layout: Layout) -> GpuKernel:
        writer = TeamWriter(self._rolled, layout)
        text, size = self._dump("kernel.ll", writer.render()), writer.block_bytes
        shared, workspace = (size, 0) if layout.in_shared else (0, size)
        return GpuKernel(
            text, bytes(writer.tables), self._dump, layout.threads, layout.lanes, shared, workspace
        )
