"""Primitives that combine many elements, unrolled over arrays of scalars."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from annealjax.compiler.ir.scalar import Op, Scalar, apply, convert, select
from annealjax.compiler.lower.primitives import elementwise

Array = np.ndarray
Combine = Callable[[Scalar, Scalar], Scalar]

COMBINE: dict[str, Combine] = {
    "sum": operator.add,
    "add": operator.add,
    "sub": operator.sub,
    "prod": operator.mul,
    "mul": operator.mul,
    "max": elementwise.RULES["max"].build,
    "min": elementwise.RULES["min"].build,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "logsumexp": elementwise.log_add_exp,
}
_CHAIN = 8


def fold(combine: Combine, terms: Sequence[Scalar]) -> Scalar:
    """Short chains, which fuse with products, joined as a tree, which keeps rounding small."""
    if len(terms) <= _CHAIN:
        return reduce(combine, terms)
    middle = len(terms) // 2
    return combine(fold(combine, terms[:middle]), fold(combine, terms[middle:]))


def _grouped(x: Array, *groups: Sequence[int]) -> Array:
    """x with one axis for each group of its axes."""
    sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return x.transpose(list(itertools.chain(*groups))).reshape(sizes)


def _other_axes(x: Array, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def reduced_rows(x: Array, axes: Sequence[int]) -> Array:
    """x with one row for each result of a reduction."""
    return _grouped(x, _other_axes(x, axes), axes)


def matrices(x: Array, summed: tuple, batch: tuple) -> Array:
    """An operand of a product as a batch of matrices, with the summed axes along their rows."""
    return _grouped(x, batch, _other_axes(x, (*summed, *batch)), summed)


def identity(operation: str, dtype: np.dtype) -> Any:
    """The value that combining leaves anything else unchanged by."""
    if operation in ("max", "min") and dtype.kind == "f":
        return np.inf if operation == "min" else -np.inf
    if operation in ("max", "min") and dtype.kind != "b":
        return getattr(np.iinfo(dtype), "max" if operation == "min" else "min")
    return ~dtype.type(0) if operation in ("and", "min") else int(operation == "prod")


def _reduce(combine: Combine, x: Array, *, axes: tuple, **_: Any) -> list[Scalar]:
    return [fold(combine, list(row)) for row in reduced_rows(x, axes)]


def _accumulate(combine: Combine, x: Array, *, axis: int, reverse: bool) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    rows = np.moveaxis(x, axis, 0)[order]
    totals = np.frompyfunc(combine, 2, 1).accumulate(rows, dtype=object)
    return np.moveaxis(totals[order], 0, axis)


def _locate(beats: Op, x: Array, *, axes: tuple, index_dtype: Any) -> list[Scalar]:
    """The index of the first extreme element, where NaN is the most extreme of all."""

    def search(row: Array) -> Scalar:
        best, index = row[0], row[0].graph.constant(0, np.dtype(index_dtype))
        for i, value in enumerate(row[1:], start=1):
            first_nan = apply(Op.NE, value, value) & apply(Op.EQ, best, best)
            wins = apply(beats, value, best) | first_nan
            best, index = select(wins, value, best), select(wins, i, index)
        return index

    return [search(row) for row in reduced_rows(x, axes)]


def _dot(
    left: Array, right: Array, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> list[Scalar]:
    def inner(row: Array, column: Array) -> Scalar:
        dtype = preferred_element_type or row[0].dtype
        multiply, add = (Op.AND, "or") if dtype == np.bool_ else (Op.MUL, "sum")
        pairs = zip(row, column, strict=True)
        products = [apply(multiply, convert(a, dtype), convert(b, dtype)) for a, b in pairs]
        return fold(COMBINE[add], products)

    batches = zip(*map(matrices, (left, right), *dimension_numbers), strict=True)
    return [inner(row, column) for rows, columns in batches for row in rows for column in columns]


# Each rule gives the elements of its result in row-major order.
RULES: dict[str, Callable[..., Any]] = {
    **{
        f"reduce_{name}": partial(_reduce, COMBINE[name])
        for name in ("sum", "prod", "max", "min", "and", "or", "xor")
    },
    **{
        f"cum{name}": partial(_accumulate, COMBINE[name])
        for name in ("sum", "prod", "max", "min", "logsumexp")
    },
    "argmax": partial(_locate, Op.GT),
    "argmin": partial(_locate, Op.LT),
    "dot_general": _dot,
}
