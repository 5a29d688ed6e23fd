"""One bar for each run or cell, with a 95% interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from annealjax.plots import style
from annealjax.plots.curves import Curve, Results, curves
from annealjax.sweeps import comparisons
from annealjax.sweeps.statistics import Z_95, count_transitions

_TIMES = "time", "low", "high"


def success_rates(results: xr.Dataset | dict[str, xr.Dataset], *, ax: Axes | None = None) -> Figure:
    """The success rate of each cell of some sweeps, with its Wilson interval."""
    sweeps = results.values() if isinstance(results, dict) else [results]
    if not all(hasattr(data, "success_rate") and "criterion" not in data.dims for data in sweeps):
        raise ValueError("this plot needs sweeps with success=, and one criterion selected")
    names = "success_rate", "success_low", "success_high"
    rates, lows, highs = (
        np.hstack([data[name].values.ravel() for data in sweeps]) for name in names
    )
    figure, ax = style.figure_and_axes(ax)
    _bars(ax, curves(results), rates, [rates - lows, highs - rates], "{:.2f}")
    ax.set(xlabel="success rate", xlim=(0, 1.15), xticks=np.linspace(0, 1, 6))
    return figure


def times_to_solution(results: Results, *, ax: Axes | None = None) -> Figure:
    """Each run's or cell's time to solution at its best run length, with its 95% interval.

    An arrow marks the least that it can be where no replica hit.
    """
    every: Any = results.values() if isinstance(results, dict) else [results]
    bests, found = [comparisons.best_time_to_solution(each) for each in every], curves(results)
    times, lows, highs = (np.hstack([x[name].values.ravel() for x in bests]) for name in _TIMES)
    figure, ax = style.figure_and_axes(ax)
    for row, line in enumerate(style.lines([curve.method for curve in found])):
        if np.isfinite(times[row]):
            errors = [[times[row] - lows[row]], [highs[row] - times[row]]]
            ax.errorbar(times[row], row, xerr=errors, marker="o", color=line["color"])
        else:
            ax.plot(lows[row], row, marker=">", markerfacecolor="none", color=line["color"])
    _label_rows(ax, found)
    ax.set(xlabel="time to solution, replica-steps", xscale="log")
    # Minor labels would run into each other, and a whole decade has two major ones.
    low, high = np.log10(ax.get_xlim())
    ax.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.grid(axis="x", alpha=0.3)
    return figure


def transitions(results: Results, *, centres: Any, radius: float, ax: Axes | None = None) -> Figure:
    """How often a replica passed between the regions within `radius` of the centres."""
    found = curves(results)
    counts = [count_transitions(each.positions(), centres, radius).sum((1, 2)) for each in found]
    counts = [n.reshape(-1, each.group_size).mean(1) for n, each in zip(counts, found, strict=True)]
    errors = [Z_95 * each.std() / np.sqrt(max(len(each) - 1, 1)) for each in counts]
    figure, ax = style.figure_and_axes(ax)
    _bars(ax, found, [each.mean() for each in counts], errors, "{:.1f}")
    ax.set_xlabel("transitions for each replica")
    ax.margins(x=0.2)
    return figure


def _bars(ax: Axes, found: Sequence[Curve], values: Any, errors: Any, form: str) -> None:
    colours = [line["color"] for line in style.lines([curve.method for curve in found])]
    bars = ax.barh(range(len(found)), values, xerr=errors, color=colours)
    ax.bar_label(bars, [form.format(value) for value in values], padding=3, fontsize=8)
    _label_rows(ax, found)


def _label_rows(ax: Axes, found: Sequence[Curve]) -> None:
    ax.set_yticks(range(len(found)), [curve.label for curve in found], fontsize=9)
    ax.set_ylim(len(found) - 0.4, -0.6)
    if figure := ax.get_figure(root=True):
        figure.set_figheight(max(figure.get_figheight(), 0.16 * len(found) + 1))
