"""LLVM IR for scalar operations: each becomes one instruction on a vector of lanes."""

import itertools
import struct
from typing import Any

import numpy as np

from annealjax.fused.scalar import BOOL, COMPARISONS, Scalar

# Each entry has the instruction for floats, for signed integers and for unsigned ones.
# `contract` lets a product and a sum round once, as XLA does.
_BINARY = {
    "add": ("fadd contract", "add", "add"),
    "sub": ("fsub contract", "sub", "sub"),
    "mul": ("fmul contract", "mul", "mul"),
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


def _column(dtype: np.dtype) -> int:
    return "fiu".index("u" if dtype == BOOL else dtype.kind)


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
            instruction = _BINARY[operation][_column(dtype)]
            return self.value(f"{instruction} {vector} {first}, {operands[1]}")
        if operation == "select":
            return self._select(dtype, *operands)
        if operation == "bitcast":
            return self.value(f"bitcast {vector} {first} to {self.vector(scalar.dtype)}")
        if operation == "convert":
            return self._convert(first, dtype, scalar.dtype)
        if operation == "library":
            return self._library(scalar.detail, dtype, operands)
        if operation == "unless":
            return self._unless(scalar.detail, dtype, *operands)
        if operation in _INTRINSICS and (dtype.kind == "f" or operation != "abs"):
            name = f"llvm.{_INTRINSICS[operation][_column(dtype)]}.{self._suffix(dtype)}"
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

    def _convert(self, operand: str, source: np.dtype, target: np.dtype) -> str:
        before, after = self.vector(source), self.vector(target)
        sign, wider = "s" if "i" in (source.kind, target.kind) else "u", "fpext"
        if source.kind == "f" and target.kind != "f":
            name = f"llvm.fpto{sign}i.sat.{self._suffix(target)}.{self._suffix(source)}"
            return self.call(name, after, (before, operand))
        if source.kind != "f" and target.kind == "f":
            return self.value(f"{sign}itofp {before} {operand} to {after}")
        if source.kind != "f":
            wider = "sext" if source.kind == "i" else "zext"
        narrower = "fptrunc" if source.kind == "f" else "trunc"
        instruction = ("bitcast", wider, narrower)[np.sign(target.itemsize - source.itemsize)]
        return self.value(f"{instruction} {before} {operand} to {after}")

    def _unless(self, name: str, dtype: np.dtype, rare: str, usual: str, *operands: str) -> str:
        """Branch to the library only if some lane needs it."""
        before, slow, after = self.block, self.label(), self.label()
        bits = self.value(f"bitcast {self.vector(BOOL)} {rare} to i{self.lanes}")
        needed = self.value(f"icmp ne i{self.lanes} {bits}, 0")
        self.preamble["!0"] = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        self.lines.append(f"br i1 {needed}, label %{slow}, label %{after}, !prof !0")
        self.begin(slow)
        mended = self._select(dtype, rare, self._library(name, dtype, list(operands)), usual)
        self.lines.append(f"br label %{after}")
        self.begin(after)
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
