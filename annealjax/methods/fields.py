"""Fields of the methods' modules. Each checks its value, so no invalid method can be built."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from annealjax import checks


def number(name: str, check: Callable[[str, Any], Any], **options: Any) -> Any:
    """A hyperparameter held as an array leaf, so that changing it never recompiles."""
    return eqx.field(converter=partial(check, name), kw_only=True, **options)


def option(name: str, *options: str) -> Any:
    """A static choice among names; the first is the default."""
    converter = partial(checks.choice, name, options=options)
    return eqx.field(static=True, default=options[0], converter=converter, kw_only=True)


def flag(name: str) -> Any:
    """A static switch, which is off unless given."""

    def convert(value: Any) -> bool:
        if np.ndim(value) or np.asarray(value).dtype != bool:
            raise TypeError(f"{name} must be True or False, got {value!r}")
        return bool(value)

    return eqx.field(static=True, default=False, converter=convert, kw_only=True)


def function(name: str, **options: Any) -> Any:
    """A user's function, held as a pytree so that the method can be an argument of `jit`."""

    def convert(value: Any) -> Any:
        if not callable(value):
            raise TypeError(f"{name} must be a function, got {value!r}")
        is_leaf = jax.tree_util.all_leaves([value])
        return jax.tree_util.Partial(value) if is_leaf else value

    return eqx.field(converter=convert, kw_only=True, **options)
