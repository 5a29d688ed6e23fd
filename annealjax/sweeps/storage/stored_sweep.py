"""Running a sweep into a store: resuming it, growing it, and sharing its blocks among processes."""

import functools
import re
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from annealjax import checks, limits
from annealjax.progress import Progress
from annealjax.sweeps.dataset import Arrays, DatasetSchema
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.storage import boxes, gathering, identity, matching, store
from annealjax.sweeps.storage.boxes import Box, Places
from annealjax.sweeps.storage.part import Part
from annealjax.sweeps.storage.store import Store, View

CHECKPOINT_SECONDS = 60.0


class Shard(NamedTuple):
    """Every `stride`-th block, from the `first` on."""

    first: int
    stride: int

    @classmethod
    def of(cls, shard: Any) -> "Shard":
        """From "i/n" or (i, n). Job arrays count from 0 or from 1, so n is the same as 0."""
        typed = isinstance(shard, str) and re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
        pair = tuple(map(int, typed.groups())) if typed else shard
        if np.shape(pair) != (2,) or not 0 <= pair[0] <= pair[1] > 0:
            raise ValueError(f"a shard is i/n, with i from 0 to n, got {shard!r}")
        count = checks.count("the number of shards", pair[1])
        return cls(checks.count("the shard", pair[0], 0) % count, count)

    def after(self, blocks: int) -> "Shard":
        """The shard for a sweep that follows so many blocks of others."""
        return Shard((self.first - blocks) % self.stride, self.stride)


class StoredSweep:
    """A sweep and its folder, which gains a part for each box of replicas that it lacks."""

    def __init__(self, sweep: Sweep, path: Path, overwrite: bool = False) -> None:
        self.sweep, self.path = matching.as_begun(path, sweep), path
        compare = matching.difference_or_damage if overwrite else matching.difference
        if differs := compare(path, self.sweep):
            if not overwrite:
                remedy = "choose another folder, or overwrite it"
                raise ValueError(f"{path.parent} holds a sweep with {differs}; {remedy}")
            store.remove(path)
        if not store.exists(path):
            self._create([self.sweep], lambda _: path)
        self._create(self._lacking(), functools.partial(store.part_path, path))
        self._stores, self._rule = store.parts(path), identity.rule_of(self.sweep)
        self._parts = {x: Part(self.sweep, x, self._stores, self._rule) for x in self._stores}
        self._blocks, self._sound = (
            list(self._blocks_of(self.sweep.schema)),
            set[tuple[Store, int]](),
        )
        self._view, self._overwrite = View(self.sweep.schema, self._rule), overwrite
        self._update_view()
        if identity.hides_users_code(self._stores[0].identity, self.sweep):
            message = f"{path} is too old to show whether your own dynamics has changed since"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _create(self, sweeps: list[Sweep], place: Callable[[DatasetSchema], Path]) -> None:
        check_disk(self.path, sum(each.stored_bytes for each in sweeps))
        for sweep in sweeps:
            own = identity.of(sweep)
            created = Store.create(place(sweep.schema), own, sweep.schema)
            if differs := identity.difference(created.identity, own):
                raise ValueError(
                    f"another process has just filled {self.path.parent} with {differs}"
                )

    def _lacking(self) -> list[Sweep]:
        """Each new part goes on from parts of one length, or from nothing."""
        sweep, stores, new = self.sweep, store.parts(self.path), list[Box]()
        alike = [Box.of(each.schema) for each in stores if each.steps == sweep.steps]
        left = boxes.uncovered([Box.of(sweep.schema)], alike)
        for steps in sorted(
            {each.steps for each in stores if each.steps < sweep.steps}, reverse=True
        ):
            rest = boxes.uncovered(left, (Box.of(x.schema) for x in stores if x.steps == steps))
            new, left = new + boxes.uncovered(left, rest), rest
        return [sweep.part(self._axes_of(box), box.replicas, sweep.steps) for box in new + left]

    def _axes_of(self, box: Box) -> dict[str, Any]:
        pairs = zip(self.sweep.grid.axes, box.labels, strict=True)
        return {axis.name: {each: axis.at(each) for each in labels} for axis, labels in pairs}

    def _update_view(self) -> None:
        """The folder turns to this sweep once that hides no more than it shows."""
        old, new = View.of(self.path), self._view
        shown, own = Box.of(old.schema), Box.of(new.schema)
        extra_steps = old.schema.attributes["steps"] - self.sweep.steps
        forms = [(each.rule, each.schema.has_criterion_axis) for each in (old, new)]
        if not extra_steps and shown == own and forms[0] == forms[1]:
            self._view = old
            return
        is_part = extra_steps >= 0 and not own.without(shown)
        if self._overwrite or not (extra_steps or shown.without(own)):
            is_due = True
        elif is_part and (not extra_steps or _are_done(self._blocks_of(old.schema))):
            is_due = False
        else:
            is_due = _are_done(self._blocks)
        if is_due:
            for each, number in self._blocks if new.schema.criteria else ():
                gathering.judged(each, number, self._rule, self._judge)
            new.write(self.path)

    def _blocks_of(self, schema: DatasetSchema) -> Iterator[tuple[Store, int]]:
        for each in (each for each in self._stores if each.steps == schema.attributes["steps"]):
            for number in range(each.schema.partition.blocks):
                if not Places.of(each.schema, number, schema).is_empty:
                    yield each, number

    @property
    def block_count(self) -> int:
        """How many stored blocks hold its replicas."""
        return len(self._blocks)

    @property
    def blocks_left(self) -> int:
        """How many of them have no file yet."""
        return sum(not each.has(number) for each, number in self._blocks)

    def fill(self, progress: Progress, shard: Shard) -> None:
        """Run the shard's blocks that are absent or damaged."""
        self._run(self._blocks[shard.first :: shard.stride], progress)

    def run(self, progress: Progress) -> xr.Dataset:
        """The whole results. Blocks left by others are taken from the end that they reach last."""
        self._run(reversed(self._blocks) if self._sound else self._blocks, progress)
        return self.so_far()

    def so_far(self) -> xr.Dataset:
        """The results that are there."""
        return gathering.shown(self._view, self._stores, self.path, self._judge)

    def _judge(self, stored: Store, number: int) -> Arrays:
        with jax.enable_x64(self.sweep.x64):
            return self._parts[stored].judge(number)

    def _run(self, blocks: Iterable[tuple[Store, int]], progress: Progress) -> None:
        for each, number in (block for block in blocks if block not in self._sound):
            done = progress.done + each.schema.partition.lanes * self.sweep.steps
            if each.read("block", number) is None:
                with jax.enable_x64(self.sweep.x64):
                    self._parts[each].run(number, progress, CHECKPOINT_SECONDS)
            progress.advance(done - progress.done)
            self._sound.add((each, number))
        self._update_view()


def _are_done(blocks: Iterable[tuple[Store, int]]) -> bool:
    return all(each.has(number) for each, number in blocks)


def check_disk(path: Path, size: float) -> None:
    """Refuse results that the disk has no room for."""
    existing = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    remedy = "lower replicas, the grid or the trace, or choose another disk"
    limits.check_fits("the results", size, shutil.disk_usage(existing).free, "disk", remedy)
