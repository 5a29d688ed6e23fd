"""Scalars: a graph of operations on single numbers, from which both forms of program are built.

Building an operation folds constants, and reuses an equal operation if there is one. A scalar
never changes once it is built.
"""

import enum
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from annealjax.compiler.ir.buffers import Place

if TYPE_CHECKING:
    from annealjax.compiler.ir.rolled import View

BOOL = np.dtype(bool)


class Op(enum.StrEnum):
    """What a scalar is. Arithmetic has the names and meanings of `jax.lax`."""

    CONSTANT = enum.auto()
    INPUT = enum.auto()
    NEXT_ROW = enum.auto()
    """An input as the next step will read it."""
    LOAD = enum.auto()
    """The element of a view that a stage has reached."""
    LOOK_UP = enum.auto()
    """The element of a view whose place is the operand. The view's elements are adjacent."""
    LOOK_UP_ALIKE = enum.auto()
    """The same, where all lanes have one place."""
    RUNNING = enum.auto()
    """A reduction's result so far."""
    LIBRARY = enum.auto()
    FALLBACK = enum.auto()
    COPY, CONVERT, BITCAST, SELECT = "copy", "convert", "bitcast", "select"
    ADD, SUB, MUL, DIV, REM, FMA = "add", "sub", "mul", "div", "rem", "fma"
    NEG, ABS, MAX, MIN, SQRT = "neg", "abs", "max", "min", "sqrt"
    FLOOR, CEIL, ROUND = "floor", "ceil", "round"
    LT, LE, GT, GE, EQ, NE = "lt", "le", "gt", "ge", "eq", "ne"
    AND, OR, XOR, NOT = "and", "or", "xor", "not"
    SHIFT_LEFT = enum.auto()
    SHIFT_RIGHT_LOGICAL = enum.auto()
    SHIFT_RIGHT_ARITHMETIC = enum.auto()


# What NumPy computes exactly as JAX does, and can therefore compute ahead of time.
FOLDS: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.GT: np.greater,
    Op.GE: np.greater_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
}
LOOK_UPS = (Op.LOOK_UP, Op.LOOK_UP_ALIKE)
ORDERINGS = (Op.LT, Op.LE, Op.GT, Op.GE)
_COMPARISONS = {*ORDERINGS, Op.EQ, Op.NE}
_COMMUTATIVE = {Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.EQ, Op.NE, Op.MAX, Op.MIN}
_IGNORE_ZERO, _IGNORE_ONE = {Op.ADD, Op.SUB, Op.OR, Op.XOR}, {Op.MUL, Op.DIV}

Number = int | float | np.generic


def _operator(op: Op, swapped: bool = False) -> Callable[["Scalar", "Scalar | Number"], "Scalar"]:
    if swapped:
        return lambda self, other: apply(op, other, self)
    return lambda self, other: apply(op, self, other)


class Scalar:
    """One number of one lane: an input, a constant, or an operation on other scalars."""

    value: Any
    """The NumPy number of a CONSTANT."""
    place: Place
    """What an INPUT or a NEXT_ROW reads."""
    view: "View"
    """What a LOAD or a look-up reads, or where a RUNNING result will go."""
    function: str
    """The `jax.lax` function that a LIBRARY or a FALLBACK calls."""

    def __init__(
        self, graph: "Graph", op: Op, operands: tuple["Scalar", ...], dtype: np.dtype
    ) -> None:
        self.graph, self.number = graph, len(graph.scalars)
        self.op, self.operands, self.dtype = op, operands, dtype
        self.is_constant = op is Op.CONSTANT

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, swapped=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, swapped=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, swapped=True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, swapped=True)
    __and__, __or__, __xor__ = _operator(Op.AND), _operator(Op.OR), _operator(Op.XOR)
    __lt__, __le__ = _operator(Op.LT), _operator(Op.LE)
    __gt__, __ge__ = _operator(Op.GT), _operator(Op.GE)
    __lshift__, __rshift__ = _operator(Op.SHIFT_LEFT), _operator(Op.SHIFT_RIGHT_ARITHMETIC)

    def __neg__(self) -> "Scalar":
        return apply(Op.NEG, self)

    def __abs__(self) -> "Scalar":
        return apply(Op.ABS, self)

    def __invert__(self) -> "Scalar":
        return apply(Op.NOT, self)


class Graph:
    """Makes scalars, and gives the same one for the same definition."""

    def __init__(self) -> None:
        self.scalars: dict[Hashable, Scalar] = {}
        self.fractions: set[Scalar] = set()
        """Those that are known to lie from 0 to 1, unless they are NaN."""

    def node(
        self, op: Op, operands: tuple[Scalar, ...], dtype: np.dtype, tag: Hashable = None
    ) -> Scalar:
        """An operation, as it is given. `tag` tells apart those that are otherwise alike."""
        key = op, operands, dtype, tag
        scalar = self.scalars.get(key)
        if scalar is None:
            scalar = self.scalars[key] = Scalar(self, op, operands, dtype)
        return scalar

    def constant(self, value: Number, dtype: np.dtype) -> Scalar:
        """A number known while compiling."""
        number = dtype.type(value)
        # Bytes tell -0 from 0, and make NaN equal to itself.
        scalar = self.node(Op.CONSTANT, (), dtype, number.tobytes())
        scalar.value = number
        return scalar

    def input(self, place: Place, dtype: np.dtype, op: Op = Op.INPUT) -> Scalar:
        """An element of a buffer."""
        scalar = self.node(op, (), dtype, place)
        scalar.place = place
        return scalar

    def load(
        self, view: "View", dtype: np.dtype, op: Op = Op.LOAD, place: tuple[Scalar, ...] = ()
    ) -> Scalar:
        """Each element of a view in turn, or for a look-up the one at a place."""
        scalar = self.node(op, place, dtype, view)
        scalar.view = view
        return scalar

    def call(self, op: Op, function: str, operands: tuple[Scalar, ...]) -> Scalar:
        """An operation that may call the target's library."""
        scalar = self.node(op, operands, operands[-1].dtype, function)
        scalar.function = function
        return scalar

    def like(self, model: Scalar, operands: tuple[Scalar, ...]) -> Scalar:
        """What a scalar of any graph does, done to other operands."""
        if operands and model.op not in LOOK_UPS:
            if model.op in (Op.LIBRARY, Op.FALLBACK):
                return self.call(model.op, model.function, operands)
            return self.node(model.op, operands, model.dtype)
        if model.is_constant:
            return self.constant(model.value, model.dtype)
        if model.op in (Op.INPUT, Op.NEXT_ROW):
            return self.input(model.place, model.dtype, model.op)
        return self.load(model.view, model.dtype, model.op, operands)


class Copies(dict[Scalar, Scalar]):
    """Scalars as they stand in a new graph. One that a pass has not replaced is copied."""

    def __init__(self) -> None:
        self.graph = Graph()

    def __missing__(self, scalar: Scalar) -> Scalar:
        copy = self[scalar] = self.graph.like(scalar, tuple(map(self.__getitem__, scalar.operands)))
        return copy


def depth_first(roots: Iterable[Scalar], done: Collection[Scalar] = ()) -> list[Scalar]:
    """The operations that the roots need, each after its operands."""
    order: dict[Scalar, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        scalar, expanded = stack.pop()
        if expanded:
            order[scalar] = None
        elif scalar.operands and scalar not in order and scalar not in done:
            stack.append((scalar, True))
            stack += [(operand, False) for operand in scalar.operands[::-1] if operand.operands]
    return list(order)


def _lifted(operands: tuple[Scalar | Number, ...]) -> tuple[Scalar, ...]:
    """Plain numbers become constants of the type of the scalar beside them."""
    scalars = [operand for operand in operands if isinstance(operand, Scalar)]
    if len(scalars) == len(operands):
        return tuple(scalars)
    graph, dtype = scalars[0].graph, scalars[0].dtype
    return tuple(x if isinstance(x, Scalar) else graph.constant(x, dtype) for x in operands)


def apply(op: Op, *inputs: Scalar | Number) -> Scalar:
    """An operation on operands of one type."""
    operands = _lifted(inputs)
    first = operands[0]
    dtype = BOOL if op in _COMPARISONS else first.dtype
    if first.is_constant and op in FOLDS and operands[-1].is_constant:
        with np.errstate(all="ignore"):
            return first.graph.constant(FOLDS[op](*(x.value for x in operands)), dtype)
    if len(operands) != 2:
        return first.graph.node(op, operands, dtype)
    left, right = operands
    if op in _COMMUTATIVE and (left.is_constant, left.number) > (right.is_constant, right.number):
        left, right = right, left
    return _simplified(op, left, right) or first.graph.node(op, (left, right), dtype)


def _simplified(op: Op, left: Scalar, right: Scalar) -> Scalar | None:
    """The identities that XLA also uses. x·0 and x - x are not among them: x may be NaN."""
    if right.is_constant:
        if (op in _IGNORE_ZERO and right.value == 0) or (op in _IGNORE_ONE and right.value == 1):
            return left
        if op in (Op.AND, Op.OR) and right.dtype == BOOL:
            return left if right.value == (op == Op.AND) else right
    if left is right and op == Op.MUL and left.op == Op.SUB:
        # (a - b)² is (b - a)², which halves the work on a dense matrix of pair distances.
        first, second = left.operands
        if first.number > second.number:
            mirrored = second - first
            return mirrored * mirrored
    return None


def select(condition: Scalar, if_true: Scalar | Number, if_false: Scalar | Number) -> Scalar:
    """`if_true` where the condition holds, else `if_false`."""
    if_true, if_false = _lifted((if_true, if_false))
    if if_true is if_false:
        return if_true
    if condition.is_constant:
        return if_true if condition.value else if_false
    return condition.graph.node(Op.SELECT, (condition, if_true, if_false), if_true.dtype)


def convert(x: Scalar, dtype: DTypeLike) -> Scalar:
    """The same number in another type."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return apply(Op.NE, x, 0)
    if x.dtype == BOOL:
        return select(x, x.graph.constant(1, dtype), 0)
    if x.dtype.kind == "f" and dtype.kind != "f":
        return _saturated(x, dtype)
    return x.graph.node(Op.CONVERT, (x,), dtype)


def _saturated(x: Scalar, dtype: np.dtype) -> Scalar:
    """A float as an integer. As in JAX, the nearest limit if it is out of range, and 0 for NaN."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    inside = (x > float(low)) & (x < float(high + 1))
    converted = x.graph.node(Op.CONVERT, (select(inside, x, 0),), dtype)
    return select(x >= float(high + 1), high, select(x <= float(low), low, converted))


def bitcast(x: Scalar, dtype: DTypeLike) -> Scalar:
    """The same bits as another type of the same width."""
    return x if x.dtype == dtype else x.graph.node(Op.BITCAST, (x,), np.dtype(dtype))


def library(function: str, *operands: Scalar) -> Scalar:
    """The target's own version of a `jax.lax` function: right everywhere, but slow."""
    return operands[0].graph.call(Op.LIBRARY, function, operands)


def fallback_if(rare: Scalar, usual: Scalar, function: str, *operands: Scalar) -> Scalar:
    """`usual`, except where `rare` holds: there it is `library(function, *operands)`."""
    return usual.graph.call(Op.FALLBACK, function, (rare, usual, *operands))
