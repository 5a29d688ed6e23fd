"""A study's folder of results: one netCDF file for each sweep, and pictures."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xarray as xr

from annealjax import files
from annealjax.cli.study import Study
from annealjax.files import file_name
from annealjax.studies import store

_MANIFEST = "study.json"


class Folder:
    """Writes each file whole or not at all, and never over another study's results unless asked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._claimant: Study | None = None

    def claim(self, study: Study, extras: list[str], overwrite: bool) -> None:
        """Make this the folder for a study's datasets and for some other files of it."""
        names = [*(file_name(name, ".nc") for name in study.result_names), *extras]
        earlier = self._manifest()
        if not earlier or (difference := _difference(earlier, study)):
            what = earlier and f"the results of a different study, which differs in {difference}"
            self._make_room([*names, *earlier.get("files", [])], what, study, overwrite)
        self.path.mkdir(parents=True, exist_ok=True)
        place, sources = str(study.path.resolve()), study.code.digests
        manifest = {"study": study.text, "path": place, "sources": sources, "files": names}
        text = json.dumps(manifest, indent=1, ensure_ascii=False)
        self.write(_MANIFEST, lambda path: path.write_text(text, encoding="utf-8"))
        self._claimant = study
        files.remove_abandoned(self.path)

    def store_of(self, name: str) -> Path:
        """Where a sweep's blocks go."""
        return self.path / file_name(name, store.SUFFIX)

    def study(self) -> Study:
        """The study that was run here. Its plots may have been edited since, but nothing else."""
        manifest = self._manifest()
        if not manifest:
            raise ValueError(f"{self.path} has no {_MANIFEST}, so no study was run there")
        study = _stored(manifest)
        with suppress(OSError, ValueError):
            edited = Study(study.path)
            study = study if edited.difference(study) else edited
        study.expected_digests = manifest["sources"]
        return study

    def _manifest(self) -> dict:
        path = self.path / _MANIFEST
        if not path.is_file():
            return {}
        with suppress(ValueError, TypeError):
            manifest = json.loads(path.read_bytes())
            if {"study", "path", "sources", "files"} <= set(manifest):
                return manifest
        raise ValueError(f"{path} is damaged or not ours; remove it, or choose another folder")

    def _make_room(self, names: list[str], what: Any, study: Study, overwrite: bool) -> None:
        taken = [path for path in self.path.glob("*") if path.name in names]
        # Stores of this study's names are left to check themselves: a peer may just have made them.
        own = list(map(self.store_of, study.result_names))
        foreign = [path for path in store.stored(self.path) if path not in own]
        is_in_use = taken or foreign or (what and store.stored(self.path))
        if is_in_use and not overwrite:
            what = what or (taken + foreign)[0].name
            raise ValueError(f"{self.path} holds {what}; choose another --out, or add --overwrite")
        for path in taken:
            path.unlink(missing_ok=True)
        for path in foreign:
            store.remove(path)

    def load(self, name: str) -> xr.Dataset:
        """A stored sweep."""
        path = self.path / file_name(name, ".nc")
        if not path.is_file():
            raise ValueError(f"{path} is missing; run the study again")
        return xr.load_dataset(path, engine="h5netcdf")

    def save(self, name: str, data: xr.Dataset) -> None:
        """Store a sweep."""
        self.write(file_name(name, ".nc"), lambda path: data.to_netcdf(path, engine="h5netcdf"))

    def write(self, name: str, writer: Callable[[Path], object]) -> Path:
        """Write a file, unless another study has taken the folder since this one claimed it."""
        if self._claimant and _difference(self._manifest(), self._claimant):
            raise ValueError(f"another study has taken {self.path} while this one ran")
        return files.write_whole(self.path / name, writer)


def _stored(manifest: dict) -> Study:
    return Study(Path(manifest["path"]), manifest["study"])


def _difference(manifest: dict, study: Study) -> str:
    if not manifest:
        return "everything"
    sources = manifest["sources"].values()
    edited = [Path(path).name for path, new in study.code.digests.items() if new not in sources]
    return _stored(manifest).difference(study) or ", ".join(edited)
