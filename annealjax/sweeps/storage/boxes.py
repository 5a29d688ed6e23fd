"""Which replicas of which cells a sweep has, by their labels. A sweep grows by such boxes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from annealjax.sweeps.dataset import DatasetSchema


class Box(NamedTuple):
    """Every combination of some labels on each axis, and of some replicas."""

    labels: tuple[list[Any], ...]
    replicas: range

    @classmethod
    def of(cls, schema: DatasetSchema) -> "Box":
        """That of a sweep."""
        replicas = range(schema.first_replica, schema.first_replica + schema.partition.replicas)
        return cls(tuple(axis["labels"] for axis in schema.axes), replicas)

    @property
    def is_empty(self) -> bool:
        """Whether it holds no replica of any cell."""
        return not (self.replicas and all(self.labels))

    def within(self, other: "Box") -> "Box":
        """What the two have in common."""
        pairs = zip(self.labels, map(set, other.labels), strict=True)
        labels = tuple([each for each in own if each in theirs] for own, theirs in pairs)
        return Box(labels, _overlap(self.replicas, other.replicas))

    def without(self, other: "Box") -> list["Box"]:
        """The rest of it, as boxes that do not overlap."""
        common, boxes = self.within(other), []
        if common.is_empty:
            return [self]
        for axis, shared in enumerate(map(set, common.labels)):
            others = [each for each in self.labels[axis] if each not in shared]
            labels = (*common.labels[:axis], others, *self.labels[axis + 1 :])
            boxes.append(self._replace(labels=labels))
        before = range(self.replicas.start, common.replicas.start)
        after = range(common.replicas.stop, self.replicas.stop)
        boxes += [common._replace(replicas=each) for each in (before, after)]
        return [each for each in boxes if not each.is_empty]


def uncovered(boxes: list[Box], others: Iterable[Box]) -> list[Box]:
    """What is left of some boxes beside others."""
    for other in others:
        boxes = [rest for box in boxes for rest in box.without(other)]
    return boxes


class Places(NamedTuple):
    """Where a block of one sweep lies in another."""

    rows: np.ndarray
    """Those of its cells that the other has."""
    batches: np.ndarray
    cells: np.ndarray
    """The batch and the cell that each of them is there."""
    replicas: range
    """The numbers of those of its replicas that the other has."""

    @classmethod
    def of(cls, schema: DatasetSchema, number: int, other: DatasetSchema) -> "Places":
        """For a block of the first schema."""
        block, indices = schema.partition.block(number), schema.place(number)[1:-1]
        flat = {is_numeric: np.zeros(len(block.cells), int) for is_numeric in (True, False)}
        is_there = np.ones(len(block.cells), bool)
        for own, theirs, index in zip(schema.axes, other.axes, indices, strict=True):
            numbers = {label: place for place, label in enumerate(theirs["labels"])}
            places = np.array([numbers.get(own["labels"][each], -1) for each in index])
            flat[theirs["is_numeric"]] = flat[theirs["is_numeric"]] * len(numbers) + places
            is_there &= places >= 0
        replicas = Box.of(schema).replicas[block.replicas.start : block.replicas.stop]
        shared = _overlap(replicas, Box.of(other).replicas)
        return cls(np.flatnonzero(is_there), flat[False][is_there], flat[True][is_there], shared)

    @property
    def is_empty(self) -> bool:
        """Whether none of it does."""
        return not (len(self.rows) and self.replicas)


def _overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
