"""A study's folder of results: one netCDF file for each sweep, and pictures."""

import json
import os
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import xarray as xr

from annealjax.cli.study import Study

_MANIFEST = "study.json"


class Folder:
    """Writes each file whole or not at all, and never over another study's results unless asked."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, study: Study, overwrite: bool) -> None:
        """Make this the study's folder."""
        sources = {path.name: sha256(path.read_bytes()).hexdigest() for path in study.code.files}
        manifest = {"name": study.path.stem, "study": study.text, "sources": sources}
        earlier = self._manifest()
        if earlier != manifest:
            self._make_room(study, earlier, overwrite)
        self.path.mkdir(parents=True, exist_ok=True)
        text = json.dumps(manifest, indent=1, ensure_ascii=False)
        self.write(_MANIFEST, lambda path: path.write_text(text, encoding="utf-8"))

    def _manifest(self) -> dict | None:
        path = self.path / _MANIFEST
        return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else None

    def _make_room(self, study: Study, earlier: dict | None, overwrite: bool) -> None:
        names = [*(file_name(name, ".nc") for name in study.sweeps), f"{study.path.stem}.png"]
        taken = [name for name in names if (self.path / name).exists()]
        if not overwrite and (taken or (earlier and any(self.path.glob("*.nc")))):
            what = "the results of a different study or objective" if earlier else taken[0]
            raise ValueError(f"{self.path} holds {what}; choose another --out, or add --overwrite")
        for name in taken:
            (self.path / name).unlink()

    def save(self, name: str, data: xr.Dataset) -> None:
        """Store a sweep."""
        self.write(file_name(name, ".nc"), lambda path: data.to_netcdf(path, engine="h5netcdf"))

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        """Have `writer` fill a temporary file, and then move that into place."""
        temporary = self.path / f".{os.getpid()}.{name}"
        try:
            writer(temporary)
            temporary.replace(self.path / name)
        finally:
            temporary.unlink(missing_ok=True)


def file_name(name: str, suffix: str) -> str:
    """A file name for any name in a study, which cannot lead out of the folder."""
    return "".join(c if c.isalnum() or c in " -_" else quote(c, safe="") for c in name) + suffix
