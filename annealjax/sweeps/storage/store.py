"""A sweep on disk: a manifest, a file for each finished block, and checkpoints of the others.

Nothing is locked. Files appear whole or not at all, each is stamped with the manifest's digest,
and two runs of one sweep write the same numbers.
"""

import json
import shutil
import warnings
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from annealjax import files
from annealjax.loops.choice import Choice
from annealjax.sweeps import dataset
from annealjax.sweeps.blocks import Partition
from annealjax.sweeps.dataset import Arrays, DatasetSchema

SUFFIX = ".blocks"
# Raise this when the files change, and keep reading the older ones.
FORMAT_VERSION = 1
_MANIFEST = "manifest.json"


class DamagedManifestError(ValueError):
    """The store no longer says which sweep it holds."""


class Store:
    """The folder `NAME.blocks` of one sweep."""

    def __init__(self, path: Path) -> None:
        """Open a store that exists."""
        self.path = path
        manifest = _read_manifest(path / _MANIFEST)
        self.digest, self.identity = manifest["digest"], manifest["identity"]
        self.schema = _read_schema(manifest["outline"])

    @classmethod
    def create(cls, path: Path, identity: dict[str, Any], schema: DatasetSchema) -> "Store":
        """A new store, or the one that another process has just made. Renaming lets one win."""
        content = {"identity": identity, "outline": _stored_schema(schema)}
        text = json.dumps({"format_version": FORMAT_VERSION, "digest": _digest(content), **content})
        draft = files.temporary_name(path)
        draft.mkdir(parents=True)
        try:
            files.write_whole(draft / _MANIFEST, lambda file: file.write_text(text, "utf-8"))
            draft.rename(path)
        except OSError:
            shutil.rmtree(draft)
            if not path.is_dir():
                raise
        return cls(path)

    def has(self, number: int) -> bool:
        """Whether a block has a file, sound or not."""
        return self._file("block", number).is_file()

    def read(self, kind: str, number: int) -> Arrays | None:
        """The arrays of a "block" or a "checkpoint", or None if they are absent or damaged."""
        path = self._file(kind, number)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = {name: archive[name] for name in archive}
            if arrays.pop("stamp") != self._stamp(kind, number, arrays):
                raise ValueError("it does not belong here")
        except FileNotFoundError:
            return None
        except PermissionError:
            raise
        # A broken archive can raise almost anything.
        except Exception as error:
            message = f"{path} is damaged ({error}), so that block counts as not done"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None
        return arrays

    def write(self, kind: str, number: int, arrays: Arrays) -> None:
        """Store a "block", which ends the need for its checkpoint, or a "checkpoint"."""
        if not (self.path / _MANIFEST).is_file() or self._is_replaced():
            raise ValueError(f"{self.path} was replaced or removed while this sweep ran")
        stamped: Any = {**arrays, "stamp": self._stamp(kind, number, arrays)}
        files.write_whole(self._file(kind, number), lambda path: np.savez(path, **stamped))
        if kind == "block":
            self._file("checkpoint", number).unlink(missing_ok=True)

    def load(self) -> xr.Dataset:
        """The results so far."""
        numbers = range(self.schema.partition.blocks)
        blocks = ((number, self.read("block", number)) for number in numbers)
        return dataset.assembled(self.schema, blocks, self.path)

    def _is_replaced(self) -> bool:
        with (self.path / _MANIFEST).open() as file:
            return self.digest not in file.read(256)

    def _file(self, kind: str, number: int) -> Path:
        return self.path / f"{kind}-{number:06}.npz"

    def _stamp(self, kind: str, number: int, arrays: Arrays) -> str:
        shapes = {name: [array.shape, str(array.dtype)] for name, array in arrays.items()}
        return _digest([self.digest, kind, number, shapes])


def stored(folder: Path, suffix: str = SUFFIX) -> list[Path]:
    """The stores in a folder, or its finished files of another kind."""
    return [path for path in folder.glob(f"*{suffix}") if not files.is_temporary(path)]


def remove(path: Path) -> None:
    """Delete a store. It vanishes at once, so that no half of it is ever seen."""
    try:
        shutil.rmtree(path.rename(files.temporary_name(path)), ignore_errors=True)
    except FileNotFoundError:
        return


def _stored_schema(schema: DatasetSchema) -> dict[str, Any]:
    """The schema under the names of the format, which stay whatever the code calls things."""
    return {
        "partition": schema.partition,
        "axes": schema.axes,
        "variables": schema.variables,
        "thinning": schema.thinning,
        "criteria": schema.criteria,
        "has_criterion_axis": schema.has_criterion_axis,
        "texts": schema.texts,
        "attributes": schema.attributes,
    }


def _read_schema(stored: dict[str, Any]) -> DatasetSchema:
    texts = stored["texts"]
    return DatasetSchema(
        partition=Partition(*stored["partition"]),
        axes=stored["axes"],
        variables=stored["variables"],
        thinning=stored["thinning"],
        criteria=stored["criteria"],
        has_criterion_axis=stored["has_criterion_axis"],
        settings=texts["settings"],
        choices=list(map(Choice, texts["backend"], texts["backend_reason"])),
        attributes=stored["attributes"],
    )


def _digest(content: Any) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
        content = {name: manifest.get(name) for name in ("identity", "outline")}
        if not is_newer and manifest["digest"] != _digest(content):
            raise ValueError("its digest is wrong")
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        remedy = "restore it, or overwrite the sweep"
        raise DamagedManifestError(f"{path} is damaged ({error}); {remedy}") from None
    if is_newer:
        raise ValueError(f"{path} was written by a newer annealjax; upgrade to read it")
    return manifest
