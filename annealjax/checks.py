"""Checks of user input, with errors that name the setting."""

import contextlib
import dataclasses
import difflib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import mlir


def is_traced(tree: Any) -> bool:
    """Whether any leaf is inside `jit`, `vmap` or `grad`, where its value cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_staging() -> bool:
    """Whether JAX is recording operations, as under `jit`, even those on known values."""
    return is_traced(_probe.bind())


_probe = core.Primitive("annealjax_probe")
_probe.def_impl(lambda: np.int32(0))
_probe.def_abstract_eval(lambda: jax.core.ShapedArray((), np.int32))
mlir.register_lowering(_probe, mlir.lower_fun(lambda: np.int32(0), multiple_results=False))


def real_array(name: str, value: Any) -> Any:
    """`value` as a float64 array, which a run later rounds once to its own precision."""
    if is_traced(value):
        return jax.numpy.asarray(value, float)
    with contextlib.suppress(TypeError, ValueError):
        if np.asarray(value).dtype != bool:
            return np.asarray(value).astype(float, casting="same_kind")
    raise TypeError(f"{name} must be made of real numbers, got {value!r}")


def finite(name: str, value: Any) -> Any:
    """One finite number, as an array."""
    array = real_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, got shape {array.shape}; sweep tries several")
    if not is_traced(array) and not np.isfinite(array):
        raise ValueError(f"{name} must be finite, got {array}")
    return array


def positive(name: str, value: Any) -> Any:
    """One number above zero, as an array."""
    array = finite(name, value)
    if not is_traced(array) and array <= 0:
        raise ValueError(f"{name} must be positive, got {array:g}")
    return array


def positive_or_none(name: str, value: Any) -> Any:
    """The same for a number that may be left out."""
    return None if value is None else positive(name, value)


def non_negative(name: str, value: Any) -> Any:
    """One number that is zero or more, as an array."""
    array = finite(name, value)
    if not is_traced(array) and array < 0:
        raise ValueError(f"{name} must not be negative, got {array:g}")
    return array


def share(name: str, value: Any) -> Any:
    """One number from 0 to 1, as an array."""
    array = non_negative(name, value)
    if not is_traced(array) and array > 1:
        raise ValueError(f"{name} must be at most 1, got {array:g}")
    return array


def count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number, however it is written: 100000 or 1e5."""
    if is_traced(value):
        raise TypeError(f"{name} sets the size of the run, so it must be static under jit")
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    whole = int(value)  # type: ignore[call-overload]
    if whole < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {whole}")
    return whole


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    """The option that `value` spells, in any letter case."""
    spellings = {option.lower(): option for option in options}
    if isinstance(value, str) and value.lower() in spellings:
        return spellings[value.lower()]
    raise ValueError(f"unknown {name} {value!r}; {suggestion(value, spellings.values())}")


def suggestion(word: Any, options: Iterable[str]) -> str:
    """The end of an error message: the nearest option, or all of them."""
    options = list(options)
    nearest = difflib.get_close_matches(str(word).lower(), options, n=1, cutoff=0.7)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(options)}"


def options[Options](name: str, kind: type[Options], value: Any) -> Options:
    """An instance of the dataclass `kind`, from itself or from a dict of its keywords."""
    if isinstance(value, kind):
        return value
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a {kind.__name__} or a dict, got {value!r}")
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{choice(f"key of {name}", key, known): item for key, item in value.items()})
