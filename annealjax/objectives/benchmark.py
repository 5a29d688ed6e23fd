"""A test function together with what is known about it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks


class Minimum(NamedTuple):
    """A global minimum. Either part is None where it is not known."""

    value: float | None
    position: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A function of an array, which also knows its domain and its minimum in any dimension."""

    name: str
    function: Callable[[Array], Array] = dataclasses.field(repr=False)
    domain: tuple[float, float]
    """The usual range of every coordinate."""
    minimum: Callable[[int], Minimum] = dataclasses.field(repr=False)
    """The global minimum within the domain, given the number of coordinates."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "__doc__", self.function.__doc__)

    def __call__(self, x: Any) -> Array:
        is_ready = isinstance(x, Array) and x.ndim == 1 and x.dtype.kind == "f"
        return self.function(x if is_ready else jnp.ravel(jnp.asarray(x)) * 1.0)

    def bounds(self, dimension: int) -> list[tuple[float, float]]:
        """The domain as (low, high) pairs."""
        return [self.domain] * dimension


def benchmark(
    domain: tuple[float, float], at: float, each: float = 0.0
) -> Callable[[Callable[[Array], Array]], Benchmark]:
    """Describe a function whose minimum has every coordinate `at`, and is `each` a coordinate."""

    def minimum(dimension: int) -> Minimum:
        return Minimum(each * dimension, np.full(dimension, at))

    return lambda function: Benchmark(function.__name__, function, domain, minimum)


def shift_and_rotate(objective: Benchmark, dimension: int, seed: int = 0) -> Benchmark:
    """The same landscape, turned at random about its minimum and moved within its domain.

    Coordinates are then coupled, and the minimum is no longer at a special point. Points that
    turn out of the original domain read the value at its edge plus their squared distance from
    it, so the minimum stays the global one.
    """
    dimension = checks.count("dimension", dimension)
    random = np.random.default_rng(checks.count("seed", seed, 0))
    factor, triangle = np.linalg.qr(random.normal(size=(dimension, dimension)))
    rotation = factor * np.sign(np.diag(triangle))
    low, high = objective.domain
    target = low + (high - low) * random.uniform(0.25, 0.75, dimension)
    value, known = objective.minimum(dimension)
    centre = np.full(dimension, (low + high) / 2) if known is None else known

    def check(size: int) -> None:
        if size != dimension:
            raise ValueError(f"this objective was rotated in {dimension} dimensions, not {size}")

    def function(x: Array) -> Array:
        check(x.size)
        offset = x - target.astype(x.dtype)
        turned = jnp.matmul(rotation.astype(x.dtype), offset, precision="highest")
        original = turned + centre.astype(x.dtype)
        if known is None:
            return objective.function(original)
        inside = jnp.where(original < low, low, jnp.where(original > high, high, original))
        return objective.function(inside) + jnp.sum((original - inside) ** 2)

    def minimum(size: int) -> Minimum:
        check(size)
        return Minimum(value, None if known is None else target)

    return Benchmark(f"rotated_{objective.name}", function, objective.domain, minimum)
