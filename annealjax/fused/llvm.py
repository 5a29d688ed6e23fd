"""What every CPU kernel shares: one LLVM function that takes blocks of lanes through steps.

    kernel(buffers, slots, abandoned, first_block, last_block, first_step, last_step, cells, blocks)

A block is `lanes` lanes. The buffers are laid out as

    state      (blocks, elements, lanes)
    output     (slots, blocks, elements, lanes)
    constant   (elements,), or if varied (elements, cells + lanes)
    row        (steps, elements), or if varied (steps, elements, cells + lanes)

Varied buffers repeat their cells cyclically, so a block's cells are always adjacent. A step
whose slot is not negative writes its outputs there.
"""

import abc
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from annealjax.fused.buffers import Buffer, Place
from annealjax.fused.instructions import Writer, element_type
from annealjax.fused.scalar import BOOL

_COUNTS = ("first_block", "last_block", "first_step", "last_step", "cells", "blocks")


class Frame(Writer, abc.ABC):
    """The loop over blocks, and the addresses of elements."""

    def __init__(self, buffers: list[Buffer], lanes: int) -> None:
        super().__init__(lanes)
        self.buffers = buffers
        self.pointers: dict[int, str] = {}
        self.stride = self.first_cell = ""
        self.tables: list[np.ndarray] = []
        """Arrays whose addresses are in the code, so that they must live as long as it does."""

    @abc.abstractmethod
    def workspace(self) -> AbstractContextManager[None]:
        """Memory of the kernel's own, for the length of a call."""

    @abc.abstractmethod
    def write_steps(self, block: str) -> None:
        """Take one block through the steps."""

    def module_text(self, architecture: str) -> str:
        """The LLVM IR of the kernel."""
        self.begin("entry")
        self.stride = self.value(f"add i64 %cells, {self.lanes}")
        with (
            self.workspace(),
            self.flushing_subnormals(architecture),
            self.counting("%first_block", "%last_block") as block,
        ):
            self.first_cell = self.value(f"urem i64 {self.times(block, self.lanes)}, %cells")
            self.point_at("state", block)
            self.point_at("constant", "0")
            self.write_steps(block)
        counts = ", ".join(f"i64 %{name}" for name in _COUNTS)
        header = f"define void @kernel(ptr %buffers, ptr %slots, ptr %abandoned, {counts}) nounwind"
        return "\n".join([*self.preamble.values(), header, "{", *self.lines, "ret void", "}"])

    @contextmanager
    def recording(self, block: str, step: str) -> Iterator[None]:
        """Code that runs if the step has a slot, with the outputs aimed at it."""
        address = self.value(f"getelementptr i32, ptr %slots, i64 {step}")
        slot = self.value(f"sext i32 {self.value(f'load i32, ptr {address}')} to i64")
        with self.when(self.value(f"icmp sge i64 {slot}, 0")):
            self.point_at("output", self.value(f"add i64 {self.times(slot, '%blocks')}, {block}"))
            yield

    def bytes_in(self, buffer: Buffer) -> int:
        """The size of one block of a buffer."""
        return math.prod(buffer.shape) * self.lanes * buffer.dtype.itemsize

    def point_at(self, role: str, index: str) -> None:
        """Aim the pointers of all buffers with this role at one block or step."""
        for number, buffer in enumerate(self.buffers):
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
        buffer = self.buffers[number]
        if buffer.role in ("state", "output", "scratch", "shared"):
            return self.lanes
        return self.stride if buffer.varied else 1

    def times(self, left: str | int, right: str | int) -> str:
        if isinstance(left, int) and isinstance(right, int):
            return str(left * right)
        return self.value(f"mul i64 {left}, {right}")

    def least(self, left: str, right: str) -> str:
        return self.call("llvm.smin.i64", "i64", ("i64", left), ("i64", right))

    def address(self, number: int, offset: str) -> str:
        element = element_type(self.buffers[number].dtype)
        return self.value(f"getelementptr {element}, ptr {self.pointers[number]}, i64 {offset}")

    def address_of(self, place: Place) -> str:
        return self.address(place.buffer, self.times(place.element, self.width(place.buffer)))

    def load(self, place: Place) -> str:
        dtype, address = self.buffers[place.buffer].dtype, self.address_of(place)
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

    def store(self, place: Place, value: str) -> None:
        dtype = self.buffers[place.buffer].dtype
        stored = f"<{self.lanes} x {element_type(dtype)}>"
        if dtype == BOOL:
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
