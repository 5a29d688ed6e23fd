"""Datasets as netCDF files.

HDF5 is given open files and never paths, on which it takes a lock that some file systems refuse.
"""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Forbearing(io.FileIO):
    """Keeps a failure to itself, since HDF5 crashes the process after it has seen one."""

    failure: OSError | None = None

    def write(self, data: "ReadableBuffer") -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)


def write(data: xr.Dataset, path: Path) -> None:
    """Store a dataset."""
    with _Forbearing(path, "w+") as file:
        try:
            data.to_netcdf(file, engine="h5netcdf")
        finally:
            if file.failure:
                raise file.failure


def opened(path: Path, remedy: str) -> xr.Dataset:
    """A dataset whose variables are read as they are used."""
    file = path.open("rb")
    try:
        data = xr.open_dataset(file, engine="h5netcdf")
    except (OSError, ValueError) as error:
        file.close()
        raise OSError(f"cannot read {path} ({error}); {remedy}") from None
    data.set_close(file.close)
    return data
