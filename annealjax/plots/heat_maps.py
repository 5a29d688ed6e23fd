"""Heat maps of sweeps, on log axes and one colour scale, with diverged cells marked."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from annealjax import checks
from annealjax.plots import style
from annealjax.sweeps import summary

_MOST_PANELS = 60
_MARKS: dict[str, dict[str, Any]] = {
    "some replicas diverged": {"marker": ".", "markersize": 3},
    "most replicas diverged": {"marker": "x", "markersize": 4, "markeredgewidth": 0.9},
}
_MARK_COLOUR = "#f0703a"


def heat_map(data: xr.Dataset, variable: str | None = None, *, ax: Axes | None = None) -> Figure:
    """One statistic of a sweep over two of its axes. Select along any others first.

    `variable` is "success_rate", "median_value", "median_best_value", "median_first_hit",
    "time_to_solution" or "diverged". By default it is the success rate if there is one, and else
    the median best value.
    """
    [(title, panel), *others] = _panels("", data)
    if others:
        raise ValueError("this sweep needs several panels: use heat_maps, or select with .sel")
    figure, ax = style.figure_and_axes(ax)
    _draw(figure, [ax], [(title, panel)], variable)
    return figure


def heat_maps(
    sweeps: xr.Dataset | dict[str, xr.Dataset], variable: str | None = None, *, title: str = ""
) -> Figure:
    """A `heat_map` for each named sweep, value of its other axes and success criterion."""
    named = sweeps if isinstance(sweeps, dict) else {"": sweeps}
    every = (panel for name, data in named.items() for panel in _panels(name, data))
    panels = list(itertools.islice(every, _MOST_PANELS + 1))
    if len(panels) > _MOST_PANELS:
        panels, title = panels[:-1], f"{title} (the first {_MOST_PANELS} panels)"
    criteria = max(data.sizes.get("criterion", 1) for data in named.values())
    columns = criteria if criteria > 1 else math.ceil(math.sqrt(len(panels)))
    figure, axes = style.panels(math.ceil(len(panels) / columns), columns, len(panels))
    _draw(figure, axes, panels, variable)
    figure.suptitle(style.text(title))
    return figure


def _plane(data: xr.Dataset) -> list[str]:
    """Up to two axes to draw, vertical first. Numbers come before names, and long before short."""
    axes = summary.axes_of(data)
    numeric = [axis for axis in axes if _is_numeric(data[axis]) and data.sizes[axis] > 1]
    chosen = sorted(axes, key=lambda axis: (axis not in numeric, -data.sizes[axis]))[:2]
    return [axis for axis in axes if axis in chosen]


def _is_numeric(axis: xr.DataArray) -> bool:
    return axis.dtype.kind in "iuf"


def _panels(name: str, data: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    if not isinstance(data, xr.Dataset):
        raise TypeError(f"a heat map shows one sweep's dataset, got a {type(data).__name__}")
    others = [axis for axis in summary.axes_of(data) if axis not in _plane(data)]
    others += ["criterion"] if "criterion" in data.dims else []
    for labels in itertools.product(*(data[axis].values.tolist() for axis in others)):
        chosen = dict(zip(others, labels, strict=True))
        words = [style.describe(data, axis, value) for axis, value in chosen.items()]
        yield style.text(", ".join(filter(None, [name, *words]))), data.sel(chosen)


def _draw(
    figure: Figure, axes: list[Axes], panels: list[tuple[str, xr.Dataset]], variable: Any
) -> None:
    statistics = [summary.cell_statistics(panel, variable in summary.TIMES) for _, panel in panels]
    available = [str(name) for name in statistics[0] if all(name in each for each in statistics)]
    default = "success_rate" if "success_rate" in available else "median_best_value"
    variable = checks.choice("variable", variable or default, available)
    scale = _scale(variable, [each[variable].values for each in statistics])
    colours = mpl.colormaps["viridis_r" if variable.startswith(("median", "time")) else "viridis"]
    for ax, (title, panel), cells in zip(axes, panels, statistics, strict=True):
        share = cells["diverged"] / panel.sizes["replica"]
        values, share, (y, x) = _arranged(ax, cells[variable], share, _plane(panel))
        mesh = ax.pcolormesh(x[1], y[1], values, norm=scale, cmap=colours.with_extremes(bad="0.85"))
        for mask, mark in zip(
            [(share > 0) & (share <= 0.5), share > 0.5], _MARKS.values(), strict=True
        ):
            rows, columns = np.nonzero(mask)
            ax.plot(x[0][columns], y[0][rows], linestyle="", color=_MARK_COLOUR, **mark)
        ax.set_title(title, fontsize=10)
    figure.colorbar(mesh, ax=axes, label=style.label(variable), aspect=20 + 3 * len(panels))
    if any(each["diverged"].any() for each in statistics):
        _legend(figure)


def _scale(variable: str, arrays: list[np.ndarray]) -> Normalize:
    values = np.concatenate([array[np.isfinite(array)] for array in arrays])
    if variable.startswith("success") or not values.size:
        return Normalize(0, 1)
    return Normalize(values.min(), values.max())


def _arranged(ax: Axes, values: xr.DataArray, share: xr.DataArray, plane: list[str]) -> Any:
    """Both arrays as sorted rows and columns, and the centres and edges of each direction."""
    numeric = [axis for axis in plane if _is_numeric(values[axis])]
    values, share = (each.sortby(numeric).transpose(*plane) for each in (values, share))
    coordinates = [None] * (2 - len(plane)) + [values[axis] for axis in plane]
    directions = [_lay_out(ax, *each) for each in zip("yx", coordinates, strict=True)]
    return np.ma.masked_invalid(np.atleast_2d(values)), np.atleast_2d(share), directions


def _lay_out(ax: Axes, direction: str, axis: xr.DataArray | None) -> tuple[np.ndarray, np.ndarray]:
    """Set up one direction of a panel, and return its cells' centres and edges."""
    labels = np.array([""]) if axis is None else axis.values
    ax.set(**{f"{direction}label": "" if axis is None else style.label(axis.name)})
    if labels.dtype.kind in "iuf" and len(labels) > 1 and labels[0] > 0:
        ax.set(**{f"{direction}scale": "log"})
        if labels[-1] < 100 * labels[0]:
            _label_values(getattr(ax, f"{direction}axis"), labels[:: math.ceil(len(labels) / 5)])
        logs = np.pad(np.log(labels), 1, "reflect", reflect_type="odd")
        return labels, np.exp((logs[1:] + logs[:-1]) / 2)
    centres = np.arange(len(labels))
    shown = slice(None, None, math.ceil(len(labels) / 9))
    digits = summary.digits_for(labels, 3)
    ticks = [style.text(label, digits) for label in labels[shown].tolist()]
    ax.set(**{f"{direction}ticks": centres[shown], f"{direction}ticklabels": ticks})
    return centres, np.arange(len(labels) + 1) - 0.5


def _label_values(axis: Axis, values: np.ndarray) -> None:
    """On a logarithmic axis of few decades, matplotlib labels its minor ticks, and they collide."""
    digits = summary.digits_for(values, 2)
    axis.set_ticks(values, [style.text(value, digits) for value in values.tolist()])
    axis.set_ticks([], minor=True)


def _legend(figure: Figure) -> None:
    handles = [Line2D([], [], linestyle="", color=_MARK_COLOUR, **mark) for mark in _MARKS.values()]
    place: Any = "outside lower center" if figure.get_constrained_layout() else "lower center"
    figure.legend(handles, list(_MARKS), loc=place, ncols=2, frameon=False, fontsize=9)
