"""A sweep's results as a labelled `xarray.Dataset`, put together from its blocks."""

import dataclasses
import math
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from annealjax import files, limits
from annealjax.engine.record import Record
from annealjax.loops.choice import Choice
from annealjax.methods.interactions import RESULTS
from annealjax.sweeps import groups
from annealjax.sweeps.blocks import Block, Partition
from annealjax.sweeps.statistics import wilson_interval

Arrays = Mapping[str, np.ndarray]
"""One block's variables, each of shape (cells, replicas, ...)."""

_BLANKS = {"f": np.nan, "c": np.nan, "i": -1}


@dataclasses.dataclass(frozen=True)
class DatasetSchema:
    """All that a dataset holds but its replicas' numbers."""

    partition: Partition
    axes: list[dict[str, Any]]
    """Each has a `name`, `labels`, their `dtype`, and whether it `is_numeric`."""
    variables: dict[str, dict[str, Any]]
    """Each has the `dims` and `shape` that follow the replica's, and a `dtype`."""
    thinning: dict[str, Any]
    """The record's `every` and `at`."""
    criteria: list[str]
    has_criterion_axis: bool
    groups: dict[str, list[int]]
    """If any replicas interact, each batch's "group_size" and "rungs"."""
    settings: list[str]
    """For each batch, its fixed keywords as JSON."""
    choices: list[Choice]
    """For each batch, the backend that runs it."""
    attributes: dict[str, Any]
    first_replica: int = 0
    """The number of its first replica, if it is a part that a stored sweep has grown by."""

    @property
    def texts(self) -> dict[str, list[str]]:
        """The variables that have one text for each batch."""
        backends, reasons = map(list, zip(*self.choices, strict=True))
        return {"settings": self.settings, "backend": backends, "backend_reason": reasons}

    @property
    def size(self) -> int:
        """The bytes of the replicas' numbers."""
        lanes = self.partition.batches * self.partition.cells * self.partition.replicas
        return lanes * bytes_for_a_lane(self.variables)

    def place(self, number: int) -> tuple:
        """Where a block lies in a variable that has been given a leading axis of 1."""
        block = self.partition.block(number)
        flat = {True: np.asarray(block.cells), False: np.full(len(block.cells), block.batch)}
        indices = []
        for axis in reversed(self.axes):
            flat[axis["is_numeric"]], index = np.divmod(
                flat[axis["is_numeric"]], len(axis["labels"])
            )
            indices.append(index)
        replicas = slice(block.replicas.start, block.replicas.stop)
        return np.zeros(len(block.cells), int), *reversed(indices), replicas

    def labels(self, number: int, cell: int) -> dict[str, Any]:
        """The label on each axis of one of a block's cells."""
        pairs = zip(self.axes, self.place(number)[1:-1], strict=True)
        return {axis["name"]: axis["labels"][indices[cell]] for axis, indices in pairs}


def by_cell(field: np.ndarray, cells: int, block: Block) -> np.ndarray:
    """A field whose first axis is the lane, as (cells, replicas, ...) without the padding."""
    split = field.reshape(len(field) // cells, cells, *field.shape[1:]).swapaxes(0, 1)
    return split[: len(block.cells), : len(block.replicas)]


def bytes_for_a_lane(variables: Mapping[str, Mapping[str, Any]]) -> int:
    """What one replica of one cell adds to a dataset."""
    return sum(math.prod(v["shape"]) * np.dtype(v["dtype"]).itemsize for v in variables.values())


def assembled(
    schema: DatasetSchema, blocks: Iterable[tuple[int, Arrays | None]], spare: Path | None = None
) -> xr.Dataset:
    """The dataset of some numbered blocks. If it is large it is paged to the folder `spare`."""
    grid = (*(len(axis["labels"]) for axis in schema.axes), schema.partition.replicas)
    spare = spare if schema.size > most_in_memory() else None
    kind = _InMemory if spare is None else partial(_Paged, folder=spare)
    variables = {
        name: kind((1, *grid, *each["shape"]), np.dtype(each["dtype"]))
        for name, each in schema.variables.items()
    }
    missing, versions = np.zeros(grid, bool), {name: list[str]() for name in ("annealjax", "jax")}
    for number, block in blocks:
        place = schema.place(number)
        missing[None][place] = block is None or block.get("missing", False)
        for name, variable in variables.items():
            variable.put(place, (block or {}).get(name, blank(variable.dtype)))
        for name, seen in versions.items() if block else ():
            seen += str(
                (block or {}).get(f"made_by.{name}", schema.attributes[f"{name}_version"])
            ).split(", ")
    data = _labelled(schema, {name: x.array()[0] for name, x in variables.items()}, missing)
    listed = {f"{name}_version": ", ".join(sorted(set(x))) for name, x in versions.items() if x}
    return data.assign_attrs(listed)


def blank(dtype: np.dtype) -> float:
    """What a replica that is missing reads."""
    return _BLANKS.get(dtype.kind, 0)


def flat_positions(arrays: Arrays, schema: DatasetSchema, field: str) -> np.ndarray:
    """One of a block's fields of positions, with all coordinates along a last axis."""
    parts = [arrays[name] for name in schema.variables if name.partition(".")[0] == field]
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=-1)


def most_in_memory() -> float:
    """The bytes of stored results above which they are paged to disk."""
    return limits.host_memory() / 4


class _InMemory:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.dtype, self._array = dtype, np.empty(shape, dtype)

    def put(self, place: tuple, values: ArrayLike) -> None:
        self._array[place] = values

    def array(self) -> np.ndarray:
        return self._array


class _Paged:
    """Filled by plain writes: on a full disk, a write through a memory map kills the process."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, folder: Path) -> None:
        self.shape, self.dtype, self._folder = shape, dtype, folder
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def put(self, place: tuple, values: ArrayLike) -> None:
        *cells, replicas = place
        grid, own = self.shape[: len(place)], self.shape[len(place) :]
        rows = np.broadcast_to(values, (len(cells[0]), replicas.stop - replicas.start, *own))
        with files.explaining(self._folder):
            for lane, row in zip(
                np.ravel_multi_index((*cells, replicas.start), grid), rows, strict=True
            ):
                self._file.seek(int(lane) * math.prod(own) * self.dtype.itemsize)
                self._file.write(row.astype(self.dtype).tobytes())
            self._file.flush()

    def array(self) -> np.ndarray:
        with self._file as file:
            is_empty = not math.prod(self.shape)
            return (
                np.empty(self.shape, self.dtype)
                if is_empty
                else np.memmap(file, self.dtype, "c", shape=self.shape)
            )


def _labelled(schema: DatasetSchema, arrays: Arrays, missing: np.ndarray) -> xr.Dataset:
    coordinates: dict[str, Any] = {
        a["name"]: np.array(a["labels"], a["dtype"]) for a in schema.axes
    }
    coordinates["replica"] = np.arange(schema.partition.replicas)
    dims = list(coordinates)
    variables = {name: ([*dims, *schema.variables[name]["dims"]], arrays[name]) for name in arrays}
    if any("step" in each["dims"] for each in schema.variables.values()):
        record = Record(trace=True, **schema.thinning)
        coordinates["step"] = record.trace_steps(0, schema.attributes["steps"])
    data = xr.Dataset(variables | {"missing": (dims, missing)}, coordinates)
    data = data.assign(diverged_count=data["diverged"].sum("replica"))
    across = {a["name"]: len(a["labels"]) for a in schema.axes if not a["is_numeric"]}
    for name, each in schema.groups.items():
        data[name] = list(across), np.reshape(each, list(across.values()))
    data = data.assign({name: groups.for_each(data, name) for name in RESULTS if name in data})
    if schema.criteria:
        data = _with_success(data, schema.criteria, schema.has_criterion_axis)
    for name, texts in schema.texts.items():
        data[name] = list(across), np.reshape(texts, list(across.values()))
    return data.assign_attrs(schema.attributes, key=np.uint64(schema.attributes["key"]))


def _with_success(data: xr.Dataset, fields: list[str], as_axis: bool) -> xr.Dataset:
    """Gather the `success.FIELD` variables into one, and add each cell's rate and interval."""
    names = [f"success.{field}" for field in fields]
    success = data[names].to_dataarray("criterion").assign_coords(criterion=fields)
    success = success.transpose(..., "criterion", "replica")
    success = success if as_axis else success.squeeze("criterion", drop=True)
    count = groups.count(data, groups.scores(data, "success", success))
    finished = groups.count(data, ~data["missing"])
    trials = finished.where(finished > 0)
    low, high = wilson_interval(count, trials)
    # Unfinished replicas have not failed, and NaN keeps them out of a mean.
    success = (
        success.astype(np.float32).where(~data["missing"]) if data["missing"].any() else success
    )
    rates = {"success_rate": count / trials, "success_low": low, "success_high": high}
    return data.drop_vars(names).assign(success=success, **rates)
