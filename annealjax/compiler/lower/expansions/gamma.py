"""ln Γ and its derivative: Stirling's series, after the recurrence has made the argument large."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.compiler.lower.expansions.scaled import cospi, sinpi
from annealjax.polynomials import horner

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
# From which argument on so many terms of the series reach full precision.
_SERIES = {np.dtype(np.float32): (4, 3), np.dtype(np.float64): (10, 7)}


def _raised(x: Array) -> tuple[Array, Array, Array]:
    """A large z, the product p with Γ(z) = p·Γ(x), and its derivative. A negative x is mirrored."""
    x, (large, _) = jnp.where(x < 0, 1 - x, x), _SERIES[x.dtype]
    product, slope = x, jnp.ones_like(x)
    for i in range(1, large):
        product, slope = product * (x + i), slope * (x + i) + product
    is_small = x < large
    z = jnp.where(is_small, x + large, x)
    return z, jnp.where(is_small, product, 1), jnp.where(is_small, slope, 0)


def _terms(x: Array) -> list[tuple[int, float]]:
    return [(2 * k, b) for k, b in enumerate(_BERNOULLI[: _SERIES[x.dtype][1]], 1)]


def _lgamma(x: Array) -> Array:
    z, product, _ = _raised(x)
    inverse = 1 / z
    series = inverse * horner(inverse * inverse, [b / (n * (n - 1)) for n, b in _terms(x)])
    stirling = (z - 0.5) * (jnp.log(z) - 1) + (series + (math.log(2 * math.pi) - 1) / 2)
    sine = abs(sinpi(x)) * (1 / math.pi)
    # One logarithm serves the recurrence and the reflection.
    factor = jnp.log(jnp.where(x < 0, sine / product, product))
    return jnp.where(jnp.isinf(x), np.inf, jnp.where(x < 0, -stirling, stirling) - factor)


def _digamma(x: Array) -> Array:
    z, product, slope = _raised(x)
    inverse = 1 / z
    series = horner(inverse * inverse, [b / n for n, b in _terms(x)])
    direct = jnp.log(z) - inverse * (0.5 + inverse * series) - slope / product
    mirrored = direct - math.pi * cospi(x) / sinpi(x)
    return jnp.where(x > 0, direct, jnp.where(x == jnp.round(x), np.nan, mirrored))


RULES = {"lgamma": _lgamma, "digamma": _digamma}
