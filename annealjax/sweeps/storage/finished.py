"""A finished sweep's netCDF file."""

from pathlib import Path

import xarray as xr

from annealjax import netcdf
from annealjax.sweeps import dataset, groups


def opened(path: Path) -> xr.Dataset:
    """A dataset whose variables are read as they are used."""
    data = netcdf.opened(path, "run the study again to write it")
    data["missing"] = groups.missing(data)
    return data


def read(path: Path) -> xr.Dataset:
    """The same in memory, if it fits."""
    data = opened(path)
    if data.nbytes > dataset.most_in_memory():
        return data
    with data:
        return data.load()
