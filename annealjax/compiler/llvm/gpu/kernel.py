"""A source as GPU kernels: unrolled, or rolled for any layout."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

from annealjax import disk_cache
from annealjax.compiler import phases
from annealjax.compiler.dump import Dump, unless_dumping
from annealjax.compiler.ir.rolled import Rolled
from annealjax.compiler.ir.unrolled import Scheduled
from annealjax.compiler.llvm.gpu import layout, ptx, unrolled
from annealjax.compiler.llvm.gpu.frame import WARP
from annealjax.compiler.llvm.gpu.layout import Card, Layout
from annealjax.compiler.llvm.gpu.teams import TeamWriter
from annealjax.compiler.llvm.gpu.unrolled import UnrolledWriter
from annealjax.compiler.lower.cost import cost_of
from annealjax.compiler.passes import schedule
from annealjax.compiler.passes.chains import find_chains
from annealjax.compiler.passes.stores import conditional_stores
from annealjax.compiler.source import Source
from annealjax.disk_cache import Entry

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
    key: str | None
    threads: int = WARP
    lanes: int = WARP
    """The lanes that a thread block takes at a time."""
    shared_bytes: int = 0
    workspace_bytes: int = 0
    """The global memory that each thread block needs."""

    @cached_property
    def ptx(self) -> bytes:
        """The compiled code."""
        key = disk_cache.derived(self.key, ptx.libdevice_digest())
        entry = disk_cache.kept(key, lambda: Entry({}, (ptx.compile_ptx(self.text),)))
        return self.dump("kernel.ptx", entry.parts[0])

    def thread_blocks(self, lanes: int) -> int:
        """How many to launch."""
        most = (
            max(1, _MOST_WORKSPACE_BYTES // self.workspace_bytes) if self.workspace_bytes else lanes
        )
        return min(math.ceil(lanes / self.lanes), most)


class GpuCompiler:
    """Makes each of a source's kernels when it is first wanted."""

    def __init__(self, source: Callable[[], Source], key: str | None = None) -> None:
        """The source is asked for only if the disk cache lacks something under the key."""
        self.source, self._key, self._dump = cache(source), unless_dumping(key), Dump("gpu")
        self._kernels: dict[Layout | None, GpuKernel] = {}

    def choose(self, lanes: int, card: Card) -> Layout | None:
        """The layout that should be fastest, or None for the unrolled kernel."""
        key = disk_cache.derived(self._key, (lanes, card))
        entry = disk_cache.kept(key, lambda: Entry({"layout": self._fastest(lanes, card)}))
        return entry.facts["layout"] and Layout(*entry.facts["layout"])

    def kernel(self, layout: Layout | None) -> GpuKernel:
        """The kernel of a layout."""
        if layout not in self._kernels:
            key = disk_cache.derived(self._key, layout)
            sizes, (text, tables) = disk_cache.kept(key, partial(self._rendered, layout))
            self._kernels[layout] = GpuKernel(text.decode(), tables, self._dump, key, **sizes)
        return self._kernels[layout]

    def _fastest(self, lanes: int, card: Card) -> Layout | None:
        cycles: dict[Layout | None, float] = {}
        cost = cost_of(self.source())
        if (
            cost.operations <= _MOST_UNROLLED
            and not cost.needs_memory
            and unrolled.registers(self._unrolled) <= _MOST_REGISTERS
        ):
            cycles[None] = layout.unrolled_cycles(len(self._unrolled.step), lanes, card)
        cycles.update(layout.rolled_cycles(self._rolled, lanes, card).items())
        return min(cycles, key=cycles.__getitem__)

    @cached_property
    def _unrolled(self) -> Scheduled:
        program = phases.unrolled(self.source(), self._dump)
        program = self._dump("stores.txt", conditional_stores(program))
        return self._dump("order.txt", program._replace(step=schedule.interleaved(program.step)))

    @cached_property
    def _rolled(self) -> Rolled:
        program = phases.rolled(self.source(), self._dump, for_teams=True)
        return self._dump("chains.txt", find_chains(program))

    def _rendered(self, layout: Layout | None) -> Entry:
        """A kernel's sizes, its text and its tables."""
        writer = TeamWriter(self._rolled, layout) if layout else UnrolledWriter(self._unrolled)
        text, sizes = self._dump("kernel.ll", writer.render()), {}
        if layout and isinstance(writer, TeamWriter):
            memory = "shared_bytes" if layout.in_shared else "workspace_bytes"
            sizes = {
                "threads": layout.threads,
                "lanes": layout.lanes,
                memory: int(writer.block_bytes),
            }
        return Entry(sizes, (text.encode(), bytes(writer.tables)))
