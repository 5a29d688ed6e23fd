"""A source as machine code for this processor, and calls of that code."""

import ctypes
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from annealjax.compiler import phases
from annealjax.compiler.dump import Dump
from annealjax.compiler.ir.rolled import Repeat, Rolled, flattened
from annealjax.compiler.llvm.cpu import frame
from annealjax.compiler.llvm.cpu.processor import Loaded, Processor, compile_object, host
from annealjax.compiler.llvm.cpu.rolled import RolledWriter
from annealjax.compiler.llvm.cpu.unrolled import UnrolledWriter
from annealjax.compiler.passes.pipeline import Pipeline, pipeline
from annealjax.compiler.source import Source

_LARGE_PRODUCT = 50_000
_SIGNATURE = ctypes.CFUNCTYPE(
    None, *[ctypes.c_void_p] * len(frame.POINTERS), *[ctypes.c_int64] * len(frame.COUNTS)
)


class _Function(NamedTuple):
    call: Callable[..., None]
    tables: bytes
    workspace_bytes: int
    code: Loaded


class CpuKernel:
    """Takes tiles of `width` lanes through steps. Calls release the GIL."""

    def __init__(self, source: Source, rolled: bool, processor: Processor | None = None) -> None:
        self.buffers, self.processor = source.buffers, processor or host()
        self._dump, vector_bytes = Dump("cpu"), self.processor.vector_bytes
        self.program: Rolled | Pipeline
        if rolled:
            self.program = phases.rolled(source, self._dump)
        else:
            self.program = pipeline(phases.unrolled(source, self._dump), vector_bytes)
            self._dump("pipeline.txt", self.program.scheduled)
        self.width = vector_bytes // source.widest_state * _vectors(self.program, vector_bytes)
        self.fast = self._compiled(exact=False)
        self._exact: _Function | None = None
        self._lock = threading.Lock()

    @property
    def exact(self) -> _Function:
        """The code that handles rare cases. Most runs meet none, so it compiles on demand."""
        with self._lock:
            self._exact = self._exact or self._compiled(exact=True)
            return self._exact

    def _compiled(self, exact: bool) -> _Function:
        writer = (
            UnrolledWriter(self.program, self.width, exact)
            if isinstance(self.program, Pipeline)
            else RolledWriter(self.program, self.width)
        )
        name = "exact" if exact else "kernel"
        text = self._dump(f"{name}.ll", writer.render(self.processor))
        code = Loaded(self._dump(f"{name}.o", compile_object(text, self.processor)), self.processor)
        call = _SIGNATURE(code.address("kernel"))
        return _Function(call, bytes(writer.tables), writer.workspace_bytes, code)


def _vectors(program: Pipeline | Rolled, vector_bytes: int) -> int:
    """How many vectors of lanes make a tile."""
    if isinstance(program, Pipeline):
        return program.vectors
    # With two, a large product reads its matrix half as often. Only AVX-512 has the registers.
    work = {x: x.order.size * len(x.operations) for x in flattened(program.step)}
    products = sum(size for stage, size in work.items() if stage.tile and size > _LARGE_PRODUCT)
    if vector_bytes == 64 and products > sum(work.values()) / 2:
        return 2
    # A scan over small arrays is one long chain of waits, which several vectors can share.
    loops = [item.body for item in program.step if isinstance(item, Repeat)]
    sizes = [stage.order.size for body in loops for stage in flattened(body)]
    return 4 if sizes and max(sizes) <= 16 else 1


class Binding:
    """A kernel with arrays for its buffers, laid out as `frame` describes."""

    def __init__(self, kernel: CpuKernel, tiles: int, cells: int) -> None:
        self.kernel, self.tiles, self.cells = kernel, tiles, cells
        self._arrays: dict[int, np.ndarray] = {}
        self._addresses = (ctypes.c_void_p * len(kernel.buffers))()
        self._needs_exact = ctypes.create_string_buffer(tiles)

    def bind(self, buffer: int, values: ArrayLike) -> None:
        """Give a buffer its array. State and outputs must be contiguous, and change in place."""
        array = self._arrays[buffer] = np.asarray(values, self.kernel.buffers[buffer].dtype, "C")
        self._addresses[buffer] = array.ctypes.data

    def run(self, rows: range, slots: bytes, tiles: range) -> None:
        """Take some tiles through the steps in these rows. `slots` has an int32 for each row."""
        self._call(self.kernel.fast, rows, slots, tiles)
        flags = self._needs_exact.raw
        if flags.find(1, tiles.start, tiles.stop) >= 0:
            for tile in filter(flags.__getitem__, tiles):
                self._call(self.kernel.exact, rows, slots, range(tile, tile + 1))
                self._needs_exact[tile] = b"\0"

    def _call(self, function: _Function, rows: range, slots: bytes, tiles: range) -> None:
        workspace = np.empty(function.workspace_bytes + frame.CACHE_LINE, np.uint8)
        aligned = -(-workspace.ctypes.data // frame.CACHE_LINE) * frame.CACHE_LINE
        pointers = self._addresses, function.tables, slots, self._needs_exact, aligned
        counts = tiles.start, tiles.stop, rows.start, rows.stop, self.cells, self.tiles
        function.call(*pointers, *counts)
