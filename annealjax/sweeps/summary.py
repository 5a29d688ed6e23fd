"""One line of figures for each cell of a sweep."""

import itertools
import json

import numpy as np
import pandas as pd
import xarray as xr

_RATES = ("success_rate", "success_low", "success_high")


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
    names = {
        str(name): str(name).removeprefix("trace.") for name in data if "step" in data[name].dims
    }
    if "trace" in names:
        names["trace"] = str(json.loads(data.attrs["record"])["trace"]).lower()
    return {field: data[name].values for name, field in names.items()}


def sound(data: xr.Dataset, field: str) -> xr.DataArray:
    """A field of values, in which a diverged replica counts as the worst possible: infinity.

    One that is missing is NaN, which statistics pass over.
    """
    return data[field].where(~data["diverged"], np.inf).where(~missing(data))


def missing(data: xr.Dataset) -> xr.DataArray:
    """Which replicas have not finished. A file from before that mark existed is complete."""
    return data["missing"] if "missing" in data else xr.zeros_like(data["diverged"])


def cell_statistics(data: xr.Dataset) -> xr.Dataset:
    """For each cell: any success rate, medians over the replicas, and how many diverged."""
    medians = {
        f"median_{name}": sound(data, name).median("replica") for name in ("value", "best_value")
    }
    if "first_hit" in data:
        hits = sound(data, "first_hit")
        medians["median_first_hit"] = hits.where(~(hits < 0), np.inf).median("replica")
    rates = {name: data[name] for name in _RATES if name in data}
    return xr.Dataset({**rates, **medians, "diverged": data["diverged"].sum("replica")})


def ranked_cells(data: xr.Dataset) -> pd.DataFrame:
    """`cell_statistics` as a table, best first: by success rate, and then by median best value."""
    statistics = cell_statistics(data)
    dims = [dim for dim in [*axes_of(data), "criterion"] if dim in statistics.dims]
    table = statistics.expand_dims("cell").to_dataframe(["cell", *dims]).reset_index()
    ascending = {"success_rate": False, "median_best_value": True}
    keys = [key for key in ascending if key in table]
    ranked = table.sort_values(keys, ascending=[ascending[key] for key in keys], kind="stable")
    return ranked.drop(columns="cell").reset_index(drop=True)
