"""JAX's elementwise primitives, each as a function of scalars."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from jax import Array, lax
from jax.extend import core

from annealjax.compiler.ir.scalar import (
    BOOL,
    FOLDS,
    Op,
    Scalar,
    apply,
    bitcast,
    convert,
    library,
    select,
)
from annealjax.compiler.lower.primitives import elementary, special


class Rule(NamedTuple):
    """How to build a primitive, from its operands and the named parameters."""

    build: Callable[..., Scalar]
    size: int = 1
    """About how many operations it adds to the program."""
    parameters: tuple[str, ...] = ()


_approximate = core.Primitive("approximate")
_approximate.def_abstract_eval(lambda x, function: x)


def approximate(function: str, x: Array) -> Array:
    """A GPU's own float32 "log2", "sqrt", "sin" or "cos", good to about 1e-6. Only it has them."""
    return _approximate.bind(x, function=function)


def _is_float(x: Scalar) -> bool:
    return x.dtype.kind == "f"


def _divide(x: Scalar, y: Scalar) -> Scalar:
    if _is_float(x):
        return x / y
    all_ones = ~x.graph.constant(0, x.dtype)
    return select(apply(Op.EQ, y, 0), all_ones, x / _safe_divisor(x, y))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    if _is_float(x):
        return elementary.remainder(x, y)
    return select(apply(Op.EQ, y, 0), x, apply(Op.REM, x, _safe_divisor(x, y)))


def _safe_divisor(x: Scalar, y: Scalar) -> Scalar:
    """1 in place of the divisors on which the processor would trap."""
    traps = apply(Op.EQ, y, 0)
    if x.dtype.kind == "i":
        traps |= apply(Op.EQ, y, -1) & apply(Op.EQ, x, np.iinfo(x.dtype).min)
    return select(traps, 1, y)


def _shift(op: Op, x: Scalar, amount: Scalar) -> Scalar:
    """Shifts by the full width or more, which processors leave undefined, empty the word."""
    width = 8 * x.dtype.itemsize
    inside = (amount >= 0) & (amount < width)
    if op == Op.SHIFT_RIGHT_ARITHMETIC:
        return apply(op, x, select(inside, amount, width - 1))
    return select(inside, apply(op, x, amount & (width - 1)), 0)


def _sign(x: Scalar) -> Scalar:
    # Zeros and NaN are their own sign.
    return select(x > 0, 1, x if x.dtype.kind == "u" else select(x < 0, -1, x))


def _select_n(which: Scalar, *cases: Scalar) -> Scalar:
    if which.dtype == BOOL:
        return select(which, cases[-1], cases[0])
    return reduce(
        lambda rest, i: select(which >= i, cases[i], rest), range(1, len(cases)), cases[0]
    )


def _round(x: Scalar, rounding_method: lax.RoundingMethod) -> Scalar:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return apply(Op.ROUND, x)
    return elementary.round_half_away(x)


def _extreme(op: Op, x: Scalar, y: Scalar) -> Scalar:
    if x.dtype == BOOL:
        return x | y if op == Op.MAX else x & y
    return apply(op, x, y)


def _multiply(x: Scalar, y: Scalar, out_dtype: np.dtype | None = None) -> Scalar:
    return x * y if out_dtype is None else convert(x, out_dtype) * convert(y, out_dtype)


def _identity(x: Scalar) -> Scalar:
    return x


def _horner(x: Scalar, *coefficients: Scalar) -> Scalar:
    return reduce(lambda total, term: total * x + term, reversed(coefficients))


def log_add_exp(x: Scalar, y: Scalar) -> Scalar:
    """log(exp(x) + exp(y)), without overflow."""
    gap = x - y
    usual = apply(Op.MAX, x, y) + elementary.log1p(elementary.exp(-abs(gap)))
    return select(apply(Op.NE, gap, gap), x + y, usual)


LIBRARY = ("cbrt",)
_SPECIAL = {
    **dict.fromkeys(("asin", "acos", "atan2", "sinh", "cosh", "atanh"), 35),
    **dict.fromkeys(("asinh", "acosh", "erf", "erfc"), 50),
}
_DIRECT = (*FOLDS, Op.SQRT, Op.FLOOR, Op.CEIL, Op.FMA)
_SHIFTS = (Op.SHIFT_LEFT, Op.SHIFT_RIGHT_LOGICAL, Op.SHIFT_RIGHT_ARITHMETIC)
_IDENTITIES = ("copy", "stop_gradient", "name", "reshard")

RULES: dict[str, Rule] = {
    **{op.value: Rule(partial(apply, op)) for op in _DIRECT},
    **{name: Rule(partial(library, name), 10) for name in LIBRARY},
    **{name: Rule(getattr(special, name), size) for name, size in _SPECIAL.items()},
    **{op.value: Rule(partial(_shift, op)) for op in _SHIFTS},
    **{op.value: Rule(partial(_extreme, op), 2) for op in (Op.MAX, Op.MIN)},
    **{name: Rule(_identity, 0) for name in _IDENTITIES},
    "approximate": Rule(
        lambda x, function: library(f"approximate_{function}", x), 1, ("function",)
    ),
    "add_any": Rule(partial(apply, Op.ADD)),
    "lt": Rule(elementary.less),
    "mul": Rule(_multiply, 1, ("out_dtype",)),
    "div": Rule(_divide, 2),
    "rem": Rule(_remainder, 15),
    "fmuladd": Rule(lambda x, y, z: x * y + z),
    "polynomial": Rule(_horner, 8),
    "square": Rule(lambda x: x * x),
    "one_minus_square": Rule(lambda x: (1 + x) * (1 - x), 3),
    "rsqrt": Rule(lambda x: 1 / apply(Op.SQRT, x), 4),
    "sign": Rule(_sign, 4),
    "round": Rule(_round, 2, ("rounding_method",)),
    "clamp": Rule(lambda low, x, high: apply(Op.MIN, apply(Op.MAX, x, low), high), 4),
    "is_finite": Rule(lambda x: abs(x) < np.inf, 2),
    "select_n": Rule(_select_n),
    "convert_element_type": Rule(convert, 1, ("new_dtype",)),
    "bitcast_convert_type": Rule(bitcast, 0, ("new_dtype",)),
    "integer_pow": Rule(elementary.integer_power, 3, ("y",)),
    "pow": Rule(special.power, 80),
    "sin": Rule(elementary.sin, 20),
    "cos": Rule(elementary.cos, 20),
    "tan": Rule(lambda x: elementary.sin(x) / elementary.cos(x), 40),
    "atan": Rule(elementary.atan, 25),
    "exp": Rule(elementary.exp, 25),
    "exp2": Rule(elementary.exp2, 25),
    "expm1": Rule(elementary.expm1, 45),
    "tanh": Rule(elementary.tanh, 28),
    "logistic": Rule(elementary.logistic, 28),
    "log": Rule(elementary.log, 22),
    "log2": Rule(elementary.log2, 22),
    "log1p": Rule(elementary.log1p, 30),
}
