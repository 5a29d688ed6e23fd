"""A scalar program as one LLVM function, which takes blocks of lanes through a range of steps.

    kernel(buffers, slots, abandoned, first_block, last_block, first_step, last_step, cells, blocks)

A block is `lanes` lanes. The buffers are laid out as

    state      (blocks, elements, lanes)
    output     (slots, blocks, elements, lanes)
    constant   (elements,), or if varied (elements, cells + lanes)
    row        (steps, elements), or if varied (steps, elements, cells + lanes)

Varied buffers repeat their cells cyclically, so a block's cells are always adjacent. A step
whose slot is not negative writes its outputs there.

When the hopeful kernel meets a rare case, it puts that block's state back and flags it in
`abandoned`, for the careful kernel to redo.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from annealjax.fused.instructions import Writer, element_type
from annealjax.fused.loop import Place, Program
from annealjax.fused.scalar import BOOL, Scalar

_COUNTS = ("first_block", "last_block", "first_step", "last_step", "cells", "blocks")
# LLVM's time grows faster than the length of a basic block, and its code gets worse.
_BASIC_BLOCK = 500


def module_text(program: Program, lanes: int, architecture: str, careful: bool) -> str:
    """The LLVM IR of the kernel."""
    kernel = _Kernel(program, lanes, careful)
    kernel.write_body(architecture)
    counts = ", ".join(f"i64 %{name}" for name in _COUNTS)
    header = f"define void @kernel(ptr %buffers, ptr %slots, ptr %abandoned, {counts}) nounwind {{"
    return "\n".join([*kernel.preamble.values(), header, *kernel.lines, "ret void", "}"])


class _Kernel(Writer):
    def __init__(self, program: Program, lanes: int, careful: bool) -> None:
        super().__init__(lanes)
        self.program = program
        self.hopeful = not careful and program.rare is not None
        self.names: dict[Scalar, str] = {}
        self.pointers: dict[int, str] = {}
        self.stride = self.first_cell = ""

    def write_body(self, architecture: str) -> None:
        self.begin("entry")
        backups = self.allocate_backups()
        self.stride = self.value(f"add i64 %cells, {self.lanes}")
        with (
            self.flushing_subnormals(architecture),
            self.counting("%first_block", "%last_block") as block,
        ):
            self.first_cell = self.value(f"urem i64 {self.times(block, self.lanes)}, %cells")
            self.point_at("state", block)
            self.point_at("constant", "0")
            for number, (backup, size) in backups.items():
                self.copy(backup, self.pointers[number], size)
            self.write(self.program.setup, self.hopeful)
            self.write_steps(block, backups)

    def allocate_backups(self) -> dict[int, tuple[str, int]]:
        """Room, and its size in bytes, for each buffer that may have to be put back."""
        backups = {}
        for number in {place.buffer for place in self.program.updates if self.hopeful}:
            buffer = self.program.buffers[number]
            size = math.prod(buffer.shape) * self.lanes * buffer.dtype.itemsize
            backups[number] = self.value(f"alloca i8, i64 {size}, align 64"), size
        return backups

    def write_steps(self, block: str, backups: dict[int, tuple[str, int]]) -> None:
        done = self.label()
        with self.counting("%first_step", "%last_step") as step:
            self.point_at("row", step)
            self.write_step()
            if self.hopeful and self.program.rare:
                with self.when(
                    self.any_lane(self.read(self.program.rare)), unlikely=True, then=done
                ):
                    self.abandon(block, backups)
            if self.program.outputs:
                self.write_observation(block, step)
        self.lines.append(f"br label %{done}")
        self.begin(done)

    def write_step(self) -> None:
        stores = _stores(self.program)
        for i, scalar in enumerate(self.program.step):
            self.write([scalar], self.hopeful)
            if i % _BASIC_BLOCK == _BASIC_BLOCK - 1:
                self.end_basic_block(i)
            for place in stores.pop(i, []):
                self.store(place, self.program.updates[place])
        for place in stores[len(self.program.step)]:
            self.store(place, self.program.updates[place])

    def end_basic_block(self, number: int) -> None:
        """A branch that is never taken, though LLVM cannot tell."""
        with self.when(self.value(f"icmp eq i64 %cells, {-number}"), unlikely=True):
            self.lines.append("store volatile i8 1, ptr %abandoned")

    def abandon(self, block: str, backups: dict[int, tuple[str, int]]) -> None:
        for number, (backup, size) in backups.items():
            self.copy(self.pointers[number], backup, size)
        flag = self.value(f"getelementptr i8, ptr %abandoned, i64 {block}")
        self.lines.append(f"store i8 1, ptr {flag}")

    def copy(self, target: str, source: str, size: int) -> None:
        arguments = ("ptr", target), ("ptr", source), ("i64", str(size)), ("i1", "false")
        self.call("llvm.memcpy.p0.p0.i64", "void", *arguments)

    def write_observation(self, block: str, step: str) -> None:
        address = self.value(f"getelementptr i32, ptr %slots, i64 {step}")
        slot = self.value(f"sext i32 {self.value(f'load i32, ptr {address}')} to i64")
        with self.when(self.value(f"icmp sge i64 {slot}, 0")):
            self.point_at("output", self.value(f"add i64 {self.times(slot, '%blocks')}, {block}"))
            self.write(self.program.observation)
            for place, scalar in self.program.outputs.items():
                self.store(place, scalar)

    def write(self, scalars: list[Scalar], hopeful: bool = False) -> None:
        for scalar in scalars:
            if hopeful and scalar.operation == "unless":
                self.names[scalar] = self.read(scalar.operands[1])
            else:
                self.names[scalar] = self.operation(scalar, list(map(self.read, scalar.operands)))

    def read(self, scalar: Scalar) -> str:
        if scalar.is_constant:
            return self.constant(scalar.detail, scalar.dtype)
        # Loading an input again at each use is cheaper than holding it in a register.
        return self.load(scalar.detail) if scalar.operation == "input" else self.names[scalar]

    def point_at(self, role: str, index: str) -> None:
        """Aim the pointers of all buffers with this role at one block or step."""
        for number, buffer in enumerate(self.program.buffers):
            if buffer.role == role:
                entry = self.value(f"getelementptr ptr, ptr %buffers, i64 {number}")
                self.pointers[number] = self.value(f"load ptr, ptr {entry}")
                elements = self.times(index, math.prod(buffer.shape))
                offset = self.times(elements, self.width(number))
                if buffer.varied:
                    offset = self.value(f"add i64 {offset}, {self.first_cell}")
                self.pointers[number] = self.address(number, offset)

    def width(self, number: int) -> str | int:
        """How many values a buffer holds for each element."""
        buffer = self.program.buffers[number]
        if buffer.role in ("state", "output"):
            return self.lanes
        return self.stride if buffer.varied else 1

    def times(self, left: str | int, right: str | int) -> str:
        if isinstance(left, int) and isinstance(right, int):
            return str(left * right)
        return self.value(f"mul i64 {left}, {right}")

    def address(self, number: int, offset: str) -> str:
        element = element_type(self.program.buffers[number].dtype)
        return self.value(f"getelementptr {element}, ptr {self.pointers[number]}, i64 {offset}")

    def address_of(self, place: Place) -> str:
        return self.address(place.buffer, self.times(place.element, self.width(place.buffer)))

    def load(self, place: Place) -> str:
        dtype, address = self.program.buffers[place.buffer].dtype, self.address_of(place)
        element = element_type(dtype)
        stored = f"<{self.lanes} x {element}>"
        if self.width(place.buffer) == 1:
            one = self.value(f"load <1 x {element}>, ptr {address}, align 1")
            mask = f"<{self.lanes} x i32> zeroinitializer"
            loaded = self.value(
                f"shufflevector <1 x {element}> {one}, <1 x {element}> poison, {mask}"
            )
        else:
            loaded = self.value(f"load {stored}, ptr {address}, align 1")
        return (
            self.value(f"icmp ne {stored} {loaded}, zeroinitializer") if dtype == BOOL else loaded
        )

    def store(self, place: Place, scalar: Scalar) -> None:
        stored, value = f"<{self.lanes} x {element_type(scalar.dtype)}>", self.read(scalar)
        if scalar.dtype == BOOL:
            value = self.value(f"zext {self.vector(BOOL)} {value} to {stored}")
        self.lines.append(f"store {stored} {value}, ptr {self.address_of(place)}, align 1")

    @contextmanager
    def flushing_subnormals(self, architecture: str) -> Iterator[None]:
        """Treat subnormal numbers as zero, as XLA does: computing with them is very slow."""
        if architecture == "x86_64":
            saved, flushing = self.value("alloca i32"), self.value("alloca i32")
            self.call("llvm.x86.sse.stmxcsr", "void", ("ptr", saved))
            flags = self.value(f"or i32 {self.value(f'load i32, ptr {saved}')}, {0x8040}")
            self.lines.append(f"store i32 {flags}, ptr {flushing}")
            self.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", flushing))
            yield
            self.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", saved))
        else:
            saved = self.call("llvm.aarch64.get.fpcr", "i64")
            flags = self.value(f"or i64 {saved}, {1 << 24}")
            self.call("llvm.aarch64.set.fpcr", "void", ("i64", flags))
            yield
            self.call("llvm.aarch64.set.fpcr", "void", ("i64", saved))


def _stores(program: Program) -> dict[int, list[Place]]:
    """State lives in memory. Each element is stored once it is computed and its old value spent."""
    position = {scalar: i for i, scalar in enumerate(program.step)}
    last_read = {
        operand.detail: i
        for i, scalar in enumerate(program.step)
        for operand in scalar.operands
        if operand.operation == "input"
    }
    stores = defaultdict(list)
    for place, scalar in program.updates.items():
        stores[max(position.get(scalar, len(position)), last_read.get(place, 0))].append(place)
    return stores
