"""Settings as JSON, and annealers from such settings."""

import dataclasses
import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import equinox as eqx
import jax
import numpy as np

from annealjax import tracing
from annealjax.methods import METHODS, Annealer, Knots, interactions, memory
from annealjax.methods.factories import method_name
from annealjax.problem.objective import function_name

_LARGEST_LISTED_ARRAY = 1024


def as_json(value: Any) -> str:
    """A description that a person can read. Large arrays appear as their digests."""
    return json.dumps(plain(value), ensure_ascii=False)


def settings_of(annealer: Annealer) -> dict[str, Any]:
    """The method's name and its keywords."""
    settings = {"method": method_name(annealer), **annealer.settings}
    if annealer.interaction:
        settings["interaction"] = interactions.name_of(annealer.interaction)
    if "matrix" in settings:
        settings["matrix"] = memory.name_of(settings["matrix"]) or settings["matrix"]
    return settings


def plain(value: Any) -> Any:
    """The same in the types of JSON."""
    if isinstance(value, Annealer):
        return plain(settings_of(value))
    if eqx.is_array(value):
        return _plain_array(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return plain({name: item for name, item in items.items() if item is not None})
    if value is None or isinstance(value, str | int | float):
        return value
    return function_name(value) if callable(value) else tracing.stable_repr(value)


def _plain_array(value: Any) -> Any:
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.size <= _LARGEST_LISTED_ARRAY and array.dtype.kind in "biuf":
        return array.tolist()
    digest = sha256(array.tobytes()).hexdigest()
    return {"shape": list(array.shape), "dtype": str(array.dtype), "sha256": digest}


def value_from(name: str, described: Any) -> Any:
    """The value of a keyword or on an axis that `plain` described, as far as that was data."""
    if not isinstance(described, dict):
        return described
    if name == "method":
        return annealer_from(described)
    if name == "interaction":
        return interactions.KINDS["exchange" if "hottest" in described else "resample"](**described)
    return Knots(**described) if described.keys() == {"steps", "temperatures"} else described


def annealer_from(settings: Mapping[str, Any]) -> Annealer:
    """The annealer that `settings_of` described, or an error that names what was not data."""
    keywords = {name: value for name, value in settings.items() if value is not None}
    method, kind = keywords.pop("method"), interactions.KINDS.get(keywords.pop("interaction", ""))
    if method not in METHODS:
        raise ValueError(f"the dynamics {method} is code, which was not stored")
    joint = {name: keywords.pop(name) for name in interactions.KEYWORDS if name in keywords}
    if keywords.get("modifier") == "arctan":
        del keywords["modifier"]
    keywords = {name: value_from(name, value) for name, value in keywords.items()}
    for name, value in keywords.items():
        is_function = name in ("temperature", "modifier") and isinstance(value, str)
        if is_function or isinstance(value, dict):
            raise ValueError(f"{name} was a function or a large array, which was not stored")
    return METHODS[method](**keywords).replace(interaction=kind(**joint) if kind else None)
