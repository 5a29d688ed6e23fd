"""What is known of a scalar's range, which spares guards on such things as a random uniform."""

import math

import numpy as np

from annealjax.compiler.ir.scalar import Op, Scalar

_ANYTHING = -math.inf, math.inf
_DEEPEST = 6


def bounds(x: Scalar, depth: int = _DEEPEST) -> tuple[float, float]:
    """The lowest and highest value, to rounding. Both are infinite if it could be NaN."""
    if x.is_constant:
        return (float(x.value),) * 2 if np.isfinite(x.value) else _ANYTHING
    if not depth or not x.operands:
        return _ANYTHING
    if x.op == Op.SHIFT_RIGHT_LOGICAL and x.operands[1].is_constant and x.operands[1].value:
        return 0, 2 ** (8 * x.dtype.itemsize - int(x.operands[1].value)) - 1
    low, high = bounds(x.operands[0], depth - 1)
    if not 0 <= low <= high < math.inf:
        return _ANYTHING
    if x.dtype.kind != "f":
        is_between_integers = x.op == Op.BITCAST and x.operands[0].dtype.kind != "f"
        return (low, high) if is_between_integers and high <= np.iinfo(x.dtype).max else _ANYTHING
    if x.op == Op.CONVERT and x.operands[0].dtype.kind != "f":
        return low, high
    other = bounds(x.operands[-1], depth - 1)
    if x.op not in (Op.ADD, Op.MUL) or other[0] < 0 or max(high, other[1]) > 2.0**60:
        return _ANYTHING
    if x.op == Op.ADD:
        return low + other[0], high + other[1]
    # A product that is flushed to zero is below its bound.
    lowest = low * other[0]
    return lowest * (lowest > 2.0**-60), high * other[1]
