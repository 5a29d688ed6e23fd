"""The methods, fixed values and axes that a sweep's table describes."""

from typing import Any

from annealjax import checks
from annealjax.methods import METHODS, Annealer, cooling
from annealjax.methods.factories import KEYWORDS
from annealjax.study import problems, schema
from annealjax.study.user_code import UserCode
from annealjax.sweeps.axes import keywords_at, like_argument

# A table with two of these keys is meant as a range, so it is not read as labelled values.
_RANGE_WORDS = {"from", "to", "count", "log", "start", "stop", "end", "num", "n", "min", "max"}


class Keywords:
    """A sweep's table over the study's defaults. A list, a range or a table is an axis."""

    def __init__(
        self, table: dict, defaults: dict, arguments: dict[str, int], code: UserCode
    ) -> None:
        names = ["method", *KEYWORDS, *arguments]
        own = schema.respelled(table, [*names, *schema.Setup.model_fields])
        defaults = schema.respelled(defaults, names)
        for name in (own | defaults).keys() & arguments & {"method", *KEYWORDS}:
            raise ValueError(f"{name!r} is a keyword and an argument; rename the objective's")
        method = (defaults | own).get("method")
        self.methods, self.is_method_axis = _method_names(method), isinstance(method, list)
        usable = {"method", *arguments}.union(*(METHODS[name].keywords for name in self.methods))
        merged = cooling.overridden({k: v for k, v in defaults.items() if k in usable}, own)
        self.usable_defaults = {name.lower() for name in defaults if name in merged}
        del merged["method"]
        self._arguments, self._code = arguments, code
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
        return METHODS[method](**keywords)

    def _axis(self, name: str, values: Any) -> Any:
        if not values:
            raise ValueError(f"{name} has no values")
        if isinstance(values, list):
            return [self._value(name, value) for value in values]
        if len(_RANGE_WORDS.intersection(map(str.lower, values))) < 2:
            return {label: self._value(name, value) for label, value in values.items()}
        try:
            return schema.validated(schema.Range, values).values()
        except ValueError as error:
            raise ValueError(f"in the range of {name}, {error}") from None

    def _value(self, name: str, value: Any) -> Any:
        return problems.argument(value) if name in self._arguments else self._code.resolved(value)


def _method_names(value: Any) -> list[str]:
    if not value:
        raise ValueError(f"the key 'method' is missing; choose from {', '.join(METHODS)}")
    listed = value if isinstance(value, list) else [value]
    return [checks.choice("method", each, METHODS) for each in listed]


def _is_matrix_with_coupling(value: Any) -> bool:
    return isinstance(value, dict) and {key.lower() for key in value} == {"matrix", "coupling"}


def _is_axis(name: str, value: Any) -> bool:
    """A coupling, and a matrix written as rows of numbers, are single values."""
    if name == "matrix" and isinstance(value, list) and value:
        return not (isinstance(value[0], list) and all(map(_is_number, value[0])))
    return isinstance(value, dict) or (isinstance(value, list) and name != "coupling")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
