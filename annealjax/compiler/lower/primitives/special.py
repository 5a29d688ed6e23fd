"""Inverse, hyperbolic and error functions and float64 powers, built on `elementary`."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from annealjax import polynomials
from annealjax.compiler.ir.scalar import Op, Scalar, apply, convert, fallback_if, select
from annealjax.compiler.lower.primitives import elementary
from annealjax.compiler.lower.primitives.elementary import atan, bits, flip_sign, log1p, series

# Beyond this x² + 1 is x², and beyond the next erfc underflows.
_LARGE, _LAST_ERFC = 2.0**28, 28.0
_ERFC_CENTRE = 3.0


def _sqrt(x: Scalar) -> Scalar:
    return apply(Op.SQRT, x)


def _fma(x: Scalar, y: Scalar | float, z: Scalar) -> Scalar:
    return apply(Op.FMA, x, y, z)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    """The angle of the point (x, y)."""
    # Two zeros or two infinities have no quotient.
    diagonal = select(apply(Op.EQ, y, 0), abs(y), 1)
    angle = atan(select(apply(Op.EQ, abs(x), abs(y)), diagonal, abs(y) / abs(x)))
    return flip_sign(select(bits(x) < 0, math.pi - angle, angle), bits(y))


def asin(x: Scalar) -> Scalar:
    """The inverse sine."""
    return atan(x / _sqrt(_fma(-x, x, x.graph.constant(1, x.dtype))))


def acos(x: Scalar) -> Scalar:
    """The inverse cosine."""
    return 2 * atan(_sqrt((1 - x) / (1 + x)))


def sinh(x: Scalar) -> Scalar:
    """The hyperbolic sine."""
    half, near = elementary.half_exp(abs(x)), x * series(polynomials.hyperbolic_sine, x * x, 0, 1)
    return select(abs(x) < 1, near, flip_sign(half - 0.25 / half, bits(x)))


def cosh(x: Scalar) -> Scalar:
    """The hyperbolic cosine."""
    half = elementary.half_exp(abs(x))
    return half + 0.25 / half


def asinh(x: Scalar) -> Scalar:
    """The inverse hyperbolic sine."""
    size = abs(x)
    return flip_sign(_log1p_or_log_of_twice(size + x * x / (1 + _sqrt(1 + x * x)), size), bits(x))


def acosh(x: Scalar) -> Scalar:
    """The inverse hyperbolic cosine."""
    excess = x - 1
    return select(x < 1, math.nan, _log1p_or_log_of_twice(excess + _sqrt(excess * (x + 1)), x))


def _log1p_or_log_of_twice(usual: Scalar, x: Scalar) -> Scalar:
    logarithm = log1p(select(x > _LARGE, x - 1, usual))
    return select(x > _LARGE, logarithm + math.log(2), logarithm)


def atanh(x: Scalar) -> Scalar:
    """The inverse hyperbolic tangent."""
    size = abs(x)
    return flip_sign(0.5 * log1p(2 * (size / (1 - size))), bits(x))


def erf(x: Scalar) -> Scalar:
    """The error function."""
    near = x * series(polynomials.error_function, x * x, 0, 1)
    return select(abs(x) < 1, near, flip_sign(1 - _tail(abs(x)), bits(x)))


def erfc(x: Scalar) -> Scalar:
    """1 - erf(x)."""
    tail = _tail(abs(x))
    return select(x < 0, 2 - tail, tail)


def _tail(x: Scalar) -> Scalar:
    """erfc(x) for x from 0 up. exp(x²)·erfc(x) is smooth in a variable that maps ∞ to 1."""
    x = select(x > _LAST_ERFC, _LAST_ERFC, x)
    inverse, square = 1 / (x + _ERFC_CENTRE), x * x
    smooth = polynomials.horner((x - _ERFC_CENTRE) * inverse, _tail_coefficients(x.dtype)) * inverse
    return _fma(-smooth, _fma(x, x, -square), smooth) * elementary.exp(-square)


@cache
def _tail_coefficients(dtype: np.dtype) -> list[float]:
    # Imported here, since few objectives need it.
    from scipy.special import erfcx

    def smooth(t: np.ndarray) -> np.ndarray:
        x = _ERFC_CENTRE * (1 + t) / (1 - t)
        return erfcx(x) * (x + _ERFC_CENTRE)

    # Many more points than coefficients average out the rounding of the values.
    nodes = np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    degree = 23 if dtype == np.float64 else 10
    fit = Chebyshev.fit(nodes, smooth(nodes), degree, domain=[-1, 1]).convert(kind=Polynomial)
    correction = Polynomial.fit(nodes, smooth(nodes) - fit(nodes), 6, domain=[-1, 1])
    return list(map(float, (fit + correction).coef.real))


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """base to the power exponent."""
    if exponent.is_constant and exponent.value in range(-4, 9):
        return elementary.integer_power(base, int(exponent.value))
    is_whole, exponent = exponent.dtype.kind != "f", convert(exponent, base.dtype)
    size, is_usual = (_wide_power if base.dtype == np.float64 else _narrow_power)(
        abs(base), exponent
    )
    if is_whole:
        is_odd = apply(Op.NE, apply(Op.ROUND, exponent * 0.5), exponent * 0.5)
        size = select(is_odd, flip_sign(size, bits(base)), size)
    else:
        is_usual &= bits(base) >= 0
    return fallback_if(~is_usual, size, "pow", base, exponent)


def _narrow_power(base: Scalar, exponent: Scalar) -> tuple[Scalar, Scalar]:
    """The power of a positive float32, and whether that is right."""
    # The product needs more digits than the result, and float64 has them.
    product = convert(exponent, np.float64) * elementary.log(convert(base, np.float64))
    return convert(elementary.exp(product), base.dtype), apply(Op.EQ, product, product)


def _wide_power(base: Scalar, exponent: Scalar) -> tuple[Scalar, Scalar]:
    high, low, of_mantissa = _precise_log(base)
    product = exponent * high
    error = _fma(exponent, low, _fma(exponent, high, -product))
    rough = elementary.exp(product)
    is_usual = (base >= np.finfo(float).tiny) & (base < math.inf) & (abs(product) < 700)
    is_usual &= abs(exponent * of_mantissa) < 64
    # Clipping makes zeros common, and the library takes one lane at a time.
    is_of_zero = apply(Op.EQ, base, 0) & (exponent >= 0)
    of_zero = convert(apply(Op.EQ, exponent, 0), base.dtype)
    return select(is_of_zero, of_zero, _fma(rough, error, rough)), is_usual | is_of_zero


def _precise_log(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """log x as a sum of two floats, and about the share of it that limits its precision."""
    twos, mantissa = elementary.split_mantissa(x)
    below, above = mantissa - 1, mantissa + 1
    ratio = below / above
    square, dropped = ratio * ratio, mantissa - (above - 1)
    ratio_error = _fma(-ratio, dropped, _fma(-ratio, above, below)) / above
    tail = ratio * square * series(polynomials.logarithm_tail, square, 0, 0.0295)
    tail += 2 * ratio_error * (1 + square) + twos * _LN_2_LOW
    # The first product is exact, so the second line finds all that the first sum dropped.
    whole, doubled = twos * _LN_2_HIGH, ratio + ratio
    rough = whole + doubled
    tail += (whole - rough) + doubled
    high = rough + tail
    return high, tail - (high - rough), doubled


_LN_2_HIGH = math.floor(elementary.LN_2 * 2**40) / 2**40
_LN_2_LOW = float(elementary.LN_2 - Fraction(_LN_2_HIGH))
