"""What every GPU kernel shares: its parameters, and the addresses of elements in JAX's arrays.

The kernel takes the `HEADER` and a pointer to each of the caller's buffers that is not empty. It
then takes those of the state and the outputs again, since XLA passes a result apart from the
operand whose memory it shares, and last of all a workspace. The buffers are laid out as

    state      (elements, lanes)
    output     (slots + 1, elements, lanes)
    constant   (elements,), or if varied (elements, cells)
    row        (steps, elements), or if varied (steps, elements, cells)
"""

import abc
from collections.abc import Sequence

import numpy as np

from annealjax.compiler.ir.buffers import Buffer, Role
from annealjax.compiler.llvm.builder import Index
from annealjax.compiler.llvm.writer import Writer, c_name, element_type

WARP = 32
HEADER = ("sizes", "slots", "cell_of_lane", "tables")
SIZES = ("first_step", "last_step", "lanes", "cells", "spare_slot")

_APPROXIMATE = {
    "approximate_log2": "llvm.nvvm.lg2.approx.ftz.f",
    **{f"approximate_{name}": f"llvm.nvvm.{name}.approx.ftz.f" for name in ("sqrt", "sin", "cos")},
}


def passed(buffers: Sequence[Buffer]) -> tuple[list[int], list[int]]:
    """The buffers that are operands of the kernel, and those of them that are also its results."""
    callers = Role.STATE, Role.CONSTANT, Role.ROW, Role.OUTPUT
    operands = [i for i, buffer in enumerate(buffers) if buffer.size and buffer.role in callers]
    return operands, [i for i in operands if buffers[i].is_per_lane]


class Frame(Writer):
    """Indices within one lane have 32 bits, and offsets into the caller's arrays have 64."""

    index_type = "i32"

    def __init__(self, buffers: Sequence[Buffer], threads: int, resident_warps: int) -> None:
        """`threads` make a thread block, and a multiprocessor's registers are for so many warps."""
        super().__init__(buffers, width=1)
        self.threads, self._variables = threads, list[str]()
        self._lanes, self._resident = "%lanes", max(1, resident_warps * WARP // threads)
        self.lane: Index = 0
        self.cell: Index = 0
        self.step: Index = 0
        self.slot: Index = 0

    @abc.abstractmethod
    def write_thread(self) -> None:
        """All that one thread does."""

    def render(self) -> str:
        """The LLVM IR of the kernel."""
        self.begin("start")
        for index, name in enumerate(SIZES):
            self.lines.append(f"%{name} = load i32, ptr {self.offset('%sizes', 'i32', index)}")
        with self.when(self.indices("icmp slt", "%first_step", "%last_step")):
            self.write_thread()
        self.lines[:0] = ["entry:", *self._variables, "br label %start"]
        operands, results = passed(self.buffers)
        parameters = [f"ptr noalias readonly %{name}" for name in HEADER]
        parameters += [
            f"ptr %old{i}" if i in results else f"ptr noalias readonly %buffer{i}" for i in operands
        ]
        # Other threads write the workspace, so with `noalias` a load could pass a barrier.
        parameters += [*(f"ptr noalias %buffer{i}" for i in results), "ptr %workspace"]
        attributes = [
            "convergent nounwind",
            '"denormal-fp-math-f32"="preserve-sign"',
            # Unless told how many blocks need fit at once, the assembler spills to fit in more.
            f'"nvvm.maxntid"="{self.threads}" "nvvm.minctasm"="{self._resident}"',
        ]
        header = f"define ptx_kernel void @kernel({', '.join(parameters)}) {' '.join(attributes)}"
        return self.module(header)

    def register(self, name: str) -> str:
        """The thread's number "tid", its block's "ctaid", or the count of blocks "nctaid"."""
        return self.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32")

    def variable(self, buffer: Buffer) -> str:
        """A thread's own room for a buffer, which LLVM keeps in registers if it can."""
        name = f"%variable{len(self._variables)}"
        self._variables.append(f"{name} = alloca [{buffer.size} x {element_type(buffer.dtype)}]")
        return name

    def take_lane(self, lane: Index) -> None:
        """Say which lane the code that follows works on."""
        self.lane, self.cell = lane, self.read_index("%cell_of_lane", lane)

    def forget_addresses(self) -> None:
        """Make LLVM compute the state's addresses anew, where it would hold them in registers."""
        self._lanes = self.value(
            f"load volatile i32, ptr {self.offset('%sizes', 'i32', SIZES.index('lanes'))}"
        )

    def address(self, number: int, element: Index) -> str:
        """Where an element is while the kernel runs."""
        return self.callers_address(number, element)

    def callers_address(self, number: int, element: Index) -> str:
        """Where it is in the caller's array."""
        buffer = self.buffers[number]
        leading = {Role.ROW: self.step, Role.OUTPUT: self.slot}.get(buffer.role, 0)
        offset = self.wide_offset(leading, buffer.size, self._widened(element))
        if buffer.is_per_lane or buffer.varied:
            count, own = ("%cells", self.cell) if buffer.varied else (self._lanes, self.lane)
            offset = self.value(f"mul nsw i64 {offset}, {self._widened(count)}")
            offset = self.value(f"add nsw i64 {offset}, {self._widened(own)}")
        return self.value(
            f"getelementptr {element_type(buffer.dtype)}, ptr %buffer{number}, i64 {offset}"
        )

    def wide_offset(self, index: Index, stride: int, start: Index = 0) -> str:
        """index·stride + start, in 64 bits."""
        product = self.value(f"mul nsw i64 {self._widened(index)}, {stride}")
        return self.value(f"add nsw i64 {product}, {start}")

    def load(self, buffer: int, element: Index) -> str:
        dtype, address = self.buffers[buffer].dtype, self.address(buffer, element)
        return self.from_stored(self.value(f"load {element_type(dtype)}, ptr {address}"), dtype)

    def store(self, buffer: int, element: Index, value: str) -> None:
        dtype, address = self.buffers[buffer].dtype, self.address(buffer, element)
        self.lines.append(
            f"store {element_type(dtype)} {self.to_stored(value, dtype)}, ptr {address}"
        )

    def transfer(self, number: int, element: Index, inwards: bool) -> None:
        """Copy an element of the state from the caller's array, or back to it."""
        ends = self.callers_address(number, element), self.address(number, element)
        (source, target), kind = (
            ends if inwards else ends[::-1],
            element_type(self.buffers[number].dtype),
        )
        self.lines.append(f"store {kind} {self.value(f'load {kind}, ptr {source}')}, ptr {target}")

    def library(self, function: str, dtype: np.dtype, operands: Sequence[str]) -> str:
        kind, symbol = (
            self.kind(dtype),
            _APPROXIMATE.get(function, f"__nv_{c_name(function, dtype)}"),
        )
        result = self.call(symbol, kind, [(kind, x) for x in operands])
        # Out of line, libdevice costs the loop no registers and compiles once.
        self.lines[-1] += "" if function in _APPROXIMATE else " noinline"
        return result

    def any_lane(self, mask: str) -> str:
        return mask

    def _widened(self, index: Index) -> Index:
        return index if isinstance(index, int) else self.value(f"sext i32 {index} to i64")
