"""A study's pictures: each `[plot.NAME]` is a figure, and each of its tables a panel."""

import inspect
import math
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from annealjax import checks, plots
from annealjax.cli import schema
from annealjax.cli.study import Study
from annealjax.plots import style

_KINDS = [name for name in plots.__all__ if name.islower()]
_PANEL_KEYS = tuple(schema.Panel.model_fields)
# The sweep supplies these arguments. In place of an annealer, a table says `modified = true`.
_SUPPLIED = ("results", "data", "sweeps", "ax", "fun", "args", "annealer", "title")


class Panel:
    """One plot of some of a study's sweeps."""

    def __init__(self, table: dict[str, Any], names: list[str]) -> None:
        kind = {key.lower(): value for key, value in table.items()}.get("kind")
        self.kind = checks.choice("kind of plot", kind, _KINDS)
        parameters = inspect.signature(getattr(plots, self.kind)).parameters
        own = [name for name in parameters if name not in _SUPPLIED]
        extra = ["modified"] if "annealer" in parameters else []
        self.options = schema.respelled(table, [*_PANEL_KEYS, *own, *extra])
        common = {key: self.options.pop(key) for key in _PANEL_KEYS if key in self.options}
        self.common = schema.validated(schema.Panel, common)
        for name in own:
            if parameters[name].default is inspect.Parameter.empty and name not in self.options:
                raise ValueError(f"a {self.kind} plot needs the key {name!r}")
        self.sweeps = _matching(self.common.sweeps, names)

    def draw(self, study: Study, results: dict[str, xr.Dataset], **place: Any) -> Figure:
        """Draw on `ax`, or on a figure of its own."""
        chosen: Any = {
            _short(name, self.sweeps): self._selected(results[name]) for name in self.sweeps
        }
        options = dict(self.options)
        if self.kind == "landscape":
            sweep = study.sweeps[self.sweeps[0].removesuffix(study.RETEST)]
            options |= {"fun": sweep.problem.fun, "args": sweep.problem.args}
            options["annealer"] = sweep.batches[0].example if options.pop("modified", 0) else None
        if self.kind == "heat_map":
            if len(chosen) > 1:
                raise ValueError("a heat_map shows one sweep; name it, or use heat_maps")
            [chosen] = chosen.values()
        return getattr(plots, self.kind)(chosen, **options, **place)

    def _selected(self, data: xr.Dataset) -> xr.Dataset:
        for axis, label in self.common.select.items():
            if axis not in data.dims or label not in data[axis].values.tolist():
                raise ValueError(f"a sweep in this plot has no {axis} = {label!r} to select")
        return data.sel(self.common.select)


def planned(study: Study) -> dict[str, list[Panel]]:
    """The panels of each figure. With no plot tables, the figure is heat maps of every sweep."""
    default = {study.path.stem: {"kind": "heat_maps", "sweeps": list(study.tables)}}
    figures = {}
    for name, tables in (study.sections.plot or default).items():
        with study.explaining(f"plot.{name}"):
            listed = tables if isinstance(tables, list) else [tables]
            figures[name] = panels = [Panel(table, study.result_names) for table in listed]
            if not panels or (len(panels) > 1 and any(p.kind == "heat_maps" for p in panels)):
                raise ValueError("a figure has one or more panels, and heat_maps fills a whole one")
    return figures


def drawn(study: Study, results: dict[str, xr.Dataset]) -> Iterator[tuple[str, Figure]]:
    """Each of the study's figures."""
    for name, panels in planned(study).items():
        with study.explaining(f"plot.{name}"):
            figure = _figure(study, panels, results)
        yield name, figure


def _figure(study: Study, panels: list[Panel], results: dict[str, xr.Dataset]) -> Figure:
    if panels[0].kind == "heat_maps":
        return panels[0].draw(study, results, title=panels[0].common.title or study.sections.title)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    figure, grid = style.panels(math.ceil(len(panels) / columns), columns, len(panels), height=3.4)
    for panel, ax in zip(panels, grid, strict=True):
        panel.draw(study, results, ax=ax)
        ax.set_title(style.text(panel.common.title) or ax.get_title(), fontsize=10)
    figure.suptitle(style.text(study.sections.title))
    return figure


def _matching(patterns: str | list[str], names: list[str]) -> list[str]:
    found: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise ValueError(f"no sweep matches {pattern!r}; {checks.suggestion(pattern, names)}")
        found += matches
    if not found:
        raise ValueError("sweeps is empty")
    return list(dict.fromkeys(found))


def _short(name: str, names: list[str]) -> str:
    """A sweep's name without the dotted parts that all the panel's sweeps share."""
    shared = set.intersection(*(set(each.split(".")) for each in names))
    return ".".join(part for part in name.split(".") if part not in shared) or name
