"""A study's folder of results: each sweep's blocks and netCDF file, and pictures."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import xarray as xr

from annealjax import files, netcdf
from annealjax.files import file_name
from annealjax.study.study import Study
from annealjax.sweeps.storage import finished, identity, matching, store

_MANIFEST = "study.json"


class Folder:
    """Writes each file whole or not at all, and never over another study's results unless asked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._claimant: Study | None = None

    def in_the_way(self, study: Study, extras: list[str], overwrite: bool) -> list[Path]:
        """What a study would replace here. Unless that was asked for, anything is an error."""
        clashes = [*self._other_study(study), *self._other_sweeps(study)]
        clashes += self._strangers(_file_names(study, extras))
        if clashes and not overwrite:
            what = clashes[0][1]
            raise ValueError(f"{self.path} holds {what}; choose another --out, or add --overwrite")
        return [path for path, _ in clashes]

    def claim(self, study: Study, extras: list[str], overwrite: bool) -> None:
        """Make this the folder for a study's datasets and for some other files of it."""
        for path in self.in_the_way(study, extras, overwrite):
            store.remove(path) if path.suffix == store.SUFFIX else path.unlink(missing_ok=True)
        self.path.mkdir(parents=True, exist_ok=True)
        place, sources = str(study.path.resolve()), study.code.digests
        self._record(
            {"study": study.text, "path": place, "sources": sources}, _file_names(study, extras)
        )
        self._claimant = study
        files.remove_abandoned(self.path)

    def claim_pictures(self, names: list[str]) -> None:
        """Add some files to those of the study that is here."""
        for path, what in self._strangers(names):
            raise ValueError(f"{path.parent} holds {what}; move it, or rename the plot")
        if not set(names) <= set(self._manifest()["files"]):
            self._record(self._manifest(), names)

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

    def load(self, name: str) -> xr.Dataset:
        """A finished sweep."""
        if not self.has(name):
            raise ValueError(f"{self._dataset_of(name)} is missing; run the study again")
        return finished.read(self._dataset_of(name))

    def save(self, name: str, data: xr.Dataset) -> None:
        """Store a finished sweep."""
        self.write(file_name(name, ".nc"), partial(netcdf.write, data))

    def has(self, name: str) -> bool:
        """Whether a sweep of that name has finished."""
        return self._dataset_of(name).is_file()

    def holds_more(self, name: str, data: xr.Dataset) -> bool:
        """Whether the finished sweep of that name has all these cells and replicas, and more."""
        with suppress(OSError), finished.opened(self._dataset_of(name)) as old:
            dims = [each for each in data["value"].dims if each in old.coords]
            steps = old.attrs["steps"], data.attrs["steps"]
            is_within = steps[0] >= steps[1] and all(data[x].isin(old[x]).all() for x in dims)
            return is_within and (steps[0] > steps[1] or old["value"].size > data["value"].size)
        return False

    def write(self, name: str, writer: Callable[[Path], object]) -> Path:
        """Write a file, unless another study has taken the folder since this one claimed it."""
        if self._claimant and _difference(self._manifest(), self._claimant):
            raise ValueError(f"another study has taken {self.path} while this one ran")
        return files.write_whole(self.path / name, writer)

    def _record(self, manifest: dict, names: list[str]) -> None:
        """The files of earlier plots stay the study's, for as long as they are there."""
        kept = [name for name in self._manifest().get("files", []) if (self.path / name).exists()]
        listed = {"files": list(dict.fromkeys([*names, *kept]))}
        text = json.dumps(manifest | listed, indent=1, ensure_ascii=False)
        self.write(_MANIFEST, lambda path: path.write_text(text, encoding="utf-8"))

    def _dataset_of(self, name: str) -> Path:
        return self.path / file_name(name, ".nc")

    def _manifest(self) -> dict:
        path = self.path / _MANIFEST
        if not path.is_file():
            return {}
        with suppress(ValueError, TypeError):
            manifest = json.loads(path.read_bytes())
            if {"study", "path", "sources", "files"} <= set(manifest):
                return manifest
        raise ValueError(f"{path} is damaged or not ours; remove it, or choose another folder")

    def _strangers(self, names: list[str]) -> Iterator[tuple[Path, str]]:
        """Files of these names that no study wrote."""
        for name in sorted(set(names) - set(self._manifest().get("files", []))):
            if (self.path / name).exists():
                yield self.path / name, f"{name}, which no study here wrote"

    def _other_study(self, study: Study) -> Iterator[tuple[Path, str]]:
        """The files of another study. Stores of our names speak for themselves."""
        earlier = self._manifest()
        if earlier and (difference := _difference(earlier, study)):
            what = f"the results of a different study, which differs in {difference}"
            names, own = earlier["files"], list(map(self.store_of, study.result_names))
            for path in self.path.glob("*"):
                is_its_store = path.suffix == store.SUFFIX and f"{path.stem}.nc" in names
                if path.name in names or (is_its_store and path not in own):
                    yield path, what

    def _other_sweeps(self, study: Study) -> Iterator[tuple[Path, str]]:
        """Results under our names that came from other code or data, with their retests."""
        for name, sweep in study.sweeps.items():
            again = name + study.RETEST
            difference = matching.difference_or_damage(self.store_of(name), sweep)
            # A damaged dataset is simply written again.
            with suppress(OSError), finished.opened(self._dataset_of(name)) as data:
                stored = json.loads(data.attrs.get("identity", "null"))
                if stored and not store.exists(self.store_of(name)):
                    difference = identity.difference(stored, identity.of(sweep))
            for each in (name, again) if difference else ():
                for path in self.store_of(each), self._dataset_of(each):
                    yield path, f"the sweep {name!r} with {difference}"


def _file_names(study: Study, extras: list[str]) -> list[str]:
    return [*(file_name(name, ".nc") for name in study.result_names), *extras]


def _stored(manifest: dict) -> Study:
    return Study(Path(manifest["path"]), manifest["study"])


def _difference(manifest: dict, study: Study) -> str:
    if not manifest:
        return "everything"
    sources, names = manifest["sources"].values(), {Path(x).name for x in manifest["sources"]}
    # A new file can serve only what may grow, or an edited file, which is seen.
    changed = (Path(path).name for path, new in study.code.digests.items() if new not in sources)
    edited = [name for name in changed if name in names]
    return _stored(manifest).difference(study, may_grow=True) or ", ".join(edited)
