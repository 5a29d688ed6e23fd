"""The shape of a study file. The library checks what the values mean."""

import tomllib
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import BaseModel, BeforeValidator, Field, StrictBool, StrictStr, ValidationInfo

from annealjax import checks


def _whole(value: Any, info: ValidationInfo) -> int:
    try:
        return checks.count(str(info.field_name), value, 0 if info.field_name == "key" else 1)
    except TypeError as error:
        raise ValueError(error) from None


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Count = Annotated[int, BeforeValidator(_whole)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Table(BaseModel):
    """A table whose keys may be in any letter case, and whose misspelt keys get a suggestion."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _spell(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError(f"expected a table, got {table!r}")
        return respelled(table, [field.alias or name for name, field in cls.model_fields.items()])


class Range(Table):
    """Evenly spaced values, on a linear or a logarithmic scale."""

    first: Number = Field(alias="from")
    last: Number = Field(alias="to")
    count: Annotated[Count, Field(le=10**6)]
    log: StrictBool = False

    def values(self) -> list[float]:
        """The values, from first to last."""
        if self.log and min(self.first, self.last) <= 0:
            raise ValueError("a log range needs positive ends")
        spaced: Any = np.geomspace if self.log else np.linspace
        return spaced(self.first, self.last, self.count).tolist()


class Region(Table):
    """The points whose every coordinate is near a centre."""

    within: Annotated[Number, Field(ge=0)]
    of: Any = 0


class Batches(Table):
    """Random rows of the data that a function of no arguments gives."""

    minibatch: StrictStr
    size: Count


class Retest(Table):
    """Run a sweep's best cell again on fresh noise."""

    replicas: Count
    by: StrictStr | None = None


class Tune(Table):
    """The arguments of `tune`. The measure is the study's success, if it has one."""

    names: list[StrictStr]
    iterations: Count = 20
    width: Number = 0.3
    directions: Count | None = None
    knots: Count | None = None
    test_replicas: Count | None = None


class Panel(Table):
    """The keys that every kind of plot has."""

    kind: StrictStr
    sweeps: StrictStr | list[StrictStr] = "*"
    select: dict[str, Any] = {}
    title: StrictStr = ""


class Setup(Table):
    """A problem and how to run it."""

    objective: StrictStr
    dimension: Count | None = None
    start: Any
    bounds: Any = None
    args: list[Any] = []
    steps: Count
    replicas: Count | None = None
    key: Count = 0
    dtype: Annotated[Literal["float32", "float64"], BeforeValidator(_lower)] = "float32"
    backend: StrictStr = "auto"
    shared_noise: StrictBool = True
    block_size: Count | None = None
    success: dict[str, Any] | StrictStr | None = None
    record: dict[str, Any] | None = None
    retest: Retest | None = None
    tune: Tune | None = None


class Sections(Table):
    """The parts of a study that are not its setup."""

    title: StrictStr = ""
    format: Annotated[Literal["png", "pdf", "svg"], BeforeValidator(_lower)] = "png"
    defaults: dict[str, Any] = {}
    problem: dict[str, dict[str, Any]] = {}
    sweep: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    plot: dict[str, dict[str, Any] | list[dict[str, Any]]] = {}


def read(text: str) -> tuple[dict[str, Any], Sections]:
    """A study's top-level setup keys, which each sweep may override, and its sections."""
    table = respelled(tomllib.loads(text), [*Setup.model_fields, *Sections.model_fields])
    setup = {key: table.pop(key) for key in Setup.model_fields if key in table}
    return setup, validated(Sections, table)


def respelled(table: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The table with each key as it is spelt in `names`."""
    proper = {}
    for key, value in table.items():
        name = key if key in names else checks.choice("key", key, names)
        if name in proper:
            raise ValueError(f"the key {name!r} is given twice")
        proper[name] = value
    return proper


def validated[Model: BaseModel](model: type[Model], table: Any) -> Model:
    """The table as a model, or an error that names the first thing wrong with it."""
    try:
        return model.model_validate(table)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        raise ValueError(f"the key {where!r} is missing")
    if problem["type"] == "value_error":
        raise ValueError(problem["ctx"]["error"])
    raise ValueError(f"{where}: {problem['msg'].lower()}, got {problem['input']!r}")
