"""Running a sweep into a store: resuming it, and sharing its blocks among processes."""

import functools
import re
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from annealjax import checks, files, limits
from annealjax.progress import Progress
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.storage import checkpoints, evidence, identity, matching, store
from annealjax.sweeps.storage.store import Store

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
    """A sweep and its store. The store's blocks and backends hold, whoever resumes it."""

    def __init__(self, sweep: Sweep, path: Path, overwrite: bool = False) -> None:
        sweep = matching.as_begun(path, sweep)
        compare = matching.difference_or_damage if overwrite else matching.difference
        if differs := compare(path, sweep):
            if not overwrite:
                remedy = "choose another folder, or overwrite it"
                raise ValueError(f"{path.parent} holds a sweep with {differs}; {remedy}")
            store.remove(path)
        own = identity.of(sweep)
        if not store.exists(path):
            check_disk(path, sweep.schema.size)
            Store.create(path, own, sweep.schema)
        self.sweep, self.store = sweep, Store(path)
        if differs := identity.difference(self.store.identity, own):
            raise ValueError(f"another process has just filled {path.parent} with {differs}")
        if identity.hides_users_code(self.store.identity, sweep):
            message = f"{path} is too old to show whether your own dynamics has changed since"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        self.schema, self._sound = self.store.schema, set[int]()
        self._witness = functools.cache(functools.partial(evidence.witness, sweep, self.schema))
        files.remove_abandoned(path)

    def fill(self, progress: Progress, shard: Shard) -> None:
        """Run the shard's blocks that are absent or damaged."""
        self._run(range(shard.first, self.schema.partition.blocks, shard.stride), progress)

    def run(self, progress: Progress) -> xr.Dataset:
        """The whole results. Blocks left by others are taken from the end that they reach last."""
        numbers = range(self.schema.partition.blocks)
        self._run(reversed(numbers) if self._sound else numbers, progress)
        return self.store.load()

    @property
    def blocks_left(self) -> int:
        """How many blocks have no file yet."""
        return sum(not self.store.has(number) for number in range(self.schema.partition.blocks))

    def _run(self, numbers: Iterable[int], progress: Progress) -> None:
        for number in numbers:
            if number not in self._sound:
                done = progress.done + self.schema.partition.lanes * self.sweep.steps
                if self.store.read("block", number) is None:
                    with jax.enable_x64(self.sweep.x64):
                        self._run_block(number, progress)
                progress.advance(done - progress.done)
                self._sound.add(number)

    def _run_block(self, number: int, progress: Progress) -> None:
        sweep, was_damaged = self.sweep, self.store.has(number)
        ensemble = sweep.start(self.schema, number)
        witness = {"witness": self._witness(self.schema.partition.block(number).batch)}
        if saved := self.store.read("checkpoint", number):
            ensemble = checkpoints.restored(ensemble, saved, sweep.steps)
            progress.advance(ensemble.step * ensemble.lanes)
        while True:
            ensemble = sweep.advance(self.schema, number, ensemble, progress, CHECKPOINT_SECONDS)
            if ensemble.step == sweep.steps:
                results = sweep.results(self.schema, number, ensemble)
                self.store.write("block", number, {**results, **witness})
                return
            # Another process may have finished it meanwhile.
            if self.store.has(number) and not was_damaged:
                return
            self.store.write("checkpoint", number, {**checkpoints.saved(ensemble), **witness})


def check_disk(path: Path, size: float) -> None:
    """Refuse results that the disk has no room for."""
    existing = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    remedy = "lower replicas, the grid or the trace, or choose another disk"
    limits.check_fits("the results", size, shutil.disk_usage(existing).free, "disk", remedy)
