"""The axes of a sweep, as users write them."""

import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax import checks
from annealjax.methods import METHODS, Annealer, interactions
from annealjax.methods.factories import KEYWORDS, OPTIONAL, method_name
from annealjax.problem.objective import is_whole_number

_RESULT_NAMES = (
    *("position", "value", "best_position", "best_value", "tail_mean", "first_hit", "trace"),
    *(
        "diverged",
        "diverged_step",
        "diverged_count",
        "missing",
        "settings",
        "backend",
        "backend_reason",
    ),
    *("success", "success_rate", "success_low", "success_high"),
    *("replica", "coordinate", "step", "criterion"),
)


class Axis(NamedTuple):
    """One dimension of a sweep."""

    name: str
    labels: np.ndarray
    values: list[Any]
    argument: int | None
    """Which of the objective's `args` this is, or None for a hyperparameter."""
    is_static: bool = False
    """Whether even its numbers are part of the program."""

    def at(self, label: Any) -> Any:
        """The value with this label."""
        return self.values[self.labels.tolist().index(label)]

    @property
    def is_init(self) -> bool:
        """Whether its values are starts."""
        return self.name == "init" and self.argument is None

    @property
    def described(self) -> dict[str, Any]:
        """The axis as a dataset's schema has it."""
        labels = {"labels": self.labels.tolist(), "dtype": str(self.labels.dtype)}
        return {"name": self.name, **labels, "is_numeric": self.is_numeric}

    @property
    def is_numeric(self) -> bool:
        """Whether its values differ only in numbers that are inputs of the program."""
        if self.argument is None:
            return not self.is_static and all(_is_number(value) for value in self.values)
        forms = [jax.tree.flatten(value) for value in self.values]
        shapes = {(structure, *map(np.shape, leaves)) for leaves, structure in forms}
        leaves = jax.tree.leaves(self.values)
        return len(shapes) == 1 and all(_is_numbers(x) and not is_whole_number(x) for x in leaves)


def read_axes(
    fun: Callable, annealer: Annealer, args: tuple, axes: Mapping[str, Any]
) -> list[Axis]:
    """Each axis, with its name and labels checked."""
    arguments = argument_names(fun, len(args))
    # A method without these leaves their names to the objective.
    optional = [
        x for x in (*OPTIONAL, "init", "interaction", *interactions.KEYWORDS) if x not in arguments
    ]
    usual = [name for name in KEYWORDS if name not in OPTIONAL]
    settings = [*dict.fromkeys([*usual, *optional, *annealer.settings]), "method"]
    for name in axes:
        _check_name(name, settings, arguments)
    swept = [arguments[name] for name in axes if name in arguments]
    if len(set(swept)) < len(swept):
        raise ValueError("two axes name the same one of args")
    static = {"metropolis", "init", *({"size", "every"} - vars(annealer.dynamics).keys())}
    read = (_axis(name, axes[name], arguments.get(name), args) for name in axes)
    return [axis._replace(is_static=axis.name in static) for axis in read]


def cell_count(axes: Mapping[str, Any]) -> int:
    """How many cells some axes span, without reading their values."""
    if not isinstance(axes, Mapping):
        raise TypeError(f"axes must be a dict such as {{'energy': [0.1, 1.0]}}, got {axes!r}")
    sized = [
        each for each in axes.values() if isinstance(each, Sized) and getattr(each, "ndim", True)
    ]
    return math.prod(map(len, sized))


def _check_name(name: str, settings: list[str], arguments: dict[str, int]) -> None:
    if name not in (*settings, *arguments):
        hint = checks.suggestion(name, [*settings, *arguments])
        raise ValueError(f"cannot sweep {name!r}, which is no keyword and none of args; {hint}")
    if name in arguments and name in (*settings, *_RESULT_NAMES):
        raise ValueError(
            f"{name!r} names an argument of the objective, but also a keyword or a result: "
            f"rename the argument, or call it 'args[{arguments[name]}]'"
        )


def like_argument(value: Any, given: Any) -> Any:
    """A new value for one of `args`, of the kind that was given: 2 in place of 1.0 is 2.0."""
    if _is_numbers(given) and isinstance(value, list | tuple):
        value = np.asarray(value)
    if len({jax.tree.structure(value), jax.tree.structure(given)}) > 1:
        return value

    def convert(new: Any, old: Any) -> Any:
        floats = _is_numbers(new) and _is_numbers(old) and np.asarray(old).dtype.kind == "f"
        if floats:
            return new * 1.0
        is_array = isinstance(old, np.ndarray | jax.Array)
        return np.asarray(new) if is_array and is_whole_number(new) else new

    return jax.tree.map(convert, value, given)


def keywords_at(axis: str, value: Any) -> dict[str, Any]:
    """What one value of an axis sets. A matrix may come with its coupling, in a dict."""
    if axis == "matrix" and isinstance(value, Mapping):
        allowed = "matrix", "coupling"
        return {checks.choice("key of a matrix", key, allowed): item for key, item in value.items()}
    return {axis: value}


def _axis(name: str, given: Any, argument: int | None, args: tuple) -> Axis:
    if isinstance(given, jax.Array) and given.ndim and not _is_keys(given):
        given = list(map(np.asarray, np.asarray(given)))
    elif not isinstance(given, Mapping | Sequence) and not _is_keys(given):
        given = np.asarray(given)
    if isinstance(given, str) or getattr(given, "ndim", 1) == 0 or not len(given):
        raise ValueError(f"the axis {name!r} must be a list or a dict of values, got {given!r}")
    values = list(given.values() if isinstance(given, Mapping) else given)
    values = values if argument is not None else [_named(name, value) for value in values]
    labels = (
        list(given)
        if isinstance(given, Mapping)
        else _labels(values, name if argument is None else "")
    )
    if not all(map(_is_number, labels)):
        labels = list(map(str, labels))
    if len(set(np.array(labels).tolist())) < len(labels):
        raise ValueError(f"the axis {name!r} repeats a value; label them, in a dict, to allow that")
    if argument is not None:
        values = _of_one_type([like_argument(value, args[argument]) for value in values])
    return Axis(name, np.array(labels), values, argument)


def _of_one_type(values: list[Any]) -> list[Any]:
    """Numbers that mix integers and floats as floats, so that every block has the same type."""
    is_mixed = all(map(_is_number, values)) and np.array(values).dtype.kind == "f"
    return [value * 1.0 for value in values] if is_mixed else values


def _named(axis: str, value: Any) -> Any:
    """A method, a matrix or an option by its proper name."""
    if axis == "method" and not isinstance(value, Annealer):
        return checks.choice("method", getattr(value, "__name__", value), METHODS)
    if isinstance(value, str):
        return value.upper() if axis == "matrix" else value.lower()
    return np.asarray(value) if hasattr(value, "__array__") else value


def _labels(values: list[Any], keyword: str) -> list[Any]:
    """Numbers and names label themselves. Anything else is "#0", "#1" and so on."""

    def label(index: int, value: Any) -> Any:
        if isinstance(value, Annealer):
            return method_name(value)
        if keyword == "interaction":
            return interactions.name_of(interactions.checked(value))
        return value if isinstance(value, str) or _is_number(value) else f"#{index}"

    return list(itertools.starmap(label, enumerate(values)))


def _is_keys(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _is_numbers(value: Any) -> bool:
    is_array = isinstance(value, int | float | np.generic | np.ndarray | jax.Array)
    return is_array and not _is_keys(value) and np.asarray(value).dtype.kind in "biuf"


def _is_number(value: Any) -> bool:
    return _is_numbers(value) and np.ndim(value) == 0


def argument_names(fun: Callable, count: int) -> dict[str, int]:
    """The names by which an axis can address each of `args`."""
    names = {f"args[{index}]": index for index in range(count)}
    if count:
        parameters = list(inspect.signature(fun).parameters.values())[1 : count + 1]
        names |= {
            each.name: i for i, each in enumerate(parameters) if each.kind < each.VAR_POSITIONAL
        }
    return names
