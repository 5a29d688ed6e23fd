"""The scalar program: a graph of operations on single numbers, which every target can emit.

Operations carry the names and meanings of `jax.lax`. Building one folds constants and reuses
an equal operation if there is one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

BOOL = np.dtype(bool)

# What NumPy computes exactly as JAX does, and can therefore compute ahead of time.
FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq", "ne", "max", "min")


def _operator(operation: str, swapped: bool = False) -> Callable[["Scalar", Any], "Scalar"]:
    if swapped:
        return lambda self, other: apply(operation, other, self)
    return lambda self, other: apply(operation, self, other)


class Scalar:
    """One number of one replica: an input, a constant, or an operation on other scalars."""

    __slots__ = ("detail", "dtype", "graph", "number", "operands", "operation")

    def __init__(
        self, graph: "Graph", operation: str, operands: tuple, dtype: np.dtype, detail: Any
    ) -> None:
        self.graph, self.number = graph, len(graph.scalars)
        self.operation, self.dtype, self.detail = operation, dtype, detail
        self.operands: tuple[Scalar, ...] = operands

    @property
    def is_constant(self) -> bool:
        """Whether the value is known now; if so it is `detail`."""
        return self.operation == "constant"

    def is_exactly(self, value: float) -> bool:
        """Whether this is a constant of the given value."""
        return self.operation == "constant" and self.detail == value

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_arithmetic")

    def __neg__(self) -> "Scalar":
        return apply("neg", self)

    def __abs__(self) -> "Scalar":
        return apply("abs", self)

    def __invert__(self) -> "Scalar":
        return apply("not", self)


class Graph:
    """The scalars of one program."""

    def __init__(self) -> None:
        self.scalars: dict[Any, Scalar] = {}

    def node(self, operation: str, operands: tuple, dtype: np.dtype, detail: Any = None) -> Scalar:
        """The one scalar with this definition."""
        # Bytes tell -0 from 0, and make NaN equal to itself.
        key = operation, operands, dtype, detail.tobytes() if operation == "constant" else detail
        if key not in self.scalars:
            self.scalars[key] = Scalar(self, operation, operands, dtype, detail)
        return self.scalars[key]

    def constant(self, value: Any, dtype: np.dtype) -> Scalar:
        """A number known while compiling."""
        return self.node("constant", (), dtype, dtype.type(value))


def _lifted(operands: tuple) -> tuple[Scalar, ...]:
    """Plain numbers become constants of the type of the scalar beside them."""
    model = next(operand for operand in operands if isinstance(operand, Scalar))
    return tuple(
        operand if isinstance(operand, Scalar) else model.graph.constant(operand, model.dtype)
        for operand in operands
    )


def apply(operation: str, *arguments: Any) -> Scalar:
    """An operation on operands of one type."""
    operands = _lifted(arguments)
    graph = operands[0].graph
    dtype = BOOL if operation in COMPARISONS else operands[0].dtype
    if operation in FOLDS and all(operand.is_constant for operand in operands):
        with np.errstate(all="ignore"):
            return graph.constant(FOLDS[operation](*(x.detail for x in operands)), dtype)
    if operation in _COMMUTATIVE:
        operands = tuple(sorted(operands, key=lambda x: (x.is_constant, x.number)))
    simpler = _simplified(operation, *operands) if len(operands) == 2 else None
    return simpler or graph.node(operation, operands, dtype)


def _simplified(operation: str, left: Scalar, right: Scalar) -> Scalar | None:
    """The identities that XLA also uses. x·0 and x - x are not among them: x may be NaN."""
    if operation in ("add", "sub", "or", "xor") and right.is_exactly(0):
        return left
    if operation in ("mul", "div") and right.is_exactly(1):
        return left
    if operation in ("and", "or") and right.is_constant and right.dtype == BOOL:
        return left if right.detail == (operation == "and") else right
    if operation == "mul" and left is right and left.operation == "sub":
        # (a - b)² is (b - a)², which halves the work on a dense matrix of pair distances.
        first, second = left.operands
        if first.number > second.number:
            mirrored = second - first
            return mirrored * mirrored
    return None


def select(condition: Scalar, if_true: Any, if_false: Any) -> Scalar:
    """`if_true` where the condition holds, else `if_false`."""
    if_true, if_false = _lifted((if_true, if_false))
    if condition.is_constant or if_true is if_false:
        return if_true if condition.detail else if_false
    return condition.graph.node("select", (condition, if_true, if_false), if_true.dtype)


def convert(x: Scalar, dtype: Any) -> Scalar:
    """The same number in another type."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return apply("ne", x, 0)
    if x.dtype == BOOL:
        return select(x, x.graph.constant(1, dtype), 0)
    if x.dtype.kind == "f" and dtype.kind != "f":
        return _saturated(x, dtype)
    return x.graph.node("convert", (x,), dtype)


def _saturated(x: Scalar, dtype: np.dtype) -> Scalar:
    """A float as an integer. As in JAX, the nearest limit if it is out of range, and 0 for NaN."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    inside = (x > float(low)) & (x < float(high + 1))
    converted = x.graph.node("convert", (select(inside, x, 0),), dtype)
    return select(x >= float(high + 1), high, select(x <= float(low), low, converted))


def bitcast(x: Scalar, dtype: Any) -> Scalar:
    """The same bits as another type of the same width."""
    return x if x.dtype == dtype else x.graph.node("bitcast", (x,), np.dtype(dtype))


def library(name: str, *operands: Scalar) -> Scalar:
    """The target's own version of the `jax.lax` function `name`: right everywhere, but slow."""
    return operands[0].graph.node("library", operands, operands[0].dtype, name)


def unless(rare: Scalar, usual: Scalar, name: str, *operands: Scalar) -> Scalar:
    """`usual`, except where `rare` holds: there a branch calls `library(name, *operands)`."""
    return usual.graph.node("unless", (rare, usual, *operands), usual.dtype, name)


def family(dtype: np.dtype) -> int:
    """0 for floats, 1 for signed integers, and 2 for unsigned integers and booleans."""
    return "fiu".index("u" if dtype == BOOL else dtype.kind)


def conversion(source: np.dtype, target: np.dtype) -> str:
    """The name of a conversion between numbers, as LLVM has it."""
    sign = "s" if "i" in (source.kind, target.kind) else "u"
    if (source.kind == "f") != (target.kind == "f"):
        return f"fpto{sign}i" if source.kind == "f" else f"{sign}itofp"
    wider, narrower = [("fpext", "fptrunc"), ("sext", "trunc"), ("zext", "trunc")][family(source)]
    return ("bitcast", wider, narrower)[np.sign(target.itemsize - source.itemsize)]


class Fragment(NamedTuple):
    """Operations to run in order, and the scalars that are wanted from them."""

    order: Sequence[Scalar]
    wanted: Sequence[Scalar]
    hopeful: bool = False
    """Whether to assume that no rare case occurs."""

    @property
    def inputs(self) -> list[Scalar]:
        """The inputs that it reads."""
        used = [*(operand for scalar in self.order for operand in scalar.operands), *self.wanted]
        return list(dict.fromkeys(scalar for scalar in used if scalar.operation == "input"))

    def run(
        self,
        inputs: Mapping[Scalar, Any],
        constant: Callable[[Any, np.dtype], Any],
        operation: Callable[[Scalar, list[Any]], Any],
    ) -> list[Any]:
        """Run it on a target's own values, given how that makes constants and results."""
        values = dict(inputs)

        def read(scalar: Scalar) -> Any:
            if scalar not in values:
                values[scalar] = constant(scalar.detail, scalar.dtype)
            return values[scalar]

        for scalar in self.order:
            operands = list(map(read, scalar.operands))
            assumed = self.hopeful and scalar.operation == "unless"
            values[scalar] = operands[1] if assumed else operation(scalar, operands)
        return list(map(read, self.wanted))
