"""How a sweep was made, as attributes that netCDF can hold."""

import dataclasses
import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import equinox as eqx
import jax
import numpy as np

from annealjax import noise, tracing
from annealjax._version import __version__
from annealjax.engine.problem import Problem
from annealjax.engine.record import Record
from annealjax.methods import Annealer, interactions, memory
from annealjax.methods.cooling import START_OVER_ENERGY
from annealjax.methods.factories import method_name
from annealjax.problem.positions import Layout
from annealjax.sweeps.grid import Grid

# Raise this when the names or meanings of stored variables change, and migrate the older files.
FORMAT_VERSION = 1
_LARGEST_LISTED_ARRAY = 1024


def attributes(problem: Problem, grid: Grid, steps: int, success: Any, shared: bool) -> dict:
    """Numbers and text. Anything with structure is JSON."""
    high, low = map(int, noise.key_words(problem.key))
    details = {
        "x0": problem.x0,
        "init": problem.init,
        "state": problem.state,
        "args": problem.args,
        "bounds": problem.bounds,
        "record": Record.of(problem.record),
        "success": success,
        "axes": {axis.name: axis.values for axis in grid.axes},
    }
    return {
        "format_version": FORMAT_VERSION,
        "annealjax_version": __version__,
        "jax_version": jax.__version__,
        "objective": _function_name(problem.fun),
        "steps": steps,
        "key": high * 2**32 + low,
        "noise": "shared" if shared else "independent",
        "dtype": str(Layout.of(problem.x0).dtype),
        **{name: as_json(value) for name, value in details.items()},
    }


def fixed_settings(annealer: Annealer, grid: Grid) -> dict[str, Any]:
    """A batch's method and the keywords that do not vary within it, in the types of JSON."""
    swept = {axis.name for axis in grid.numeric}
    fixed = {name: _plain(x) for name, x in _settings(annealer).items() if name not in swept}
    if "energy" in fixed and fixed.get("start_temperature", 0) is None:
        fixed["start_temperature"] = START_OVER_ENERGY * fixed["energy"]
    return fixed


def as_json(value: Any) -> str:
    """A description that a person can read. Large arrays appear as their digests."""
    return json.dumps(_plain(value), ensure_ascii=False)


def _settings(annealer: Annealer) -> dict[str, Any]:
    settings = {"method": method_name(annealer), **annealer.settings}
    if annealer.interaction:
        settings["interaction"] = interactions.name_of(annealer.interaction)
    if "matrix" in settings:
        settings["matrix"] = memory.name_of(settings["matrix"]) or settings["matrix"]
    return settings


def _plain(value: Any) -> Any:
    if isinstance(value, Annealer):
        return _plain(_settings(value))
    if eqx.is_array(value):
        return _plain_array(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _plain({name: item for name, item in items.items() if item is not None})
    if value is None or isinstance(value, str | int | float):
        return value
    return _function_name(value) if callable(value) else tracing.stable_repr(value)


def _plain_array(value: Any) -> Any:
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.size <= _LARGEST_LISTED_ARRAY and array.dtype.kind in "biuf":
        return array.tolist()
    digest = sha256(array.tobytes()).hexdigest()
    return {"shape": list(array.shape), "dtype": str(array.dtype), "sha256": digest}


def _function_name(function: Any) -> str:
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", None) or getattr(function, "name", None)
    return str(name or type(function).__name__)
