"""An annealer's hyperparameters as arrays that can be varied."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.engine import user_parts
from annealjax.methods import Annealer, memory
from annealjax.methods.cooling import START_OVER_ENERGY, TracedSchedule

_SAMPLED_STEPS = 64
_NEVER_NEGATIVE = ("energy", "temperature", "lift", "friction", "strength")


def chosen(annealer: Annealer, names: str | Iterable[str]) -> dict[str, Any]:
    """The arrays of the named keywords of a prepared annealer. A schedule gives its own."""
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise ValueError("name at least one hyperparameter")
    settings = annealer.settings
    return {
        name: _arrays(name, settings)
        for name in (checks.choice("hyperparameter", each, settings) for each in names)
    }


def _arrays(name: str, settings: dict[str, Any]) -> Any:
    value = settings[name]
    if name == "coupling" and value is None:
        return np.eye(memory.rows(settings["matrix"]), dtype=settings["step_size"].dtype)[0]
    if name == "start_temperature" and value is None:
        return settings["energy"] * settings["energy"].dtype.type(START_OVER_ENERGY)
    arrays = value.arrays if isinstance(value, TracedSchedule) else value
    if not (eqx.is_inexact_array(value) or (arrays is not value and jax.tree.leaves(arrays))):
        hints = {"matrix": "; A4 has fixed entries", "temperature": "; make it an equinox module"}
        raise ValueError(f"{name} has no numbers to vary{hints.get(name, '')}")
    return arrays


def substituted(annealer: Annealer, parameters: dict[str, Any]) -> Annealer:
    """A prepared annealer with other arrays in place of those that `chosen` gave, unchecked."""
    settings = annealer.settings

    def setting(name: str) -> Any:
        if isinstance(settings[name], TracedSchedule):
            return TracedSchedule(settings[name].function, parameters[name])
        return parameters[name]

    return annealer.with_leaves(**{name: setting(name) for name in parameters})


def scales(annealer: Annealer, steps: int, parameters: dict[str, Any]) -> dict[str, Any]:
    """For each entry of some of `chosen`'s arrays, a change comparable to the entry itself."""
    settings = annealer.settings

    def of(name: str) -> Any:
        if isinstance(settings[name], TracedSchedule):
            return schedule_scale(
                partial(TracedSchedule, settings[name].function), parameters[name], steps
            )
        return natural_scale(annealer, steps, name, parameters[name])

    return {name: of(name) for name in parameters}


def natural_scale(annealer: Annealer, steps: int, name: str, leaf: Any) -> Array:
    """Any fraction of this keeps a positive number positive, and a matrix positive definite."""
    if name == "matrix":
        root = jnp.sqrt(jnp.diag(leaf))
        products = jnp.outer(root, root)
        return products * jnp.linalg.eigvalsh((leaf + leaf.T) / 2 / products)[0]
    if name == "threshold":
        return jnp.maximum(jnp.abs(leaf), energy_unit(annealer, steps))
    if name in ("momentum", "forgetting") and not user_parts.is_users(annealer.dynamics):
        return jnp.minimum(leaf, 1 - leaf)
    if name in _NEVER_NEGATIVE and not checks.is_traced(leaf) and not np.any(leaf):
        raise ValueError(f"{name} is 0, so it cannot be moved to both sides")
    is_positive = jnp.all(leaf > 0) & (name != "coupling")
    return jnp.where(is_positive, leaf, jnp.maximum(jnp.abs(leaf), 1))


def energy_unit(annealer: Annealer, steps: int) -> Array:
    """A change of the objective that a run can feel: its temperature halfway, or else the lift."""
    temperature = annealer.temperature(np.int32(steps // 2))
    return jnp.where(temperature > 0, temperature, annealer.settings.get("lift", 1))


def schedule_scale(build: Callable[[Any], Any], arrays: Any, steps: int) -> Any:
    """The change in each entry that, to first order, at most doubles the schedule's temperature.

    An entry's own size says nothing here: a decay rate of 0.99 cannot be moved by a tenth.
    """
    early = np.geomspace(1, steps, _SAMPLED_STEPS) - 1
    sampled = np.unique(
        np.append(early, np.linspace(0, steps - 1, _SAMPLED_STEPS)).astype(np.int32)
    )

    def log_temperatures(arrays: Any) -> Array:
        temperatures = jax.vmap(build(arrays))(sampled)
        return jnp.log(jnp.where(temperatures > 0, temperatures, 1))

    def scale(slopes: Array, leaf: Array) -> Array:
        steepest = jnp.abs(slopes).max(axis=0)
        return jnp.minimum(1 / steepest, 10 * jnp.maximum(jnp.abs(leaf), 1)).astype(leaf.dtype)

    return jax.tree.map(scale, jax.jacrev(log_temperatures)(arrays), arrays)


def fraction(width: Any) -> float:
    """The checked width of a difference."""
    if checks.positive("width", width) >= 1:
        raise ValueError(f"width is a fraction of the hyperparameter, so below 1; got {width}")
    return float(width)


def half_widths(scales: Any, width: float, directions: int | None) -> Any:
    """How far each entry moves. The entries of an array that move together each move less."""
    return jax.tree.map(lambda x: width * x / (1 if directions is None else x.size**0.5), scales)
