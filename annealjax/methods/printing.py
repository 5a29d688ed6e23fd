"""An annealer as the call that makes it."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from annealjax import checks
from annealjax.methods import Annealer, Interaction, Knots, memory
from annealjax.methods.factories import method_name

_MOST_NUMBERS = 16


def as_call(annealer: Annealer) -> str:
    """Every keyword that is set, with its value."""
    joint = vars(annealer.interaction) if annealer.interaction else {}
    settings = {name: x for name, x in annealer.settings.items() if name not in joint}
    if "matrix" in settings and not checks.is_traced(settings["matrix"]):
        settings["matrix"] = memory.name_of(settings["matrix"]) or settings["matrix"]
    return _call(method_name(annealer), settings | {"interaction": annealer.interaction})


def _call(name: str, keywords: dict[str, Any]) -> str:
    given = (f"{key}={_shown(value)}" for key, value in keywords.items() if value is not None)
    return f"{name}({', '.join(given)})"


def _shown(value: Any) -> str:
    if isinstance(value, Interaction | Knots):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _call(type(value).__name__, fields)
    if eqx.is_array(value) and not checks.is_traced(value):
        if value.size > _MOST_NUMBERS:
            return f"<array of shape {value.shape}>"
        text = np.array2string(np.asarray(value), separator=",", formatter={"all": "{:.6g}".format})
        return "".join(text.split()).replace(",", ", ")
    return getattr(getattr(value, "func", value), "__name__", None) or repr(value)
