"""`annealjax run --dry-run`: what a study would take."""

import datetime
import time

import jax
from rich.console import Console

from annealjax import limits
from annealjax.cli import report
from annealjax.progress import Progress
from annealjax.study.study import Study
from annealjax.sweeps import dataset
from annealjax.sweeps.plan import Sweep

_TIMED_SECONDS = 0.1


def disk(study: Study, name: str) -> int:
    """The bytes of a sweep's blocks and of the netCDF file made from them, with its retest."""
    sweeps = [study.sweeps[name], study.tests.get(name)]
    return 2 * sum(sweep.schema.size for sweep in sweeps if sweep)


def show(console: Console, study: Study) -> None:
    """A row for each sweep, and the totals."""
    rows, total = [], 0.0
    for name, sweep in study.sweeps.items():
        partition, retest = sweep.schema.partition, study.tables[name].setup.retest
        with study.explaining(study.tables[name].where), jax.enable_x64(sweep.x64):
            seconds = _seconds(sweep, sweep.work + (retest.replicas * sweep.steps if retest else 0))
        total += seconds
        held = min(sweep.schema.size, dataset.most_in_memory())
        rows.append(
            {
                "sweep": name,
                "cells": f"{partition.batches * partition.cells:,}",
                "replicas": f"{partition.replicas:,}",
                "blocks": f"{partition.blocks:,}",
                "memory": limits.in_bytes(partition.lanes * sweep.lane_bytes + held),
                "disk": limits.in_bytes(disk(study, name)),
                "time": _duration(seconds),
            }
        )
    report.print_table(console, rows)
    space = limits.in_bytes(sum(disk(study, name) for name in study.sweeps))
    console.print(f"In all {space} of disk, and an estimated time of {_duration(total)} here.")


def _seconds(sweep: Sweep, work: int) -> float:
    """Compile each batch, and time a moment of it."""
    seconds = 0.0
    for batch, backend in enumerate(sweep.schema.texts["backend"]):
        started, quiet = time.perf_counter(), Progress("", 0, show=False)
        sweep.sample(batch).advance(sweep.steps, backend, quiet, seconds=0)
        compiled = time.perf_counter()
        timed = sweep.sample(batch).advance(sweep.steps, backend, quiet, _TIMED_SECONDS)
        share = timed.step * timed.lanes * len(sweep.batches) / work
        seconds += compiled - started + (time.perf_counter() - compiled) / share
    return seconds


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=max(1, round(min(seconds, 8e13)))))
