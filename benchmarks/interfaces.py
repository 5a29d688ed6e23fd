"""Whole calls through the interfaces other than `anneal`, `minimize` and optax."""

import io
import subprocess
import sys
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np

import annealjax as aj
from benchmarks.cases import Case
from benchmarks.timing import Job, print_table, published, seconds

JOB = aj.objectives.ackley, np.ones(10), aj.ksa(step_size=0.002, energy=0.3, start_temperature=0.3)


def ensembles(cells: int, replicas: int) -> Job:
    """Plain JAX for that many ensembles on shared noise, which is what a gradient needs."""
    return Case(replicas=replicas, steps=500, energies=np.linspace(0.2, 0.4, cells)).plain()


def drawn(plot: Any, *arguments: Any) -> Job:
    """A job that draws a figure and writes it as a PNG."""
    return lambda: (plot(*arguments).savefig(io.BytesIO()), plt.close("all"))


def jobs() -> dict[str, tuple[Job, Job | None]]:
    """Each job, and plain JAX for it if there is such a thing."""
    names, rastrigin = ["energy", "friction"], aj.objectives.rastrigin
    axes = {"energy": np.geomspace(0.1, 1, 30), "friction": np.geomspace(0.1, 1, 30)}
    grid = aj.sweep(*JOB, axes, steps=10, replicas=20)
    traced = aj.anneal(*JOB, steps=1000, replicas=10_000, record={"trace": "value"})
    one_round, alpine = ensembles(4, 256), (aj.objectives.alpine, np.full(12, 6.0), JOB[2])
    command = [sys.executable, "-m", "annealjax", "--help"]
    return {
        "`anneal`, 20 replicas of 100 steps": (
            lambda: aj.anneal(*alpine, steps=100, replicas=20).value,
            Case(*alpine[:2], replicas=20, steps=100).plain(),
        ),
        "`sensitivity`, 2 keywords, 4,096 replicas": (
            lambda: aj.sensitivity(*JOB, names, steps=500, replicas=4096),
            ensembles(4, 4096),
        ),
        "`tune`, 20 rounds of 256 replicas": (
            lambda: aj.tune(*JOB, names, steps=500, replicas=256),
            lambda: [jax.block_until_ready(one_round()) for _ in range(20)],
        ),
        "`theory.critical_height`, 2-D": (
            lambda: aj.theory.critical_height(rastrigin, rastrigin.bounds(2)),
            None,
        ),
        "`theory.best_spectral_gap`": (
            lambda: aj.theory.best_spectral_gap(aj.gle(step_size=0.1, temperature=1), stiffness=1),
            None,
        ),
        "`plots.heat_maps`, 900 cells": (drawn(aj.plots.heat_maps, grid), None),
        "`plots.traces`, 10⁷ values": (drawn(aj.plots.traces, traced), None),
        "`annealjax --help`": (lambda: subprocess.check_output(command), None),
    }


def timed(job: Job | None) -> str:
    """The first call, and the best of as many more as fit in a second."""
    if job is None:
        return ""
    first, again = seconds(job), [seconds(job)]
    while sum(again) < 1:
        again.append(seconds(job))
    return f"{first:.2f} / {min(again):.2g}"


@published("interfaces")
def main() -> None:
    """Print a row for each job."""
    plt.switch_backend("agg")
    rows = [[name, *map(timed, pair)] for name, pair in jobs().items()]
    print_table(["first call / later", "annealjax, s", "plain JAX, s"], rows)


if __name__ == "__main__":
    main()
