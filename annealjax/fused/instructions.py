"""LLVM IR for scalar operations: each becomes one instruction on a vector of lanes."""

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from annealjax.fused.scalar import BOOL, COMPARISONS, Scalar, conversion, family

# Each entry has the instruction for floats, for signed integers and for unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{name: (f"fcmp o{name}", f"icmp s{name}", f"icmp u{name}") for name in COMPARISONS[:4]},
    **{name: (name,) * 3 for name in ("and", "or", "xor")},
    "shift_left": ("shl",) * 3,
    "shift_right_logical": ("lshr",) * 3,
    "shift_right_arithmetic": ("ashr",) * 3,
}
_INTRINSICS = {
    "max": ("maximum", "smax", "umax"),
    "min": ("minimum", "smin", "umin"),
    "abs": ("fabs",),
    "round": ("roundeven",),
    **{name: (name,) for name in ("sqrt", "floor", "ceil", "fma")},
}


def element_type(dtype: np.dtype) -> str:
    """The LLVM type of one value in memory."""
    bits = 8 * dtype.itemsize
    return {32: "float", 64: "double"}[bits] if dtype.kind == "f" else f"i{bits}"


class Writer:
    """The text of one function on vectors of `lanes` lanes, and of what it calls."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.preamble: dict[str, str] = {}
        self.block = ""
        self._numbers = itertools.count()

    def vector(self, dtype: np.dtype) -> str:
        """The LLVM type of one value in every lane."""
        return f"<{self.lanes} x {'i1' if dtype == BOOL else element_type(dtype)}>"

    def value(self, instruction: str) -> str:
        """Write an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def label(self) -> str:
        """A name for a new basic block."""
        return f"b{next(self._numbers)}"

    def begin(self, label: str) -> None:
        """Start a basic block."""
        self.lines.append(f"{label}:")
        self.block = label

    @contextmanager
    def counting(self, first: str, last: str) -> Iterator[str]:
        """A loop over a range that is not empty."""
        with self.folding(first, last, "", []) as (index, _):
            yield index

    @contextmanager
    def folding(
        self, first: str, last: str, kind: str, starts: list[str]
    ) -> Iterator[tuple[str, list[str]]]:
        """A loop that carries values of one type. Its body puts their next values in the list."""
        before, top, bottom, after = self.block, self.label(), self.label(), self.label()
        self.lines.append(f"br label %{top}")
        self.begin(top)
        index = self.value(f"phi i64 [{first}, %{before}], [%next.{top}, %{bottom}]")
        carried = [
            self.value(f"phi {kind} [{start}, %{before}], [%carried{i}.{top}, %{bottom}]")
            for i, start in enumerate(starts)
        ]
        yield index, carried
        for i, name in enumerate(carried):
            self.lines.append(f"%carried{i}.{top} = bitcast {kind} {name} to {kind}")
        self.lines.append(f"br label %{bottom}")
        self.begin(bottom)
        self.lines.append(f"%next.{top} = add i64 {index}, 1")
        more = self.value(f"icmp slt i64 %next.{top}, {last}")
        self.lines.append(f"br i1 {more}, label %{top}, label %{after}")
        self.begin(after)

    @contextmanager
    def when(self, condition: str, unlikely: bool = False, then: str = "") -> Iterator[None]:
        """A branch. It rejoins the code that follows, or jumps to the label `then`."""
        taken, after = self.label(), self.label()
        self.preamble["!0"] = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        weights = ", !prof !0" if unlikely else ""
        self.lines.append(f"br i1 {condition}, label %{taken}, label %{after}{weights}")
        self.begin(taken)
        yield
        self.lines.append(f"br label %{then or after}")
        self.begin(after)

    def any_lane(self, mask: str) -> str:
        """Whether a mask is set in some lane."""
        bits = self.value(f"bitcast {self.vector(BOOL)} {mask} to i{self.lanes}")
        return self.value(f"icmp ne i{self.lanes} {bits}, 0")

    def constant(self, value: Any, dtype: np.dtype) -> str:
        """The same number in every lane."""
        if dtype == BOOL:
            return f"splat (i1 {int(value)})"
        text = f"0x{struct.pack('>d', value).hex()}" if dtype.kind == "f" else int(value)
        return f"splat ({element_type(dtype)} {text})"

    def call(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        """Call an outside function on (type, value) pairs."""
        types = ", ".join(kind for kind, _ in arguments)
        self.preamble.setdefault(name, f"declare {result} @{name}({types})")
        call = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.value(call)
        self.lines.append(call)
        return ""

    def operation(self, scalar: Scalar, operands: list[str]) -> str:
        """Write one operation on the named operands, and return the name of its result."""
        operation, dtype = scalar.operation, scalar.operands[-1].dtype
        vector, first = self.vector(dtype), operands[0]
        if operation in _BINARY:
            instruction = _BINARY[operation][family(dtype)]
            return self.value(f"{instruction} {vector} {first}, {operands[1]}")
        if operation == "select":
            return self._select(dtype, *operands)
        if operation in ("bitcast", "convert"):
            cast = conversion(dtype, scalar.dtype) if operation == "convert" else operation
            return self.value(f"{cast} {vector} {first} to {self.vector(scalar.dtype)}")
        if operation == "library":
            return self._library(scalar.detail, dtype, operands)
        if operation == "unless":
            return self._unless(scalar.detail, dtype, *operands)
        if operation in _INTRINSICS and (dtype.kind == "f" or operation != "abs"):
            name = f"llvm.{_INTRINSICS[operation][family(dtype)]}.{self._suffix(dtype)}"
            return self.call(name, vector, *((vector, operand) for operand in operands))
        return self._unary(operation, dtype, first)

    def _unary(self, operation: str, dtype: np.dtype, operand: str) -> str:
        vector = self.vector(dtype)
        if operation == "copy":
            return operand
        if operation == "not":
            return self.value(f"xor {vector} {operand}, {self.constant(-1, dtype)}")
        if operation == "abs":
            name = f"llvm.abs.{self._suffix(dtype)}"
            return self.call(name, vector, (vector, operand), ("i1", "false"))
        if dtype.kind == "f":
            return self.value(f"fneg {vector} {operand}")
        return self.value(f"sub {vector} zeroinitializer, {operand}")

    def _select(self, dtype: np.dtype, condition: str, if_true: str, if_false: str) -> str:
        mask, vector = self.vector(BOOL), self.vector(dtype)
        return self.value(f"select {mask} {condition}, {vector} {if_true}, {vector} {if_false}")

    def _unless(self, name: str, dtype: np.dtype, rare: str, usual: str, *operands: str) -> str:
        """Branch to the library only if some lane needs it."""
        before = self.block
        with self.when(self.any_lane(rare), unlikely=True):
            mended = self._select(dtype, rare, self._library(name, dtype, list(operands)), usual)
            slow = self.block
        return self.value(f"phi {self.vector(dtype)} [{usual}, %{before}], [{mended}, %{slow}]")

    def _library(self, name: str, dtype: np.dtype, operands: list[str]) -> str:
        symbol = {"rem": "fmod"}.get(name, name) + ("f" if dtype == np.float32 else "")
        vector = self.vector(dtype)
        if symbol not in self.preamble:
            self.preamble[symbol] = self._lane_by_lane(symbol, dtype, len(operands))
        arguments = ", ".join(f"{vector} {operand}" for operand in operands)
        return self.value(f"call {vector} @each_{symbol}({arguments})")

    def _lane_by_lane(self, symbol: str, dtype: np.dtype, arity: int) -> str:
        """A function that calls the C library on each lane of its vectors."""
        vector, element, numbers = self.vector(dtype), element_type(dtype), range(arity)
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
              %more = icmp ult i32 %next, {self.lanes}
              br i1 %more, label %loop, label %done
            done:
              ret {vector} %result
            }}"""

    def _suffix(self, dtype: np.dtype) -> str:
        return f"v{self.lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
