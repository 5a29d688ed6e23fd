"""Cooling schedules: the temperature at each step."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from annealjax import checks
from annealjax.methods import fields

KEYWORDS = ("energy", "start_temperature", "temperature")


class Cooling(eqx.Module):
    """A temperature for every step."""

    @abc.abstractmethod
    def __call__(self, step: Array, step_size: Array) -> Array:
        """The temperature at an integer step count."""


class Logarithmic(Cooling):
    """T(t) = 1 / (1/T₀ + ln(1 + t)/E), which is E/ln t for large t and finite at t = 0."""

    energy: Array = fields.number("energy", checks.non_negative)
    start_temperature: Array = fields.number("start_temperature", checks.positive, default=5.0)

    def __call__(self, step: Array, step_size: Array) -> Array:
        # Time comes from the count, since a float32 sum of step sizes drifts by percents.
        time = jnp.asarray(step).astype(step_size.dtype) * step_size
        denominator = self.energy / self.start_temperature + jnp.log1p(time)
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
        return temperature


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
