"""Cooling schedules: the temperature at each step."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks, tracing
from annealjax.methods import fields

KEYWORDS = ("energy", "start_temperature", "temperature")
START_OVER_ENERGY = 5.0
"""T₀/E, unless T₀ is given."""

_ROUNDING = 1e-5


class Cooling(eqx.Module):
    """A temperature for every step."""

    @abc.abstractmethod
    def __call__(self, step: Array, step_size: Array) -> Array:
        """The temperature at an integer step count."""


class Logarithmic(Cooling):
    """T(t) = 1 / (1/T₀ + ln(1 + t)/E), which is E/ln t for large t and finite at t = 0."""

    energy: Array = fields.number("energy", checks.non_negative)
    start_temperature: Array | None = fields.number(
        "start_temperature", checks.positive_or_none, default=None
    )
    """None stands for 5E, and follows E when that is swept or tuned."""

    def __call__(self, step: Array, step_size: Array) -> Array:
        # Time comes from the count, since a float32 sum of step sizes drifts by percents.
        time = jnp.asarray(step).astype(step_size.dtype) * step_size
        start = self.start_temperature
        at_start = 1 / START_OVER_ENERGY if start is None else self.energy / start
        denominator = at_start + jnp.log1p(time)
        return self.energy / jnp.where(denominator > 0, denominator, 1)


class Constant(Cooling):
    """One temperature throughout."""

    temperature: Array = fields.number("temperature", checks.non_negative)

    def __call__(self, step: Array, step_size: Array) -> Array:
        return self.temperature


class Scheduled(Cooling):
    """A user's function of the step count, such as an optax schedule."""

    temperature: Callable[[Array], Any] = fields.function("temperature")

    def __call__(self, step: Array, step_size: Array) -> Array:
        temperature = jnp.asarray(self.temperature(step), step_size.dtype)
        if temperature.shape:
            raise ValueError(f"temperature must return one number, got shape {temperature.shape}")
        # A schedule that falls to zero can miss it by a rounding error of the height it fell from.
        is_zero = (temperature < 0) & (temperature >= -_ROUNDING * self._highest_up_to(step))
        return jnp.where(is_zero, 0, temperature)

    def _highest_up_to(self, step: Array) -> Array:
        earlier = jnp.asarray(np.append(0, 2 ** np.arange(31)), np.int32)
        temperatures = jax.lax.stop_gradient(jax.vmap(self.temperature)(earlier))
        return jnp.where((earlier <= step) & (temperatures > 0), temperatures, 0).max()


class TracedSchedule(eqx.Module):
    """A user's schedule made ready for a run. If it was a module, its arrays are still leaves."""

    function: tracing.Traced
    arrays: Any

    @classmethod
    def of(cls, schedule: Callable[[Array], Any], dtype: Any) -> "TracedSchedule":
        """Trace a schedule as it is now, whatever it closes over."""
        if isinstance(schedule, TracedSchedule):
            return schedule
        arrays, rest = eqx.partition(schedule, eqx.is_inexact_array)
        arrays, step = (
            jax.tree.map(lambda x: x.astype(dtype), arrays),
            jax.ShapeDtypeStruct((), np.int32),
        )
        function = tracing.trace("temperature", lambda a, n: eqx.combine(a, rest)(n), arrays, step)
        return cls(function, arrays)

    def __call__(self, step: Array) -> Any:
        return self.function(self.arrays, step)


class Knots(eqx.Module):
    """A schedule for `temperature=` whose logarithm runs straight from knot to knot.

    Args:
        steps: The step count at each knot, rising.
        temperatures: The temperature at each knot, which must be positive.
    """

    steps: tuple[int, ...] = eqx.field(static=True)
    temperatures: Array

    def __init__(self, steps: Sequence[int], temperatures: Any) -> None:
        self.steps = tuple(checks.count("each step of the knots", step, 0) for step in steps)
        self.temperatures = checks.real_array("temperatures", temperatures)
        if self.temperatures.shape != (len(self.steps),) or not (np.diff(self.steps) > 0).all():
            raise ValueError("knots need rising steps, and one temperature for each")
        if not checks.is_traced(self.temperatures) and not (self.temperatures > 0).all():
            raise ValueError("the temperature at each knot must be positive")

    def __call__(self, step: Array) -> Array:
        logs = jnp.log(self.temperatures)
        return jnp.exp(
            jnp.interp(jnp.asarray(step, logs.dtype), np.array(self.steps, logs.dtype), logs)
        )


def from_keywords(**keywords: Any) -> Cooling:
    """The schedule that `energy=` and `start_temperature=`, or `temperature=`, describe."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if ("energy" in given) == ("temperature" in given):
        raise ValueError("give either energy (logarithmic cooling) or temperature, and not both")
    if "energy" in given:
        return Logarithmic(**given)
    if "start_temperature" in given:
        raise ValueError("start_temperature belongs to energy=, and has no effect on temperature=")
    return Scheduled(**given) if callable(given["temperature"]) else Constant(**given)


def overridden(keywords: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The keywords with changes made, where a new kind of cooling displaces the old."""
    displaced = {"temperature"} if "energy" in changes else set()
    displaced |= {"energy", "start_temperature"} if "temperature" in changes else set()
    return {name: value for name, value in keywords.items() if name not in displaced} | changes
