"""Ensembles against the step count, and tuning against the iteration."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from annealjax import checks
from annealjax.plots import style
from annealjax.plots.curves import Results, styled
from annealjax.sweeps.statistics import wilson_interval


def failure_curves(
    results: Results, level: float, field: str = "value", *, ax: Axes | None = None
) -> Figure:
    """The share of replicas whose traced `field` is above `level`, log-log, with 95% bands.

    `field` is "value" for the current value or "best_value" for the running minimum. A replica
    fails from the step at which it diverges, and a group while all its members do.
    """
    field, level = (
        checks.choice("field", field, ["value", "best_value"]),
        checks.finite("level", level),
    )
    figure, ax = style.figure_and_axes(ax)
    fewest = 1.0
    for curve, line in styled(results):
        failed, shown = (curve.trace(field) > level) | curve.stopped, curve.steps > 0
        failed = failed.reshape(-1, curve.group_size, len(shown)).all(axis=1)
        failures, replicas = failed.sum(axis=0)[shown], len(failed)
        ax.plot(curve.steps[shown], failures / replicas, **line)
        style.band(ax, curve.steps[shown], *wilson_interval(failures, replicas), line)
        fewest = min(fewest, max(failures.min(), 1) / replicas)
    subject = "U" if field == "value" else "running minimum"
    ax.set(xscale="log", yscale="log", xlabel="step", ylabel=f"P({subject} > {level:g})")
    ax.set_ylim(min(fewest / 1.5, 0.1), 1.2)
    style.legend(ax)
    return figure


def traces(results: Results, field: str = "value", *, ax: Axes | None = None) -> Figure:
    """The median of a traced number, such as "value" or "temperature", with a 10% to 90% band.

    A replica that has diverged counts as infinitely high, in everything but the temperature.
    """
    figure, ax = style.figure_and_axes(ax)
    for curve, line in styled(results):
        values = curve.trace(field)
        if values.ndim != 2:
            raise ValueError(f"{field} is not one number for each replica; see visit_density")
        values = values if field == "temperature" else np.where(curve.stopped, np.inf, values)
        low, median, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0, method="inverted_cdf")
        ax.plot(curve.steps, median, **line)
        style.band(ax, curve.steps, low, high, line)
    ax.set_xscale("symlog", linthresh=1)
    ax.set(xlabel="step", ylabel="U" if field == "value" else style.label(field), xlim=(0, None))
    style.legend(ax)
    return figure


def tuning(results: Any, field: str = "score", *, ax: Axes | None = None) -> Figure:
    """The history of `tune`, or a dict of them: its "score", or each entry of a tuned keyword."""
    figure, ax = style.figure_and_axes(ax)
    named = results if isinstance(results, dict) else {"": results}
    for (name, each), line in zip(named.items(), style.lines([""] * len(named)), strict=True):
        history = getattr(each, "history", each)
        fields = {_keyword(str(key)): key for key in history if "iteration" in history[key].dims}
        if not fields:
            raise ValueError("this plot needs the results of tune")
        values = history[fields[checks.choice("field", field, fields)]].values
        first, *_ = ax.plot(values.reshape(len(values), -1), marker=".", **line)
        first.set_label(style.text(name) if len(named) > 1 else "")
    is_positive = all(np.asarray(line.get_ydata()).min() > 0 for line in ax.lines)
    ax.set(xlabel="iteration", ylabel=style.label(field))
    ax.set_yscale("log" if is_positive and field != "score" else "linear")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    style.legend(ax)
    return figure


def _keyword(variable: str) -> str:
    return variable.removeprefix("setting.").partition(".")[0]
