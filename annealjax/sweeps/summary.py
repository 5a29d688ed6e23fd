"""One line of figures for each cell of a sweep."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from annealjax.engine import descriptions
from annealjax.methods import Annealer, interactions
from annealjax.methods.cooling import START_OVER_ENERGY
from annealjax.methods.factories import KEYWORDS
from annealjax.sweeps import comparisons, groups

_RATES = ("success_rate", "success_low", "success_high")
TIMES = {
    "time_to_solution": "time",
    "time_low": "low",
    "time_high": "high",
    "time_length": "length",
}


def axes_of(data: xr.Dataset) -> list[str]:
    """The dimensions that tell cells apart."""
    return [str(dim) for dim in data["diverged"].dims if dim != "replica"]


def digits_for(labels: np.ndarray, fewest: int) -> int:
    """How many significant digits tell the numbers on an axis apart."""
    values = np.unique(labels).tolist() if labels.dtype.kind == "f" else []
    return next(
        n for n in itertools.count(fewest) if len({f"{x:.{n}g}" for x in values}) == len(values)
    )


def method_of(cell: xr.Dataset) -> str:
    """The name of the method that ran in one cell."""
    return json.loads(cell["settings"].item())["method"]


def traces_of(data: xr.Dataset) -> dict[str, np.ndarray]:
    """The traced fields, by name."""
    asked = json.loads(data.attrs["record"]).get("trace")
    return {field: data[name].values for name, field in traced_fields(data, asked).items()}


def traced_fields(variables: Iterable[Any], asked: Any) -> dict[str, str]:
    """For each variable that is a trace, the field that it holds. `asked` is the record's trace."""
    names = {name: name.partition(".") for name in map(str, variables)}
    return {
        name: part or str(asked).lower()
        for name, (stem, _, part) in names.items()
        if stem == "trace"
    }


def sound(data: xr.Dataset, field: str) -> xr.DataArray:
    """A field of values, in which a diverged replica counts as the worst possible: infinity.

    One that is missing is NaN, which statistics pass over.
    """
    return data[field].where(~data["diverged"], np.inf).where(~groups.missing(data))


def cell_statistics(data: xr.Dataset, timed: bool = False) -> xr.Dataset:
    """For each cell: any success rate, medians over the groups, and how many replicas diverged.

    Args:
        timed: Whether to add the time to solution, if there are first hits.
    """
    fields = {name: sound(data, name) for name in ("value", "best_value")}
    if "first_hit" in data:
        hits = sound(data, "first_hit")
        fields["first_hit"] = hits.where(~(hits < 0), np.inf)
    figures = {name: data[name] for name in _RATES if name in data}
    if timed and "first_hit" in data:
        times = comparisons.best_time_to_solution(data)
        figures |= {new: times[old] for new, old in TIMES.items()}
    figures |= {
        f"median_{name}": groups.scores(data, name, x).median("replica")
        for name, x in fields.items()
    }
    return xr.Dataset(figures | {"diverged": data["diverged"].sum("replica")})


def ranked_cells(data: xr.Dataset, by: str | None = None) -> pd.DataFrame:
    """`cell_statistics` as a table, best first: by success rate, and then by median best value.

    If `by` is "time_to_solution", the high end of its interval comes before both.
    """
    statistics = cell_statistics(data, timed=True)
    dims = [dim for dim in [*axes_of(data), "criterion"] if dim in statistics.dims]
    table = statistics.expand_dims("cell").to_dataframe(["cell", *dims]).reset_index()
    ascending = {"time_high": True} if by else {}
    ascending |= {"success_rate": False, "median_best_value": True}
    keys = [key for key in ascending if key in table]
    ranked = table.sort_values(keys, ascending=[ascending[key] for key in keys], kind="stable")
    return ranked.drop(columns="cell").reset_index(drop=True)


def annealer_of(data: xr.Dataset) -> Annealer:
    """The annealer of a sweep's best cell, or of the one cell that was selected from it.

    `aj.optax.from_annealer` turns it into the optimizer that takes the same steps.
    """
    [best] = ranked_cells(data).head(1).to_dict("records")
    cell = data.sel({axis: best[axis] for axis in axes_of(data)})
    settings, values = json.loads(cell["settings"].item()), json.loads(data.attrs["axes"])
    labels, known = json.loads(data.attrs.get("labels", "{}")), {*KEYWORDS, *interactions.KEYWORDS}
    arguments = json.loads(data.attrs.get("arguments", "[]"))
    for axis in (values.keys() & known).difference(settings, arguments):
        own = labels.get(axis, values[axis])
        if axis not in cell.coords or cell[axis].item() not in own:
            raise ValueError(f"these results no longer say what {axis} was")
        settings[axis] = values[axis][own.index(cell[axis].item())]
    if settings.get("start_temperature") == START_OVER_ENERGY * settings.get("energy", np.nan):
        del settings["start_temperature"]
    return descriptions.annealer_from(settings)
