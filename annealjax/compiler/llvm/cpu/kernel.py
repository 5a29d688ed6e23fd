"""A source as machine code for this processor, and calls of that code."""

import ctypes
import enum
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from annealjax import background, disk_cache
from annealjax.compiler import phases
from annealjax.compiler.dump import Dump, unless_dumping
from annealjax.compiler.ir.buffers import Buffer
from annealjax.compiler.ir.rolled import Repeat, Rolled, flattened
from annealjax.compiler.llvm.cpu import frame
from annealjax.compiler.llvm.cpu.processor import Loaded, Processor, compile_object
from annealjax.compiler.llvm.cpu.rolled import RolledWriter
from annealjax.compiler.llvm.cpu.unrolled import UnrolledWriter
from annealjax.compiler.passes.pipeline import Pipeline, pipeline
from annealjax.compiler.source import Source

_LARGE_PRODUCT = 50_000
_SIGNATURE = ctypes.CFUNCTYPE(
    None, *[ctypes.c_void_p] * len(frame.POINTERS), *[ctypes.c_int64] * len(frame.COUNTS)
)


class Code(NamedTuple):
    """One compiled function. It holds no address, so any process can load it."""

    machine_code: bytes
    tables: bytes
    workspace_bytes: int


class Form(enum.Enum):
    """How a kernel lays out its work."""

    UNROLLED = enum.auto()
    ROLLED = enum.auto()
    SCALAR = enum.auto()
    """Rolled, for one lane at a time."""


class CpuCompiler:
    """Renders a source for tiles of `width` lanes."""

    def __init__(self, source: Source, form: Form, processor: Processor) -> None:
        self.processor, self._dump, vector_bytes = processor, Dump("cpu"), processor.vector_bytes
        self.program: Rolled | Pipeline
        if form != Form.UNROLLED:
            self.program = phases.rolled(source, self._dump)
        else:
            self.program = pipeline(phases.unrolled(source, self._dump), vector_bytes)
            self._dump("pipeline.txt", self.program.scheduled)
        width = vector_bytes // source.widest_state * _vectors(self.program, vector_bytes)
        self.width = 1 if form == Form.SCALAR else width

    def rendered(self, exact: bool) -> Callable[[], Code]:
        """The rest of the work on the fast or the exact code, which hardly needs the GIL."""
        writer = (
            UnrolledWriter(self.program, self.width, exact)
            if isinstance(self.program, Pipeline)
            else RolledWriter(self.program, self.width)
        )
        name = "exact" if exact else "kernel"
        text = self._dump(f"{name}.ll", writer.render(self.processor))

        def compiled() -> Code:
            machine_code = self._dump(f"{name}.o", compile_object(text, self.processor))
            return Code(machine_code, bytes(writer.tables), writer.workspace_bytes)

        return compiled


class _Function(NamedTuple):
    call: Callable[..., None]
    code: Code
    memory: Loaded


class CpuKernel:
    """Takes tiles of `width` lanes through steps. Calls release the GIL."""

    def __init__(
        self,
        buffers: tuple[Buffer, ...],
        source: Callable[[], Source],
        form: Form,
        processor: Processor,
        key: str | None = None,
    ) -> None:
        """The source is asked for only if the disk cache has nothing under the key."""
        self.buffers, self._processor, self._key = (
            buffers,
            processor,
            disk_cache.derived(unless_dumping(key), ("CPU", form)),
        )
        self._compiler = cache(lambda: CpuCompiler(source(), form, processor))
        self._functions: dict[bool, _Function] = {}
        self._lock = threading.Lock()
        self.width, self._fast = self._code(exact=False)

    def function(self, exact: bool) -> _Function:
        """The fast code, or that for rare cases. Most runs meet none, so it compiles on demand."""
        with self._lock:
            if exact not in self._functions:
                code = (self._code(exact)[1] if exact else self._fast).result()
                memory = Loaded(code.machine_code, self._processor)
                self._functions[exact] = _Function(
                    _SIGNATURE(memory.address("kernel")), code, memory
                )
            return self._functions[exact]

    def _code(self, exact: bool) -> tuple[int, Future[Code]]:
        key = disk_cache.derived(self._key, exact)
        if entry := disk_cache.read(key):
            (machine_code, tables), facts = entry.parts, entry.facts
            return facts["width"], background.finished(Code(machine_code, tables, facts["room"]))
        compiled, width = self._compiler().rendered(exact), self._compiler().width

        def kept() -> Code:
            code = compiled()
            facts = {"width": width, "room": code.workspace_bytes}
            disk_cache.write(key, disk_cache.Entry(facts, (code.machine_code, code.tables)))
            return code

        return width, background.started(kept)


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


class Call(NamedTuple):
    """A kernel with all its arguments but the rows."""

    function: Any
    arguments: tuple

    def __call__(self, rows: range) -> None:
        self.function(*self.arguments, rows.start, rows.stop)


class Binding:
    """A kernel with arrays for its buffers, laid out as `frame` describes."""

    def __init__(self, kernel: CpuKernel, tiles: int, cells: int) -> None:
        self.kernel, self.tiles, self.cells = kernel, tiles, cells
        self._arrays: dict[int, np.ndarray] = {}
        self._addresses = (ctypes.c_void_p * len(kernel.buffers))()
        self._needs_exact = bytearray(tiles)
        self._flags = (ctypes.c_char * tiles).from_buffer(self._needs_exact)

    def bind(self, buffer: int, values: ArrayLike) -> None:
        """Give a buffer its array. State and outputs must be contiguous, and change in place."""
        array = self._arrays[buffer] = np.asarray(values, self.kernel.buffers[buffer].dtype, "C")
        self._addresses[buffer] = array.ctypes.data

    def run(self, rows: range, slots: bytes, tiles: range) -> None:
        """Take some tiles through the steps in these rows. `slots` has an int32 for each row."""
        self.call(slots, tiles)(rows)
        self.redo_rare_cases(rows, slots, tiles)

    def redo_rare_cases(self, rows: range, slots: bytes, tiles: range) -> None:
        """Take the tiles that the fast code has left through the same rows."""
        if self._needs_exact.find(1, tiles.start, tiles.stop) >= 0:
            for tile in filter(self._needs_exact.__getitem__, tiles):
                self.call(slots, range(tile, tile + 1), exact=True)(rows)
                self._needs_exact[tile] = 0

    def call(self, slots: bytes, tiles: range, exact: bool = False) -> Call:
        """A call of the kernel on some tiles."""
        function = self.kernel.function(exact)
        room = np.empty(function.code.workspace_bytes + frame.CACHE_LINE, np.uint8)
        workspace = room[-room.ctypes.data % frame.CACHE_LINE :].ctypes.data_as(ctypes.c_void_p)
        pointers = self._addresses, function.code.tables, slots, self._flags, workspace
        return Call(function.call, (*pointers, tiles.start, tiles.stop, self.cells, self.tiles))
