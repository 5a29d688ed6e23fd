"""`load`: stored results, finished or not."""

import os
from pathlib import Path
from urllib.parse import unquote

import xarray as xr

from annealjax import checks
from annealjax.sweeps.storage import finished, gathering, store


def load(folder: str | os.PathLike, name: str | None = None) -> xr.Dataset:
    """The results in the `out` folder of a sweep or a study, or in one of its `.nc` files.

    `missing` marks the replicas that have not finished. Their values and their `success` are NaN,
    and success rates count only the others.

    Args:
        name: Which of a study's sweeps to open, if it has several.
    """
    folder = Path(folder).expanduser()
    if folder.suffix == ".nc" and folder.is_file():
        return finished.read(folder)
    # A study's netCDF file is complete, so it comes before the blocks that it was made from.
    suffixes = [store.SUFFIX, ".nc"] if (folder / "study.json").is_file() else [store.SUFFIX]
    paths = {
        unquote(path.stem): path for suffix in suffixes for path in store.stored(folder, suffix)
    }
    if not paths:
        raise FileNotFoundError(f"there are no stored sweeps in {folder}")
    if name is None and len(paths) > 1:
        raise ValueError(f"{folder} holds several sweeps; name one of {', '.join(sorted(paths))}")
    path = paths[checks.choice("sweep", name or next(iter(paths)), paths)]
    if path.suffix != store.SUFFIX:
        return finished.read(path)
    return gathering.shown(store.View.of(path), store.parts(path), path)
