"""What every CPU kernel shares: one LLVM function that takes tiles of lanes through steps.

A tile is `width` lanes. The function takes the `POINTERS` and then the `COUNTS`. `buffers` points
to the address of each buffer, and they are laid out as

    state      (tiles, elements, width)
    output     (slots, tiles, elements, width)
    constant   (elements,), or if varied (elements, cells + width)
    row        (steps, elements), or if varied (steps, elements, cells + width)

Varied buffers repeat their cells cyclically, so a tile's cells are always adjacent. A step
whose entry in `slots` is not negative writes its outputs there.
"""

import abc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from annealjax.compiler.ir.buffers import Buffer, Role
from annealjax.compiler.ir.scalar import BOOL, Op, Scalar
from annealjax.compiler.llvm.builder import Index
from annealjax.compiler.llvm.cpu.processor import Processor
from annealjax.compiler.llvm.writer import Writer, c_name, element_type

CACHE_LINE = 64
_MOST_PERMUTED = 32  # registers
POINTERS = ("buffers", "tables", "slots", "needs_exact", "workspace")
COUNTS = ("first_tile", "last_tile", "cells", "tiles", "first_step", "last_step")


class Frame(Writer):
    """The loop over tiles, and the addresses of elements."""

    def __init__(self, buffers: Sequence[Buffer], width: int) -> None:
        super().__init__(buffers, width)
        self.pointers: dict[int, str] = {}
        self.workspace_bytes = 0
        """What the caller must provide at `workspace`, starting on a cache line."""
        self._store, self._vector_bytes = "store", 0
        self._cycle: Index = 0
        self._first_cell: Index = 0

    @abc.abstractmethod
    def place_buffers(self) -> None:
        """Find room for the kernel's own buffers, for the length of a call."""

    @abc.abstractmethod
    def write_steps(self, tile: str) -> None:
        """Take one tile through the steps."""

    def render(self, processor: Processor) -> str:
        """The LLVM IR of the kernel."""
        self._vector_bytes = processor.vector_bytes
        if processor.vector_bytes == 32:
            # LLVM would make masked stores of selections, and AMD's AVX2 takes long over those.
            self._store = "store volatile"
        self.begin("entry")
        self._cycle = self.plus("%cells", self.width)
        self.place_buffers()
        with (
            self._flushing_subnormals(processor.architecture),
            self.loop("%first_tile", "%last_tile") as (tile, _),
        ):
            self._first_cell = self.indices("urem", self.times(tile, self.width), "%cells")
            self.point_at(Role.STATE, tile)
            self.point_at(Role.CONSTANT, 0)
            self.write_steps(tile)
        parameters = [*(f"ptr %{name}" for name in POINTERS), *(f"i64 %{name}" for name in COUNTS)]
        # Spilled vectors would otherwise straddle cache lines.
        attributes = f"nounwind alignstack({CACHE_LINE})"
        return self.module(f"define void @kernel({', '.join(parameters)}) {attributes}")

    @contextmanager
    def recording(self, tile: str, step: str) -> Iterator[None]:
        """Code that runs if the step has a slot, with the outputs aimed at it."""
        slot = self.read_index("%slots", step)
        with self.when(self.indices("icmp sge", slot, 0)):
            self.point_at(Role.OUTPUT, self.plus(self.times(slot, "%tiles"), tile))
            yield

    def point_at(self, role: Role, index: Index) -> None:
        """Aim the pointers of all buffers with this role at one tile or step."""
        for number, buffer in enumerate(self.buffers):
            if buffer.role == role:
                start = self.value(f"load ptr, ptr {self.offset('%buffers', 'ptr', number)}")
                offset = self.times(self.times(index, buffer.size), self._stride(buffer))
                offset = self.plus(offset, self._first_cell if buffer.varied else 0)
                self.pointers[number] = self.offset(start, element_type(buffer.dtype), offset)

    def load(self, buffer: int, element: Index) -> str:
        dtype, address = self.buffers[buffer].dtype, self._address(buffer, element)
        if self._stride(self.buffers[buffer]) == 1 < self.width:
            single, mask = f"<1 x {element_type(dtype)}>", f"<{self.width} x i32> zeroinitializer"
            one = self.value(f"load {single}, ptr {address}, align 1")
            loaded = self.value(f"shufflevector {single} {one}, {single} poison, {mask}")
        else:
            loaded = self.value(f"load {self.stored_kind(dtype)}, ptr {address}, align 1")
        return self.from_stored(loaded, dtype)

    def store(self, buffer: int, element: Index, value: str) -> None:
        dtype = self.buffers[buffer].dtype
        stored = f"{self.stored_kind(dtype)} {self.to_stored(value, dtype)}"
        self.lines.append(f"{self._store} {stored}, ptr {self._address(buffer, element)}, align 1")

    def element_at(self, look_up: Scalar, place: str) -> Index:
        if self.width > 1:
            place = self.value(f"extractelement <{self.width} x i32> {place}, i32 0")
        return super().element_at(look_up, self.value(f"sext i32 {place} to i64"))

    def load_at(self, look_up: Scalar, place: str) -> str:
        if look_up.op == Op.LOOK_UP_ALIKE or self.width == 1:
            return super().load_at(look_up, place)
        if self._fits_registers(look_up):
            return self._permuted(look_up, place)
        kind, (name, operands) = self.stored_kind(look_up.dtype), self._each_lane(look_up, place)
        loaded = self.call(f"llvm.masked.gather.{name}", kind, [*operands, (kind, "poison")])
        return self.from_stored(loaded, look_up.dtype)

    def _fits_registers(self, look_up: Scalar) -> bool:
        """Whether all lanes share a table so short that permuting it beats a gather."""
        is_shared = self._stride(self.buffers[look_up.view.buffer]) == 1
        fills_one = self.width * look_up.dtype.itemsize == self._vector_bytes == 64
        is_short = look_up.view.elements.size <= _MOST_PERMUTED * self.width
        return is_shared and fills_one and is_short and look_up.dtype.kind == "f"

    def _permuted(self, look_up: Scalar, place: str) -> str:
        """AVX-512 picks each lane's element from two registers at once."""
        view, dtype, width = look_up.view, look_up.dtype, self.width
        kind, integer, found = self.kind(dtype), np.dtype(f"i{dtype.itemsize}"), ""
        if integer != np.int32:
            place = self.value(f"sext <{width} x i32> {place} to {self.kind(integer)}")
        name = f"llvm.x86.avx512.vpermi2var.p{'s' if dtype == np.float32 else 'd'}.512"
        for first in range(0, view.elements.size, 2 * width):
            low, high = (self._stretch(look_up, start) for start in (first, first + width))
            own = self.call(name, kind, [(kind, low), (self.kind(integer), place), (kind, high)])
            is_here = self.arithmetic(Op.GE, integer, [place, self.constant(first, integer)])
            found = self.arithmetic(Op.SELECT, dtype, [is_here, own, found]) if found else own
        return found

    def _stretch(self, look_up: Scalar, start: int) -> str:
        """A vector of a shared table's elements. Nothing past its end is read."""
        view, dtype, kind = look_up.view, look_up.dtype, self.kind(look_up.dtype)
        is_inside = ", ".join(
            f"i1 {int(start + i < view.elements.size)}" for i in range(self.width)
        )
        address = self._address(view.buffer, int(view.elements.flat[0]) + start)
        mask = self.kind(BOOL), f"<{is_inside}>"
        name = f"llvm.masked.load.v{self.width}f{8 * dtype.itemsize}.p0"
        return self.call(name, kind, [("ptr", address), ("i32", 1), mask, (kind, "poison")])

    def store_at(self, look_up: Scalar, place: str, value: str) -> None:
        if look_up.op == Op.LOOK_UP_ALIKE or self.width == 1:
            super().store_at(look_up, place, value)
            return
        stored = self.stored_kind(look_up.dtype), self.to_stored(value, look_up.dtype)
        name, operands = self._each_lane(look_up, place)
        self.call(f"llvm.masked.scatter.{name}", "void", [stored, *operands])

    def _each_lane(self, look_up: Scalar, place: str) -> tuple[str, list[tuple[str, Index]]]:
        """The suffix and the operands of LLVM's gather or scatter at each lane's own place."""
        view, dtype, wide = look_up.view, look_up.dtype, f"<{self.width} x i32>"
        stride = self._stride(self.buffers[view.buffer])
        if stride != 1:
            narrow = self.value(f"trunc i64 {stride} to i32")
            one = self.value(f"insertelement {wide} poison, i32 {narrow}, i32 0")
            strides = self.value(
                f"shufflevector {wide} {one}, {wide} poison, {wide} zeroinitializer"
            )
            lanes = ", ".join(f"i32 {lane}" for lane in range(self.width))
            place = self.value(
                f"add {wide} {self.value(f'mul {wide} {place}, {strides}')}, <{lanes}>"
            )
        start = self._address(view.buffer, int(view.elements.flat[0]))
        addresses = self.value(f"getelementptr {element_type(dtype)}, ptr {start}, {wide} {place}")
        name = (
            f"v{self.width}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}.v{self.width}p0"
        )
        every = self.kind(BOOL), self.constant(1, BOOL)
        return name, [(f"<{self.width} x ptr>", addresses), ("i32", 1), every]

    def library(self, function: str, dtype: np.dtype, operands: Sequence[str]) -> str:
        symbol, kind = c_name(function, dtype), self.kind(dtype)
        if self.width == 1:
            return self.call(symbol, kind, [(kind, x) for x in operands])
        if symbol not in self.declarations:
            self.declarations[symbol] = self._lane_by_lane(symbol, dtype, len(operands))
        return self.value(
            f"call {kind} @each_{symbol}({', '.join(f'{kind} {x}' for x in operands)})"
        )

    def _stride(self, buffer: Buffer) -> Index:
        """How many values a buffer holds for each element."""
        return self.width if buffer.is_per_lane else self._cycle if buffer.varied else 1

    def _address(self, number: int, element: Index) -> str:
        buffer = self.buffers[number]
        offset = self.times(element, self._stride(buffer))
        return self.offset(self.pointers[number], element_type(buffer.dtype), offset)

    def _lane_by_lane(self, symbol: str, dtype: np.dtype, arity: int) -> str:
        """A function that calls the C library on each lane of its vectors."""
        vector, element, numbers = self.kind(dtype), element_type(dtype), range(arity)
        parameters = ", ".join(f"{vector} %x{i}" for i in numbers)
        extracts = "\n".join(f"%a{i} = extractelement {vector} %x{i}, i32 %lane" for i in numbers)
        return f"""
            declare {element} @{symbol}({", ".join([element] * arity)})
            define internal {vector} @each_{symbol}({parameters}) noinline nounwind {{
            entry:
              br label %loop
            loop:
              %lane = phi i32 [0, %entry], [%next, %loop]
              %partial = phi {vector} [zeroinitializer, %entry], [%result, %loop]
              {extracts}
              %y = call {element} @{symbol}({", ".join(f"{element} %a{i}" for i in numbers)})
              %result = insertelement {vector} %partial, {element} %y, i32 %lane
              %next = add i32 %lane, 1
              %more = icmp ult i32 %next, {self.width}
              br i1 %more, label %loop, label %done
            done:
              ret {vector} %result
            }}"""

    @contextmanager
    def _flushing_subnormals(self, architecture: str) -> Iterator[None]:
        """Treat subnormal numbers as zero, as XLA does: computing with them is very slow."""
        if architecture == "x86_64":
            saved, flushing = self.value("alloca i32"), self.value("alloca i32")
            self.call("llvm.x86.sse.stmxcsr", "void", [("ptr", saved)])
            flags = self.value(f"or i32 {self.value(f'load i32, ptr {saved}')}, {0x8040}")
            self.lines.append(f"store i32 {flags}, ptr {flushing}")
            self.call("llvm.x86.sse.ldmxcsr", "void", [("ptr", flushing)])
            yield
            self.call("llvm.x86.sse.ldmxcsr", "void", [("ptr", saved)])
        else:
            saved = self.call("llvm.aarch64.get.fpcr", "i64")
            flags = self.value(f"or i64 {saved}, {1 << 24}")
            self.call("llvm.aarch64.set.fpcr", "void", [("i64", flags)])
            yield
            self.call("llvm.aarch64.set.fpcr", "void", [("i64", saved)])
