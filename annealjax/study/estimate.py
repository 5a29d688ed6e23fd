"""What a study would take, without running it."""

import time
from typing import NamedTuple

import jax

from annealjax.progress import Progress
from annealjax.study.study import Study
from annealjax.sweeps import dataset
from annealjax.sweeps.blocks import Partition
from annealjax.sweeps.plan import Sweep

_TIMED_SECONDS = 0.1


def disk(study: Study, name: str) -> int:
    """The bytes of a sweep's blocks and of the netCDF file made from them, with its retest."""
    sweeps = [study.sweeps[name], study.tests.get(name)]
    return sum(sweep.stored_bytes + sweep.schema.size for sweep in sweeps if sweep)


class Needs(NamedTuple):
    """What one sweep would take on this machine."""

    partition: Partition
    memory: float
    disk: int
    seconds: float


def needs(study: Study, name: str) -> Needs:
    """Sizes from shapes, and a time from running a moment of each batch."""
    sweep, tables = study.sweeps[name], study.tables[name]
    partition, retest = sweep.schema.partition, tables.setup.retest
    with study.explaining(tables.where), jax.enable_x64(sweep.x64):
        seconds = _seconds(sweep, sweep.work + (retest.replicas * sweep.steps if retest else 0))
    memory = partition.lanes * sweep.lane_bytes + min(sweep.schema.size, dataset.most_in_memory())
    return Needs(partition, memory, disk(study, name), seconds)


def _seconds(sweep: Sweep, work: int) -> float:
    """Compile each batch, and time a moment of it."""
    seconds = 0.0
    for batch, (backend, _) in enumerate(sweep.schema.choices):
        started, quiet = time.perf_counter(), Progress("", 0, show=False)
        sweep.sample(batch).advance(sweep.steps, backend, quiet, seconds=0)
        compiled = time.perf_counter()
        timed = sweep.sample(batch).advance(sweep.steps, backend, quiet, _TIMED_SECONDS)
        share = timed.step * timed.lanes * len(sweep.batches) / work
        seconds += compiled - started + (time.perf_counter() - compiled) / share
    return seconds
