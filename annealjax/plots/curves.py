"""Runs and sweeps as one kind of thing: labelled ensembles with traces."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from annealjax.engine.run import Run
from annealjax.methods.factories import method_name
from annealjax.plots import style
from annealjax.sweeps import groups, summary

Results = Run | xr.Dataset | Mapping[str, Run | xr.Dataset]


class Curve(NamedTuple):
    """One run, or one cell of a sweep."""

    name: str
    method: str
    steps: np.ndarray
    traces: dict[str, np.ndarray]
    diverged_step: np.ndarray
    group_size: int
    diverged: int
    missing: int = 0
    """How many more replicas have not finished."""

    def coldest(self, rungs: int) -> "Curve":
        """Only the first rung of each ladder, with the best value of any rung."""
        traces = {name: x[::rungs] for name, x in self.traces.items() if hasattr(x, "shape")}
        if "best_value" in traces:
            ladders = np.reshape(self.traces["best_value"], (-1, rungs, len(self.steps)))
            traces["best_value"] = ladders.min(axis=1)
        return self._replace(traces=traces, diverged_step=self.diverged_step[::rungs], group_size=1)

    @property
    def label(self) -> str:
        """Its name for a legend, which owns up to diverged and missing replicas."""
        counts = {"diverged": self.diverged, "missing": self.missing}
        return style.text(self.name) + "".join(f" ({n} {what})" for what, n in counts.items() if n)

    @property
    def stopped(self) -> np.ndarray:
        """For each replica and traced step, whether it had diverged by then."""
        since = self.diverged_step[:, None]
        return (since >= 0) & (self.steps >= since)

    def trace(self, field: str) -> np.ndarray:
        """A traced field, of shape (replica, step, ...)."""
        if field not in self.traces:
            raise ValueError(f"this plot needs a trace of {field!r}: add it to record's trace")
        if not len(self.diverged_step):
            raise ValueError(f"no replica of {self.name} has finished; select other cells")
        return np.asarray(self.traces[field])

    def positions(self) -> np.ndarray:
        """The traced positions, of shape (replica, step, coordinate); NaN once diverged."""
        flat = self.trace("position").reshape(*self.stopped.shape, -1)
        return np.where(self.stopped[..., None], np.nan, flat)


def curves(results: Results) -> list[Curve]:
    """Every run and cell in the results."""
    named = results if isinstance(results, dict) else {"": results}
    return [curve for name, each in named.items() for curve in _split(name, each, len(named) > 1)]


def styled(results: Results) -> Iterator[tuple[Curve, dict[str, Any]]]:
    """Each curve with its line's colour, dashes and label."""
    found = curves(results)
    lines = style.lines([curve.method for curve in found])
    return (
        (curve, {**line, "label": curve.label}) for curve, line in zip(found, lines, strict=True)
    )


def _split(name: str, results: Any, is_one_of_many: bool) -> Iterator[Curve]:
    if isinstance(results, Run):
        annealer, stops = results.ensemble.simulation.annealer, np.array(results.diverged_step)
        method, traces = (
            method_name(annealer),
            _by_field(results.trace, results.ensemble.record.trace),
        )
        sizes = annealer.group_size, int((stops >= 0).sum())
        curve = Curve(name or method, method, results.trace_steps, traces, stops, *sizes)
        yield curve.coldest(annealer.rungs) if annealer.rungs > 1 else curve
        return
    if not isinstance(results, xr.Dataset):
        raise TypeError(f"results must be a Run, a sweep or a dict of them, got {results!r}")
    axes = summary.axes_of(results)
    for labels in itertools.product(*(results[axis].values.tolist() for axis in axes)):
        chosen = dict(zip(axes, labels, strict=True))
        cell = results.sel(chosen)
        method, missing = summary.method_of(cell), groups.missing(cell).values
        cell = cell.isel(replica=~missing) if missing.any() else cell
        words = [style.describe(results, k, v) for k, v in chosen.items() if results.sizes[k] > 1]
        title = ", ".join([name] * is_one_of_many + words) or method
        steps = cell["step"].values if "step" in cell else np.zeros(0, int)
        traces, diverged_step = summary.traces_of(cell), cell["diverged_step"].values
        counts = int(groups.sizes(cell)), int((diverged_step >= 0).sum()), int(missing.sum())
        curve, rungs = (
            Curve(title, method, steps, traces, diverged_step, *counts),
            int(cell.get("rungs", 1)),
        )
        yield curve.coldest(rungs) if rungs > 1 else curve


def _by_field(trace: Any, asked: Any) -> dict[str, Any]:
    if isinstance(asked, str):
        return {asked.lower(): trace}
    return trace if isinstance(trace, dict) else {}
