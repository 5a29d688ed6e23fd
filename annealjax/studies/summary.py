"""One line of figures for each cell of a sweep."""

import numpy as np
import pandas as pd
import xarray as xr

_RATES = ("success_rate", "success_low", "success_high")


def axes_of(data: xr.Dataset) -> list[str]:
    """The dimensions that tell cells apart."""
    return [str(dim) for dim in data["diverged"].dims if dim != "replica"]


def sound(data: xr.Dataset, field: str) -> xr.DataArray:
    """A field of values, in which a diverged replica counts as the worst possible: infinity."""
    return data[field].where(~data["diverged"], np.inf)


def cell_statistics(data: xr.Dataset) -> xr.Dataset:
    """For each cell: any success rate, the median final and best values, and the diverged count."""
    medians = {
        f"median_{name}": sound(data, name).median("replica") for name in ("value", "best_value")
    }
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
