"""An annealer's hyperparameters as arrays that can be varied."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from annealjax import checks
from annealjax.methods import Annealer, memory
from annealjax.methods.cooling import TracedSchedule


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
