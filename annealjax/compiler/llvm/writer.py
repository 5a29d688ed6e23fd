"""What every target's writer shares: each scalar operation as one LLVM instruction."""

import abc
import struct
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from annealjax.compiler.ir.buffers import Buffer, Place
from annealjax.compiler.ir.scalar import BOOL, LOOK_UPS, ORDERINGS, Number, Op, Scalar
from annealjax.compiler.llvm.builder import Builder, Index

# Each entry has the instruction for floats, for signed integers and for unsigned ones.
_BINARY = {
    Op.ADD: ("fadd", "add", "add"),
    Op.SUB: ("fsub", "sub", "sub"),
    Op.MUL: ("fmul", "mul", "mul"),
    Op.DIV: ("fdiv", "sdiv", "udiv"),
    Op.REM: ("frem", "srem", "urem"),
    Op.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.NE: ("fcmp une", "icmp ne", "icmp ne"),
    **{op: (f"fcmp o{op}", f"icmp s{op}", f"icmp u{op}") for op in ORDERINGS},
    **{op: (op.value,) * 3 for op in (Op.AND, Op.OR, Op.XOR)},
    Op.SHIFT_LEFT: ("shl",) * 3,
    Op.SHIFT_RIGHT_LOGICAL: ("lshr",) * 3,
    Op.SHIFT_RIGHT_ARITHMETIC: ("ashr",) * 3,
}
_INTRINSICS = {
    Op.MAX: ("maximum", "smax", "umax"),
    Op.MIN: ("minimum", "smin", "umin"),
    Op.ABS: ("fabs", "abs", "abs"),
    Op.ROUND: ("roundeven",),
    **{op: (op.value,) for op in (Op.SQRT, Op.FLOOR, Op.CEIL, Op.FMA)},
}
_FAMILIES = {"f": 0, "i": 1, "u": 2, "b": 2}
_TABLE_ALIGNMENT = 16


def element_type(dtype: np.dtype) -> str:
    """The LLVM type of one value in memory."""
    bits = 8 * dtype.itemsize
    return {32: "float", 64: "double"}[bits] if dtype.kind == "f" else f"i{bits}"


def c_name(function: str, dtype: np.dtype) -> str:
    """What C calls a `jax.lax` function."""
    return {"rem": "fmod"}.get(function, function) + ("f" if dtype == np.float32 else "")


class Writer(Builder, abc.ABC):
    """Writes operations on vectors of `width` lanes, or on plain numbers if that is 1."""

    def __init__(self, buffers: Sequence[Buffer], width: int) -> None:
        super().__init__()
        self.buffers, self.width = buffers, width
        self.tables = bytearray(_TABLE_ALIGNMENT)
        """The numbers that the code looks up. It takes them as its argument `%tables`."""
        self._table_starts: dict[bytes, int] = {}

    @abc.abstractmethod
    def load(self, buffer: int, element: Index) -> str:
        """Read an element of a buffer."""

    @abc.abstractmethod
    def store(self, buffer: int, element: Index, value: str) -> None:
        """Write an element of a buffer."""

    @abc.abstractmethod
    def library(self, function: str, dtype: np.dtype, operands: Sequence[str]) -> str:
        """Call the target's own version of a `jax.lax` function."""

    def load_at(self, look_up: Scalar, place: str) -> str:
        """The element that a look-up reads, given its operand."""
        return self.load(look_up.view.buffer, self.element_at(look_up, place))

    def store_at(self, look_up: Scalar, place: str, value: str) -> None:
        """Write that element."""
        self.store(look_up.view.buffer, self.element_at(look_up, place), value)

    def element_at(self, look_up: Scalar, place: str) -> Index:
        """Its number in the buffer, which all lanes share."""
        return self.plus(place, int(look_up.view.elements.flat[0]))

    def table(self, data: np.ndarray) -> str:
        """A pointer to some numbers that are known now."""
        content = data.tobytes()
        if content not in self._table_starts:
            self._table_starts[content] = len(self.tables)
            self.tables += content + bytes(-len(content) % _TABLE_ALIGNMENT)
        return self.offset("%tables", "i8", self._table_starts[content])

    def look_up(self, numbers: np.ndarray, index: Index) -> Index:
        """`numbers[index]`, by arithmetic if they are evenly spaced."""
        stride = int(numbers[1] - numbers[0]) if len(numbers) > 1 else 0
        if (np.diff(numbers) == stride).all():
            return self.plus(int(numbers[0]), self.times(index, stride))
        return self.read_index(self.table(numbers.astype(np.int32)), index)

    def kind(self, dtype: np.dtype) -> str:
        """The LLVM type of one value in every lane."""
        return self._wide("i1" if dtype.kind == "b" else element_type(dtype))

    def stored_kind(self, dtype: np.dtype) -> str:
        """The same in memory, where a boolean takes a byte."""
        return self._wide(element_type(dtype))

    def from_stored(self, value: str, dtype: np.dtype) -> str:
        """A value that was just loaded, in the type that operations take."""
        if dtype != BOOL:
            return value
        return self.value(f"icmp ne {self.stored_kind(dtype)} {value}, zeroinitializer")

    def to_stored(self, value: str, dtype: np.dtype) -> str:
        """The reverse."""
        if dtype != BOOL:
            return value
        return self.value(f"zext {self.kind(dtype)} {value} to {self.stored_kind(dtype)}")

    def any_lane(self, mask: str) -> str:
        """Whether a mask is set in some lane."""
        bits = self.value(f"bitcast {self.kind(BOOL)} {mask} to i{self.width}")
        return self.value(f"icmp ne i{self.width} {bits}, 0")

    def constant(self, value: Number, dtype: np.dtype) -> str:
        """The same number in every lane."""
        text = f"0x{struct.pack('>d', value).hex()}" if dtype.kind == "f" else str(int(value))
        element = "i1" if dtype.kind == "b" else element_type(dtype)
        return text if self.width == 1 else f"splat ({element} {text})"

    def operation(self, scalar: Scalar, operands: Sequence[str]) -> str:
        """Write one operation on the named operands, and return the name of its result."""
        op, dtype = scalar.op, scalar.operands[-1].dtype
        if op in (Op.BITCAST, Op.CONVERT):
            cast = _conversion(dtype, scalar.dtype) if op == Op.CONVERT else "bitcast"
            return self.value(
                f"{cast} {self.kind(dtype)} {operands[0]} to {self.kind(scalar.dtype)}"
            )
        if op in LOOK_UPS:
            return self.load_at(scalar, operands[0])
        if op == Op.LIBRARY:
            return self.library(scalar.function, dtype, operands)
        if op == Op.FALLBACK:
            return self._fallback(scalar.function, dtype, operands)
        return self.arithmetic(op, dtype, operands)

    def arithmetic(self, op: Op, dtype: np.dtype, operands: Sequence[str]) -> str:
        """An operation that needs no more than its name and its operands' type."""
        kind, family, first = self.kind(dtype), _FAMILIES[dtype.kind], operands[0]
        if op in _BINARY:
            return self.value(f"{_BINARY[op][family]} {kind} {first}, {operands[1]}")
        if op in _INTRINSICS:
            return self._intrinsic(_INTRINSICS[op][family], dtype, operands)
        if op == Op.SELECT:
            choices = f"{kind} {operands[1]}, {kind} {operands[2]}"
            return self.value(f"select {self.kind(BOOL)} {first}, {choices}")
        if op == Op.NOT:
            return self.value(f"xor {kind} {first}, {self.constant(-1, dtype)}")
        if op == Op.NEG:
            negation = f"fneg {kind}" if dtype.kind == "f" else f"sub {kind} zeroinitializer,"
            return self.value(f"{negation} {first}")
        assert op == Op.COPY, op
        return first

    def _intrinsic(self, name: str, dtype: np.dtype, operands: Sequence[str]) -> str:
        kind, lanes = self.kind(dtype), f"v{self.width}" if self.width > 1 else ""
        suffix = f"{lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
        wraps = [("i1", "false")] if name == "abs" else []
        return self.call(f"llvm.{name}.{suffix}", kind, [*((kind, x) for x in operands), *wraps])

    def _fallback(self, function: str, dtype: np.dtype, operands: Sequence[str]) -> str:
        """Branch to the library only if some lane needs it."""
        (rare, usual, *inputs), before = operands, self.basic_block
        with self.when(self.any_lane(rare), unlikely=True):
            exact = self.library(function, dtype, inputs)
            mended, slow = self.arithmetic(Op.SELECT, dtype, [rare, exact, usual]), self.basic_block
        return self.value(f"phi {self.kind(dtype)} [{usual}, %{before}], [{mended}, %{slow}]")

    def _wide(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"


class Names(dict[Scalar, str]):
    """The LLVM value of each scalar of an unrolled program that has been written."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def __missing__(self, scalar: Scalar) -> str:
        if scalar.is_constant:
            return self.writer.constant(scalar.value, scalar.dtype)
        # Loading an input again at each use is cheaper than holding it in a register.
        return self.writer.load(*scalar.place)

    def copy(self) -> "Names":
        """The same names, for code that branches off here."""
        names = Names(self.writer)
        names.update(self)
        return names

    def store(self, values: Mapping[Place, Scalar]) -> None:
        """Write some scalars to their places."""
        for place, scalar in values.items():
            self.writer.store(*place, self[scalar])

    def compute(self, scalars: Iterable[Scalar], exact: bool = True) -> None:
        """Write some operations. Unless `exact`, they assume that no rare case occurs."""
        for scalar in scalars:
            if scalar.op == Op.FALLBACK and not exact:
                self[scalar] = self[scalar.operands[1]]
            else:
                self[scalar] = self.writer.operation(scalar, [self[x] for x in scalar.operands])


def _conversion(source: np.dtype, target: np.dtype) -> str:
    sign = "s" if "i" in (source.kind, target.kind) else "u"
    if (source.kind == "f") != (target.kind == "f"):
        return f"fpto{sign}i" if source.kind == "f" else f"{sign}itofp"
    casts = [("fpext", "fptrunc"), ("sext", "trunc"), ("zext", "trunc")][_FAMILIES[source.kind]]
    return ("bitcast", *casts)[np.sign(target.itemsize - source.itemsize)]
