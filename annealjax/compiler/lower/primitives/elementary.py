"""Elementary functions as plain arithmetic, so that they run in every vector lane at once.

Each reduces its argument to a short interval and evaluates a polynomial there. They hold for
float32 and float64 over the whole range, to a few ulp.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from annealjax import polynomials
from annealjax.compiler.ir.scalar import (
    Op,
    Scalar,
    apply,
    bitcast,
    convert,
    fallback_if,
    select,
)
from annealjax.compiler.lower.primitives.ranges import bounds

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
LN_2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")


def sin(x: Scalar) -> Scalar:
    """The sine."""
    return fallback_if(_is_huge_angle(x), _sine_of_quadrant(x, 0), "sin", x)


def cos(x: Scalar) -> Scalar:
    """The cosine."""
    return fallback_if(_is_huge_angle(x), _sine_of_quadrant(x, 1), "cos", x)


def _is_huge_angle(x: Scalar) -> Scalar:
    """Past this, three floats of π/2 no longer place the angle within its quadrant."""
    return abs(x) > (2.0**17 if x.dtype == np.float32 else 2.0**30)


def _sine_of_quadrant(x: Scalar, quarter_turns: int) -> Scalar:
    """sin(x + quarter_turns·π/2). The graph shares the work between sine and cosine."""
    rest, quadrant = _reduce_to_low_bits(x, _HALF_PI, 3, _rounder(x))
    square = rest * rest
    sine = rest * series(polynomials.sine, square, 0, 0.63)
    cosine = series(polynomials.cosine, square, 0, 0.63)
    even = apply(Op.EQ, quadrant & 1, 0)
    magnitude = select(even, cosine, -sine) if quarter_turns else select(even, sine, cosine)
    return flip_sign(magnitude, quadrant << (8 * x.dtype.itemsize - 2))


def exp(x: Scalar) -> Scalar:
    """The exponential."""
    result = _exp_over_power_of_two(x, 0)
    x.graph.fractions.update([result] * _is_minus_abs(x))
    return result


def half_exp(x: Scalar) -> Scalar:
    """exp(x)/2, which overflows later."""
    return _exp_over_power_of_two(x, 1)


def _exp_over_power_of_two(x: Scalar, halvings: int) -> Scalar:
    rest, scale = _reduce_exponent(x, LN_2, 2, halvings)
    return _twice_exp(rest) * scale


def exp2(x: Scalar) -> Scalar:
    """2 to the power x."""
    rest, scale = _reduce_exponent(x, Fraction(1), 1, 0)
    return _twice_exp(rest * math.log(2)) * scale


def _reduce_exponent(x: Scalar, unit: Fraction, parts: int, halvings: int) -> tuple[Scalar, Scalar]:
    """x - k·unit, and 2^(k - 1 - halvings). That is 0 or ∞ just where the result should be."""
    info = np.finfo(x.dtype)
    lowest, highest = (float(k + halvings) * unit for k in (info.minexp, info.maxexp + 1))
    # NaN passes through.
    x = x if _is_minus_abs(x) else select(x > highest, highest, x)
    rounder = _rounder(x) + (info.maxexp - 2 - halvings)
    rest, exponent = _reduce_to_low_bits(select(x < lowest, lowest, x), unit, parts, rounder)
    return rest, bitcast(exponent << info.nmant, x.dtype)


def _twice_exp(x: Scalar) -> Scalar:
    terms = polynomials.economized(polynomials.exponential, -0.35, 0.35, x.dtype)
    return polynomials.horner(x, [2 * term for term in (1, *terms)])


def _is_minus_abs(x: Scalar) -> bool:
    """Whether it is -|y|, as in softplus and logaddexp."""
    return x.op == Op.NEG and x.operands[0].op == Op.ABS


def logistic(x: Scalar) -> Scalar:
    """1 / (1 + exp(-x)), from the exponential that softplus has too."""
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


def expm1(x: Scalar) -> Scalar:
    """exp(x) - 1."""
    return select(x > 40, exp(x), _moderate_expm1(select(x < -40, -40, x)))


def tanh(x: Scalar) -> Scalar:
    """The hyperbolic tangent."""
    doubled = 2 * abs(x)
    growth = _moderate_expm1(select(doubled > 40, 40, doubled))
    return flip_sign(growth / (growth + 2), bits(x))


def _moderate_expm1(x: Scalar) -> Scalar:
    info = np.finfo(x.dtype)
    rest, exponent = _reduce_to_low_bits(x, LN_2, 2, _rounder(x) + (info.maxexp - 1))
    scale = bitcast(exponent << info.nmant, x.dtype)
    # Written as a difference, so that -0 stays -0.
    return scale * (rest * series(polynomials.exponential, rest, -0.35, 0.35)) - (1 - scale)


def log(x: Scalar) -> Scalar:
    """The natural logarithm."""
    power, rest = _split_logarithm(x)
    return _guard_logarithm(x, power * math.log(2) + rest)


def log2(x: Scalar) -> Scalar:
    """The logarithm to base 2."""
    power, rest = _split_logarithm(x)
    return _guard_logarithm(x, rest * (1 / math.log(2)) + power)


def log1p(x: Scalar) -> Scalar:
    """log(1 + x)."""
    if x in x.graph.fractions:
        ratio = x / (2 + x)
        return ratio * series(polynomials.logarithm, ratio * ratio, 0, 1 / 9)
    total = 1 + x
    power, mantissa = split_mantissa(total)
    # Near 0, x has digits that the total has lost.
    excess = select(apply(Op.EQ, power, 0), x, mantissa - 1)
    return _guard_logarithm(total, _near_log1p(excess, mantissa) - (0 - power) * math.log(2))


def split_mantissa(x: Scalar) -> tuple[Scalar, Scalar]:
    """k and m, where x = 2^k·m and m lies between √½ and √2."""
    digits = np.finfo(x.dtype).nmant
    lowest = np.sqrt(x.dtype.type(0.5)).view(_integer_type(x))
    power = (bits(x) - lowest) >> digits
    return convert(power, x.dtype), bitcast(bits(x) - (power << digits), x.dtype)


def _split_logarithm(x: Scalar) -> tuple[Scalar, Scalar]:
    power, mantissa = split_mantissa(x)
    return power, _near_log1p(mantissa - 1, mantissa)


def _near_log1p(excess: Scalar, mantissa: Scalar) -> Scalar:
    ratio = excess / (mantissa + 1)
    return ratio * series(polynomials.logarithm, ratio * ratio, 0, 0.0295)


def _guard_logarithm(x: Scalar, usual: Scalar) -> Scalar:
    tiny, minus_infinity = np.finfo(x.dtype).tiny, x.graph.constant(-math.inf, x.dtype)
    if bounds(x)[0] >= tiny and bounds(x)[1] < np.finfo(x.dtype).max:
        return usual
    if_not_positive = select(x > -tiny, minus_infinity, math.nan)
    return select(x >= tiny, select(x < math.inf, usual, x), if_not_positive)


def integer_power(x: Scalar, y: int) -> Scalar:
    """x to a whole power, by repeated squaring."""
    if y < 0:
        return 1 / integer_power(x, -y)
    if y == 0:
        return x.graph.constant(1, x.dtype)
    rest = integer_power(x * x, y // 2)
    return rest * x if y % 2 else rest


def atan(x: Scalar) -> Scalar:
    """The inverse tangent, measured from the nearest of 0, π/4 and π/2."""
    size = abs(x)
    low, high = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    numerator = select(low, size, select(high, -1, size - 1))
    rest = numerator / select(low, 1, select(high, size, size + 1))
    offset = select(low, 0, select(high, x.graph.constant(math.pi / 2, x.dtype), math.pi / 4))
    angle = rest * series(polynomials.inverse_tangent, rest * rest, 0, 0.172) + offset
    return flip_sign(angle, bits(x))


def remainder(x: Scalar, y: Scalar) -> Scalar:
    """What is left of x after taking out whole multiples of y; exact, with the sign of x."""
    quotient = apply(Op.FLOOR, abs(x) / abs(y))
    rest = apply(Op.FMA, -quotient, abs(y), abs(x))
    return fallback_if(~((rest >= 0) & (rest < abs(y))), flip_sign(rest, bits(x)), "rem", x, y)


def less(x: Scalar, y: Scalar) -> Scalar:
    """x < y. Whether a quotient is below 1 is known exactly without dividing."""
    if not (x.op == Op.DIV and x.dtype.kind == "f" and y.is_constant and y.value == 1):
        return x < y
    dividend, divisor = flip_sign(x.operands[0], bits(x.operands[1])), abs(x.operands[1])
    # The second test fails for -∞ / ∞, which is NaN.
    return (dividend < divisor) & (dividend + divisor >= -math.inf)


def round_half_away(x: Scalar) -> Scalar:
    """The nearest whole number, with ties away from zero."""
    below = apply(Op.FLOOR, abs(x))
    return flip_sign(select(abs(x) - below >= 0.5, below + 1, below), bits(x))


def _reduce_to_low_bits(
    x: Scalar, period: Fraction, parts: int, rounder: np.floating
) -> tuple[Scalar, Scalar]:
    """x - k·period for the nearest k, and an integer with k added to the rounder's low bits."""
    shifted = apply(Op.FMA, x, float(1 / period), rounder)
    multiple = shifted - rounder
    for part in _split(period, x.dtype, parts):
        x = apply(Op.FMA, multiple, -part, x)
    return x, bits(shifted)


def _rounder(x: Scalar) -> np.floating:
    """Adding this pushes the fraction out of a float, and leaves the rest in its lowest bits."""
    return x.dtype.type(1.5 * 2.0 ** np.finfo(x.dtype).nmant)


@cache
def _split(value: Fraction, dtype: np.dtype, parts: int) -> tuple[float, ...]:
    """Floats that sum to the value. All are positive, so that reducing -0 gives -0."""
    if not parts:
        return ()
    unit = Fraction(2) ** (math.floor(math.log2(value)) - np.finfo(dtype).nmant)
    part = value // unit * unit
    return (float(part), *_split(value - part, dtype, parts - 1))


def series(terms: polynomials.Series, x: Scalar, low: float, high: float) -> Scalar:
    """A power series, for x in an interval."""
    return polynomials.horner(x, polynomials.economized(terms, low, high, x.dtype))


def _integer_type(x: Scalar) -> np.dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def bits(x: Scalar) -> Scalar:
    """A float's bits as a signed integer."""
    return bitcast(x, _integer_type(x))


def flip_sign(x: Scalar, signs: Scalar) -> Scalar:
    """-x where the integer `signs` is negative."""
    return bitcast(bits(x) ^ (signs & np.iinfo(signs.dtype).min), x.dtype)
