"""A sweep on disk: a manifest, a file for each finished block, and checkpoints of the others.

Nothing is locked. Files appear whole or not at all, each is stamped with the manifest's digest,
and two runs of one sweep write the same numbers.
"""

import json
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax import files, release
from annealjax._version import __version__
from annealjax.loops.choice import Choice
from annealjax.sweeps.blocks import Partition
from annealjax.sweeps.dataset import Arrays, DatasetSchema

SUFFIX = ".blocks"
# Raise this when the files change, and keep reading the older ones.
FORMAT_VERSION = 2
_MANIFEST = "manifest.json"
_BLOCK_FILE = re.compile(r"(block|checkpoint|state|judged-[0-9a-f]{32})-\d{6,}\.npz")
_VIEW, _PART = "view.json", "part-"
STATE = "state."
"""Arrays whose names begin so go into a file beside their block."""
_CREATING_SECONDS = 5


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
        """A new store, or the one that another process has just made.

        Whoever makes the folder writes its manifest. Object stores could not rename a folder.
        """
        text = _manifest_text(identity, schema)
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            _wait_for_manifest(path)
        if not (path / _MANIFEST).exists():
            files.write_whole(path / _MANIFEST, lambda file: file.write_text(text, "utf-8"))
        return cls(path)

    def has(self, number: int) -> bool:
        """Whether a block has a file, sound or not."""
        return self._file("block", number).is_file()

    def read(self, kind: str, number: int, warns: bool = True) -> Arrays | None:
        """The arrays of one kind of file for a block, or None if they are absent or damaged."""
        path = self._file(kind, number)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = {name: self._typed(name, archive[name]) for name in archive}
            if arrays.pop("stamp") != self._stamp(kind, number, arrays):
                raise ValueError("it does not belong here")
        except FileNotFoundError:
            return None
        except PermissionError:
            raise
        # A broken archive can raise almost anything.
        except Exception as error:
            message = f"{path} is damaged ({error}), so that block counts as not done"
            if warns:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None
        return arrays

    def write(self, kind: str, number: int, arrays: Arrays) -> None:
        """Store a "block", which ends the need for its checkpoint, or a "checkpoint"."""
        if not (self.path / _MANIFEST).is_file() or self._is_replaced():
            raise ValueError(f"{self.path} was replaced or removed while this sweep ran")
        makers = {
            "annealjax": __version__,
            "source": release.source_digest(),
            "jax": jax.__version__,
        }
        last = {name.removeprefix(STATE): x for name, x in arrays.items() if name.startswith(STATE)}
        if last:
            self._write("state", number, last)
        own = {name: each for name, each in arrays.items() if not name.startswith(STATE)}
        self._write(kind, number, own | {f"made_by.{k}": np.array(x) for k, x in makers.items()})
        if kind == "block":
            self._file("checkpoint", number).unlink(missing_ok=True)

    def _write(self, kind: str, number: int, arrays: Arrays) -> None:
        stamped: Any = {**arrays, "stamp": self._stamp(kind, number, arrays)}
        files.write_whole(self._file(kind, number), lambda path: np.savez(path, **stamped))

    @property
    def steps(self) -> int:
        """How many its replicas take."""
        return self.schema.attributes["steps"]

    def _typed(self, name: str, array: np.ndarray) -> np.ndarray:
        """An earlier release stored a bfloat16 trace as bare bytes."""
        return (
            array.view(self.schema.variables[name]["dtype"]) if array.dtype.kind == "V" else array
        )

    def _is_replaced(self) -> bool:
        with (self.path / _MANIFEST).open() as file:
            return self.digest not in file.read(256)

    def _file(self, kind: str, number: int) -> Path:
        return self.path / f"{kind}-{number:06}.npz"

    def _stamp(self, kind: str, number: int, arrays: Arrays) -> str:
        shapes = {name: [array.shape, str(array.dtype)] for name, array in arrays.items()}
        return _digest([self.digest, kind, number, shapes])


class View(NamedTuple):
    """The sweep that a folder shows when it is opened."""

    schema: DatasetSchema
    rule: str
    """The digest of its rule for success."""

    @classmethod
    def of(cls, path: Path) -> "View":
        """The last sweep that asked for anything new, which at first is the store's own."""
        has_grown = (path / _VIEW).exists()
        manifest = _read_manifest(path / (_VIEW if has_grown else _MANIFEST))
        return cls(_read_schema(manifest["outline"]), manifest["identity"]["success"][0])

    def write(self, path: Path) -> None:
        """Make it the folder's."""
        text = _manifest_text({"success": [self.rule, ""]}, self.schema)
        files.write_whole(path / _VIEW, lambda file: file.write_text(text, "utf-8"))


def parts(path: Path) -> list[Store]:
    """A folder's first store, and those that it has grown by."""
    grown = sorted(each for each in path.glob(f"{_PART}*") if exists(each))
    return [Store(each) for each in (path, *grown)]


def part_path(path: Path, schema: DatasetSchema) -> Path:
    """Where a new part goes. Processes that grow a sweep alike agree on it."""
    extent = (
        schema.axes,
        schema.first_replica,
        schema.partition.replicas,
        schema.attributes["steps"],
    )
    return path / f"{_PART}{_digest(extent)[:16]}"


def _manifest_text(identity: dict[str, Any], schema: DatasetSchema) -> str:
    content = {"identity": identity, "outline": _stored_schema(schema)}
    return json.dumps({"format_version": FORMAT_VERSION, "digest": _digest(content), **content})


def stored(folder: Path, suffix: str = SUFFIX) -> list[Path]:
    """The stores in a folder, or its finished files of another kind."""
    paths = [path for path in folder.glob(f"*{suffix}") if not files.is_temporary(path)]
    return list(filter(exists, paths)) if suffix == SUFFIX else paths


def exists(path: Path) -> bool:
    """Whether a folder has any file of a store's, sound or not."""
    return (path / _MANIFEST).exists() or any(_block_files(path))


def remove(path: Path) -> None:
    """Delete a store's own files, and its folder if nothing else is in it."""
    is_foreign = False
    with suppress(OSError, ValueError):
        is_foreign = "outline" not in json.loads((path / _MANIFEST).read_bytes())
    if is_foreign and not any(_block_files(path)):
        raise ValueError(f"{path / _MANIFEST} is not ours; move it, or choose another folder")
    for part in filter(exists, path.glob(f"{_PART}*")):
        remove(part)
    for file in [*_block_files(path), path / _VIEW, path / _MANIFEST]:
        file.unlink(missing_ok=True)
    with suppress(OSError):
        path.rmdir()


def _block_files(path: Path) -> Iterator[Path]:
    return (file for file in path.glob("*.npz") if _BLOCK_FILE.fullmatch(file.name))


def _wait_for_manifest(path: Path) -> None:
    """The process that made the folder is about to fill it, unless it has died."""
    deadline = time.monotonic() + _CREATING_SECONDS
    while all(map(files.is_temporary, path.iterdir())) and time.monotonic() < deadline:
        time.sleep(0.02)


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
        "first_replica": schema.first_replica,
        **({"groups": schema.groups} if schema.groups else {}),
    }


def _read_schema(stored: dict[str, Any]) -> DatasetSchema:
    texts = stored["texts"]
    return DatasetSchema(
        partition=Partition(*stored["partition"]),
        axes=stored["axes"],
        variables=stored["variables"],
        thinning=stored["thinning"],
        criteria=stored["criteria"],
        groups=stored.get("groups", {}),
        has_criterion_axis=stored["has_criterion_axis"],
        settings=texts["settings"],
        choices=list(map(Choice, texts["backend"], texts["backend_reason"])),
        attributes=stored["attributes"],
        first_replica=stored.get("first_replica", 0),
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
