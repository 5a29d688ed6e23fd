"""A study's folder of results: one netCDF file for each sweep, and pictures."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import xarray as xr

from annealjax.cli.study import Study

_MANIFEST = "study.json"


class Folder:
    """Writes each file whole or not at all, and never over another study's results unless asked."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, study: Study, extras: list[str], overwrite: bool) -> None:
        """Make this the folder for a study's datasets and for some other files of it."""
        files = [*(file_name(name, ".nc") for name in study.result_names), *extras]
        earlier, sources = self._manifest(), study.code.digests
        is_same = (
            bool(earlier)
            and _stored(earlier).simulates_as(study)
            and sorted(earlier["sources"].values()) == sorted(sources.values())
        )
        if not is_same:
            self._make_room([*files, *earlier.get("files", [])], bool(earlier), overwrite)
        self.path.mkdir(parents=True, exist_ok=True)
        place = str(study.path.resolve())
        manifest = {"study": study.text, "path": place, "sources": sources, "files": files}
        text = json.dumps(manifest, indent=1, ensure_ascii=False)
        self.write(_MANIFEST, lambda path: path.write_text(text, encoding="utf-8"))

    def study(self) -> Study:
        """The study that was run here. Its plots may have been edited since, but nothing else."""
        manifest = self._manifest()
        if not manifest:
            raise ValueError(f"{self.path} has no {_MANIFEST}, so no study was run there")
        study = _stored(manifest)
        with suppress(OSError, ValueError):
            edited = Study(study.path)
            study = edited if edited.simulates_as(study) else study
        study.expected_digests = manifest["sources"]
        return study

    def _manifest(self) -> dict:
        path = self.path / _MANIFEST
        manifest = json.loads(path.read_bytes()) if path.is_file() else {}
        if path.is_file() and not {"study", "path", "sources", "files"} <= set(manifest):
            raise ValueError(f"{path} was not written by annealjax; choose another folder")
        return manifest

    def _make_room(self, files: list[str], is_a_study: bool, overwrite: bool) -> None:
        taken = [path for path in self.path.glob("*") if path.name in files]
        if taken and not overwrite:
            what = "the results of a different study or objective" if is_a_study else taken[0].name
            raise ValueError(f"{self.path} holds {what}; choose another --out, or add --overwrite")
        for path in taken:
            path.unlink()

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
        """Have `writer` fill a temporary file, and then move that into place."""
        temporary = self.path / f".{os.getpid()}.{name}"
        try:
            writer(temporary)
            return temporary.replace(self.path / name)
        finally:
            temporary.unlink(missing_ok=True)


def _stored(manifest: dict) -> Study:
    return Study(Path(manifest["path"]), manifest["study"])


def file_name(name: str, suffix: str) -> str:
    """A file name for any name in a study, which cannot lead out of the folder."""
    return "".join(c if c.isalnum() or c in " -_." else quote(c, safe="") for c in name) + suffix
