"""Angles in units of π, and exponentials and logarithms near zero in base 2."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def _reduced(x: Array) -> tuple[Array, Array]:
    """The exact distance to the nearest integer n, and (-1)^n."""
    nearest = jnp.round(x)
    return x - nearest, 1 - 2 * (nearest - 2 * jnp.floor(nearest / 2))


def sinpi(x: Array) -> Array:
    """sin(πx), exactly zero at the integers."""
    rest, sign = _reduced(x)
    return sign * jnp.sin(math.pi * rest)


def cospi(x: Array) -> Array:
    """cos(πx), exactly zero halfway between the integers."""
    rest, sign = _reduced(x)
    return sign * jnp.sin(math.pi * (0.5 - abs(rest)))


RULES: dict[str, Callable[..., Array]] = {
    "sinpi": sinpi,
    "cospi": cospi,
    "tanpi": lambda x: sinpi(x) / cospi(x),
    "asinpi": lambda x: jnp.arcsin(x) / math.pi,
    "acospi": lambda x: jnp.arccos(x) / math.pi,
    "atanpi": lambda x: jnp.arctan(x) / math.pi,
    "atan2pi": lambda y, x: jnp.arctan2(y, x) / math.pi,
    "exp2m1": lambda x: jnp.where(abs(x) < 1, jnp.expm1(x * math.log(2)), jnp.exp2(x) - 1),
    "log2p1": lambda x: jnp.log1p(x) / math.log(2),
}
