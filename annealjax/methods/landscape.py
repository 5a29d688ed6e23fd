"""Choi's landscape modification, which flattens the objective above a threshold."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks, tracing
from annealjax.methods import fields

State = dict[str, Array]

USUAL_FORGETTING = 0.01

_NODES = 24


def arctan(excess: Array) -> Array:
    """The paper's modifier. JAX's own function cannot be pickled."""
    return jnp.arctan(excess)


class Force(NamedTuple):
    """What a dynamics feels at one point, where w is the height above the threshold."""

    gradient: Array
    """∇U of the unmodified objective."""
    heat: Array | float = 0.0
    """f(w), which overdamped dynamics adds to the temperature."""
    factor: Array | float = 1.0
    """T(1 + f′(w)) / (f(w) + T), by which inertial dynamics scales the gradient."""
    value: Array | None = None
    """U itself. An optax optimizer has it only if `update` is given `value=`."""


class TracedModifier(eqx.Module):
    """A user's modifier, traced together with its derivative."""

    shape_and_slope: tracing.Traced

    def __call__(self, excess: Array) -> Array:
        return self.shape_and_slope(excess)[0]


class Landscape(eqx.Module):
    """The modification f = lift·modifier, above a threshold that a subclass sets."""

    lift: Array = fields.number("lift", checks.non_negative, default=1.0)
    modifier: Callable[[Array], Array] = fields.function("modifier", default=arctan)

    @abc.abstractmethod
    def init(self, value: Array) -> State:
        """The landscape's part of a replica's state, given the value at the start."""

    @abc.abstractmethod
    def height(self, state: State, value: Array) -> tuple[Array, State]:
        """U - c, and the state once this value has been seen."""

    def force(self, height: Array, gradient: Array, temperature: Array) -> Force:
        """The force at a point that lies `height` above the threshold."""
        above = height > 0
        # Below the threshold f is 0 and the factor is 1, even though arctan′(0) is not 0.
        excess = jnp.where(above, height, 1)
        shape, slope = self.shape_and_slope(excess)
        heat = jnp.where(above, self.lift * shape, 0)
        slope = jnp.where(above, self.lift * slope, 0)
        heated = heat > 0
        share = jnp.where(heated, temperature / jnp.where(heated, heat + temperature, 1), 1)
        return Force(gradient, heat, share * (1 + slope))

    @property
    def is_default(self) -> bool:
        """Whether the modifier is arctan, which needs neither checking nor tracing."""
        return getattr(self.modifier, "func", None) in (arctan, jnp.arctan)

    def traced_modifier(self, dtype: Any) -> TracedModifier:
        """The modifier and its slope as they are now, whatever they close over."""
        if isinstance(self.modifier, TracedModifier):
            return self.modifier
        excess = jax.ShapeDtypeStruct((), dtype)
        return TracedModifier(tracing.trace("modifier", self.shape_and_slope, excess))

    def shape_and_slope(self, excess: Array) -> tuple[Array, Array]:
        """The modifier and its derivative."""
        if isinstance(self.modifier, TracedModifier):
            return self.modifier.shape_and_slope(excess)
        shape, slope = jax.jvp(self.modifier, (excess,), (jnp.ones_like(excess),))
        return shape.astype(excess.dtype), slope.astype(excess.dtype)

    def check_modifier(self) -> None:
        """Refuse a modifier that visibly breaks f(0) = 0 or f′ ≥ 0."""
        if self.is_default:
            return
        with jax.ensure_compile_time_eval():
            values = [self.modifier(jnp.asarray(w)) for w in (0.0, 0.01, 0.1, 1.0, 10.0)]
        if checks.is_traced(values):
            return
        if any(np.shape(value) for value in values):
            raise ValueError("modifier must map one number to one number")
        rises = np.all(np.array(values[1:]) >= np.array(values[:-1]))
        if not (rises and math.isfinite(values[0]) and abs(values[0]) <= 1e-6 * values[-1]):
            raise ValueError("modifier must be 0 at 0 and never decrease, as arctan does")


class FixedThreshold(Landscape):
    """The threshold c is a given number."""

    threshold: Array = fields.number("threshold", checks.finite)

    def init(self, value: Array) -> State:
        return {}

    def height(self, state: State, value: Array) -> tuple[Array, State]:
        return value - self.threshold, {}

    def log_weight_above(self, value: Array, old: Array, new: Array) -> Array:
        """H at the old temperature less H at the new, for the part of U above the threshold."""
        height, coldest = jnp.maximum(value - self.threshold, 0), jnp.minimum(old, new)

        def heat(height: Array) -> Array:
            return self.force(height, height, old).heat  # type: ignore[return-value]

        # At a low temperature the integrand falls steeply from 0, so the nodes crowd there.
        top = heat(height)
        span = jnp.log1p(1 + (self.lift * height + top) / coldest)
        nodes, weights = np.array(np.polynomial.legendre.leggauss(_NODES), value.dtype) / 2
        near, growth = height / jnp.expm1(span), jnp.expm1(span * (nodes + 0.5))
        heats = jax.vmap(heat)(near * growth)
        terms = weights * (near * (growth + 1) / (heats + new)) * ((new - old) / (heats + old))
        # One term after another, so that they round alike in every layout.
        return span * sum(terms) + jnp.log1p(top / old) - jnp.log1p(top / new)


def _share_or_none(name: str, value: Any) -> Any:
    return None if value is None else checks.share(name, value)


class RunningMinimum(Landscape):
    """The threshold c is the lowest value that the replica has seen."""

    forgetting: Array | None = fields.number("forgetting", _share_or_none, default=None)
    """None stands for 0, or for `USUAL_FORGETTING` if the objective differs from step to step."""

    def init(self, value: Array) -> State:
        return {"threshold": value}

    def height(self, state: State, value: Array) -> tuple[Array, State]:
        lowest = state["threshold"]
        if self.forgetting is not None:
            lowest = jnp.where(value > lowest, lowest + self.forgetting * (value - lowest), lowest)
        threshold = jnp.where(value < lowest, value, lowest)
        return value - threshold, {"threshold": threshold}
