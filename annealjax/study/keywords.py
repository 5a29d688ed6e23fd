"""The methods, fixed values and axes that a sweep's table describes."""

import dataclasses
from typing import Any

from annealjax import checks
from annealjax.engine.problem import interacting
from annealjax.methods import METHODS, Annealer, Interaction, Knots, cooling, interactions
from annealjax.methods.factories import KEYWORDS, OPTIONAL
from annealjax.study import problems, schedules, schema
from annealjax.study.user_code import UserCode
from annealjax.sweeps.axes import keywords_at, like_argument

# A table with two of these keys is meant as a range, so it is not read as labelled values.
_RANGE_WORDS = {"from", "to", "count", "log", "start", "stop", "end", "num", "n", "min", "max"}
_USUAL = [name for name in KEYWORDS if name not in OPTIONAL]
_JOINT = ("interaction", *interactions.KEYWORDS)


class Keywords:
    """A sweep's table over the study's defaults. A list, a range or a table is an axis."""

    def __init__(
        self, table: dict, defaults: dict, arguments: dict[str, int], code: UserCode, steps: int
    ) -> None:
        names = [*dict.fromkeys(["method", *KEYWORDS, *_JOINT, *arguments])]
        own = schema.respelled(table, [*names, *schema.Setup.model_fields])
        defaults = schema.respelled(defaults, names)
        self._kind = _interaction_kind(defaults | own, arguments)
        self._joint = [field.name for field in dataclasses.fields(self._kind)] if self._kind else []
        for name in (own | defaults).keys() & arguments & {"method", *_USUAL, *self._joint}:
            raise ValueError(f"{name!r} is a keyword and an argument; rename the objective's")
        for name in (own.keys() & interactions.KEYWORDS).difference(self._joint, arguments):
            raise ValueError(f"{name!r} belongs to an interaction that this sweep does not have")
        method = (defaults | own).get("method")
        self.methods, self.is_method_axis = _method_names(method), isinstance(method, list)
        usable = {"method", "interaction", *arguments, *self._joint}
        usable = usable.union(*(METHODS[name].keywords for name in self.methods))
        merged = cooling.overridden({k: v for k, v in defaults.items() if k in usable}, own)
        self.usable_defaults = {name.lower() for name in defaults if name in merged}
        merged = {
            k: v for k, v in merged.items() if k in arguments or k not in ("method", "interaction")
        }
        self._arguments, self._code, self._steps = arguments, code, steps
        if _is_matrix_with_coupling(merged.get("matrix")):
            merged |= keywords_at("matrix", merged.pop("matrix"))
        self._axes = {k: self._axis(k, v) for k, v in merged.items() if _is_axis(k, v)}
        self._fixed = {k: self._value(k, v) for k, v in merged.items() if k not in self._axes}

    def args(self, given: tuple) -> tuple:
        """The objective's `args`, with any that the table sets by name."""
        named = {self._arguments[k]: v for k, v in self._fixed.items() if k in self._arguments}
        return tuple(like_argument(named.get(i, old), old) for i, old in enumerate(given))

    def annealer_and_axes(self) -> tuple[Annealer, dict[str, Any]]:
        """What `sweep` takes. With several methods, each gets the fixed values that it has."""
        annealers = {name: self._annealer(name) for name in self.methods}
        axes = {"method": annealers, **self._axes} if self.is_method_axis else self._axes
        return annealers[self.methods[0]], axes

    def _annealer(self, method: str) -> Annealer:
        others = {key for name in self.methods for key in METHODS[name].keywords}
        skipped = others.difference(METHODS[method].keywords).union(self._arguments)
        keywords = {name: value for name, value in self._fixed.items() if name not in skipped}
        for name, values in self._axes.items():
            if name not in self._arguments:
                first = next(iter(values.values() if isinstance(values, dict) else values))
                keywords |= keywords_at(name, first)
        joint = {name: keywords.pop(name) for name in self._joint if name in keywords}
        for name in set(self._joint) - {"every", *joint}:
            raise ValueError(f"this interaction needs the key {name!r}")
        return interacting(METHODS[method](**keywords), self._kind(**joint) if self._kind else None)

    def _axis(self, name: str, values: Any) -> Any:
        if not values:
            raise ValueError(f"{name} has no values")
        if isinstance(values, list):
            read = [self._value(name, value) for value in values]
            labelled = {schedules.label(x, self._steps): x for x in read if isinstance(x, Knots)}
            return labelled if len(labelled) == len(read) else read
        if len(_RANGE_WORDS.intersection(map(str.lower, values))) < 2:
            return {label: self._value(name, value) for label, value in values.items()}
        try:
            return schema.validated(schema.Range, values).values()
        except ValueError as error:
            raise ValueError(f"in the range of {name}, {error}") from None

    def _value(self, name: str, value: Any) -> Any:
        if name == "temperature" and schedules.is_schedule(value):
            return schedules.read(value, self._steps)
        if name in self._arguments:
            return problems.argument(value, self._code, self._steps)
        return self._code.resolved(value)


def _interaction_kind(table: dict, arguments: dict[str, int]) -> type[Interaction] | None:
    """An argument of the objective may be named `interaction` too, and then the key is its own."""
    name = "none" if "interaction" in arguments else table.get("interaction", "none")
    if not isinstance(name, str):
        raise ValueError(
            f"write one name, as in interaction = 'resample' and size = 1024; got {name}"
        )
    return interactions.KINDS.get(checks.choice("interaction", name, [*interactions.KINDS, "none"]))


def _method_names(value: Any) -> list[str]:
    if not value:
        raise ValueError(f"the key 'method' is missing; choose from {', '.join(METHODS)}")
    listed = value if isinstance(value, list) else [value]
    return [checks.choice("method", each, METHODS) for each in listed]


def _is_matrix_with_coupling(value: Any) -> bool:
    return isinstance(value, dict) and {key.lower() for key in value} == {"matrix", "coupling"}


def _is_axis(name: str, value: Any) -> bool:
    """A coupling, a schedule, and a matrix written as rows of numbers, are single values."""
    if (name == "temperature" and schedules.is_schedule(value)) or problems.is_varying(value):
        return False
    if name == "matrix" and isinstance(value, list) and value:
        return not (isinstance(value[0], list) and all(map(_is_number, value[0])))
    return isinstance(value, dict) or (isinstance(value, list) and name != "coupling")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
