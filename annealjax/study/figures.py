"""A study's pictures: each `[plot.NAME]` is a figure, and each of its tables a panel."""

import inspect
import math
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from annealjax import checks, plots
from annealjax.plots import style
from annealjax.study import schema
from annealjax.study.study import Study
from annealjax.study.tuned import TunedSweep
from annealjax.sweeps import summary

_KINDS = [name for name in plots.__all__ if name.islower()]
_PANEL_KEYS = tuple(schema.Panel.model_fields)
# The sweep supplies these arguments. In place of an annealer, a table says `modified = true`.
_SUPPLIED = ("results", "data", "sweeps", "ax", "fun", "args", "annealer", "title")
_SURFACE_KEYWORDS = ("method", "temperature", "threshold", "lift", "modifier")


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

    def check(self, study: Study) -> None:
        """Refuse now a plot of what its sweeps will not record."""
        for name in self.sweeps:
            sweep = study.sweeps[
                name.removesuffix(study.RETEST) if name not in study.sweeps else name
            ]
            field, traced = (
                self._needed_trace(),
                summary.traced_fields(sweep.schema.variables, sweep.record.trace),
            )
            if field is not None and field not in traced.values():
                raise ValueError(f"this plot needs a trace of {field!r}: add it to record's trace")
            if self.kind == "times_to_solution" and sweep.record.first_hit is None:
                raise ValueError("this plot needs first hits: add first_hit to record")
            if self.kind == "tuning" and not isinstance(sweep, TunedSweep):
                raise ValueError("this plot needs sweeps with tune")
            if self.kind == "success_rates" and sweep.success is None:
                raise ValueError("this plot needs sweeps with success=")

    def _needed_trace(self) -> str | None:
        if self.kind in ("failure_curves", "traces"):
            field = str(self.options.get("field", "value"))
            return field.lower() if self.kind == "failure_curves" else field
        has_paths = self.kind == "landscape" and self.options.get("paths", 1)
        return "position" if has_paths or self.kind in ("transitions", "visit_density") else None

    def draw(self, study: Study, results: dict[str, xr.Dataset], **place: Any) -> Figure:
        """Draw on `ax`, or on a figure of its own."""
        chosen: Any = {
            _short(name, self.sweeps): self._selected(results[name]) for name in self.sweeps
        }
        options = dict(self.options)
        if self.kind == "heat_maps":
            # A retest has one cell, which makes no map.
            names = zip(self.sweeps, chosen.items(), strict=True)
            chosen = dict(item for name, item in names if not name.endswith(study.RETEST)) or chosen
        if self.kind == "landscape":
            options |= self._surface(study, chosen, options.pop("modified", False))
        if self.kind == "heat_map":
            if len(chosen) > 1:
                raise ValueError("a heat_map shows one sweep; name it, or use heat_maps")
            [chosen] = chosen.values()
        return getattr(plots, self.kind)(chosen, **options, **place)

    def _surface(self, study: Study, chosen: dict[str, xr.Dataset], modified: bool) -> dict:
        """The objective, `args` and annealer of the first sweep's selected cell."""
        sweep = study.sweeps[self.sweeps[0].removesuffix(study.RETEST)]
        data, labels = next(iter(chosen.values())), {}
        for axis in sweep.grid.axes:
            shapes_it = axis.argument is not None or (modified and axis.name in _SURFACE_KEYWORDS)
            if shapes_it and data[axis.name].size > 1:
                raise ValueError(f"the landscape changes with {axis.name}: select one value")
            labels[axis.name] = data[axis.name].values.flat[0]
        annealer, args = sweep.grid.cell(labels)
        return {"fun": sweep.problem.fun, "args": args, "annealer": annealer if modified else None}

    def _selected(self, data: xr.Dataset) -> xr.Dataset:
        for axis, label in self.common.select.items():
            labels = data[axis].values.tolist() if axis in data.dims else []
            matches = [each for each in labels if _reads_as(each, label)]
            if not matches:
                raise ValueError(f"a sweep in this plot has no {axis} = {label!r} to select")
            nearest = label if label in matches else min(matches, key=lambda x: abs(x - label))
            data = data.sel({axis: nearest})
        return data


def _reads_as(label: Any, wanted: Any) -> bool:
    """A number from a range can be selected by the four digits that the summary shows."""
    are_numbers = isinstance(label, float) and isinstance(wanted, int | float)
    return label == wanted or (are_numbers and f"{label:.4g}" == f"{wanted:.4g}")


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


def check(study: Study) -> None:
    """Raise what drawing would, as far as that can be known before the run."""
    for name, panels in planned(study).items():
        with study.explaining(f"plot.{name}"):
            for panel in panels:
                panel.check(study)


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
