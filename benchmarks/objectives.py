"""Repeated calls of `aj.anneal` on objectives from real fields, beside plain `vmap` + `scan`."""

import math
import statistics

import numpy as np

from benchmarks import fields, peers, picture, timing
from benchmarks.throughput import ours
from benchmarks.workloads import Workload

_BACKENDS = ("fused", "scan")
_PLAIN_SECONDS = 1.0


def measure(workload: Workload) -> tuple[float, float]:
    """The leads of the default call and of the better backend. It prints the details."""
    trial = next(peers.variants("vmap + scan", workload, 8))
    steps = math.ceil(8 * _PLAIN_SECONDS / min(timing.seconds(trial) for _ in range(3)))
    jobs = {name: ours(workload, name, steps) for name in (*_BACKENDS, "auto")}
    first = timing.seconds(jobs["auto"])
    jobs["plain"] = timing.fastest(peers.variants("vmap + scan", workload, steps))
    times = timing.race(jobs, rounds=4)
    leads = [times["plain"] / times[name] for name in (*_BACKENDS, "auto")]
    sizes = [f"{workload.replicas:,} × {steps:,}", f"{times['plain']:.2f}"]
    timing.print_row([workload.name, *sizes, *map("{:.1f}×".format, leads), f"{first:.1f}"])
    return leads[-1], max(leads[:-1])


def main() -> None:
    """Print each objective's details as it is timed, and then the table of leads."""
    workloads = [build(np.random.default_rng(0)) for build in (*fields.TUNED_ON, *fields.HELD_OUT)]
    timing.print_header(["", "replicas × steps", "plain, s", *_BACKENDS, "auto", "first call, s"])
    leads, best = np.transpose([measure(workload) for workload in workloads])
    held_out = leads[len(fields.TUNED_ON) :]
    print()
    with timing.published("objectives"):
        rows = [[each.name, f"{lead:.1f}×"] for each, lead in zip(workloads, leads, strict=True)]
        timing.print_table(["", "lead"], rows)
        print(
            f"In geometric mean the lead is **{statistics.geometric_mean(leads):.1f}×**, and "
            f"{statistics.geometric_mean(held_out):.1f}× on the last {len(held_out)}. On each "
            f"objective `auto` was within {max(0, *(best / leads - 1)):.0%} of the better backend."
        )
    picture.main()


if __name__ == "__main__":
    main()
