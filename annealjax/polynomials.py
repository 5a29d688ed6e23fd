"""Short polynomials for elementary functions, derived from their series when first needed."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

Series = Callable[[int], float]


def sine(k: int) -> float:
    """sin(x)/x as a series in x²."""
    return (-1) ** k / math.factorial(2 * k + 1)


def cosine(k: int) -> float:
    """cos(x) as a series in x²."""
    return (-1) ** k / math.factorial(2 * k)


def exponential(k: int) -> float:
    """expm1(x)/x as a series in x."""
    return 1 / math.factorial(k + 1)


def inverse_tangent(k: int) -> float:
    """atan(x)/x as a series in x²."""
    return (-1) ** k / (2 * k + 1)


def logarithm(k: int) -> float:
    """log((1 + x)/(1 - x))/x as a series in x²."""
    return 2 / (2 * k + 1)


def logarithm_tail(k: int) -> float:
    """The same series without its first term, and divided by x²."""
    return logarithm(k + 1)


def hyperbolic_sine(k: int) -> float:
    """sinh(x)/x as a series in x²."""
    return abs(sine(k))


def error_function(k: int) -> float:
    """erf(x)/x as a series in x²."""
    return 2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1))


@cache
def economized(series: Series, low: float, high: float, dtype: np.dtype) -> tuple[float, ...]:
    """The fewest coefficients, lowest first, that follow the series to half an ulp on an interval.

    Each top term is traded for a Chebyshev polynomial of its degree, which is as small as any
    can be there. The constant term is left alone, so that the value at 0 stays exact.
    """
    tail = np.array([series(k) for k in range(1, 26)])
    allowed = np.finfo(dtype).eps / 2 * series(0) / max(-low, high)
    for shape in _chebyshev(len(tail), low, high)[::-1]:
        amount = tail[-1] / shape[-1]
        allowed -= abs(amount)
        if allowed < 0:
            break
        tail = (tail - amount * shape)[:-1]
    return (series(0), *map(float, tail))


def _chebyshev(count: int, low: float, high: float) -> list[np.ndarray]:
    """The coefficients of the first Chebyshev polynomials on an interval, by their recurrence."""
    shapes = [np.ones(1), np.array([-(high + low), 2]) / (high - low)]
    while len(shapes) < count:
        shapes.append(np.convolve(2 * shapes[1], shapes[-1]) - np.append(shapes[-2], [0, 0]))
    return shapes


def horner(x: Any, coefficients: Sequence[float]) -> Any:
    """The polynomial with these coefficients, lowest first, at anything that can multiply."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total
