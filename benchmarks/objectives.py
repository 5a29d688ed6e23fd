"""Repeated calls of `aj.anneal` on objectives from real fields, beside plain `vmap` + `scan`."""

import math
import statistics

import numpy as np

from benchmarks import fields, peers, timing
from benchmarks.throughput import ours
from benchmarks.workloads import Workload

_BACKENDS = ("fused", "scan")
_PLAIN_SECONDS = 1.0


def measure(workload: Workload) -> tuple[float, list[str]]:
    """The lead of the default call, and a row of the table."""
    trial = next(peers.variants("vmap + scan", workload, 8))
    steps = math.ceil(8 * _PLAIN_SECONDS / min(timing.seconds(trial) for _ in range(3)))
    jobs = {name: ours(workload, name, steps) for name in (*_BACKENDS, "auto")}
    first = timing.seconds(jobs["auto"])
    jobs["plain"] = timing.fastest(peers.variants("vmap + scan", workload, steps))
    times = timing.race(jobs, rounds=4)
    leads = [times["plain"] / times[name] for name in (*_BACKENDS, "auto")]
    sizes = [f"{workload.replicas:,} × {steps:,}", f"{times['plain']:.2f}"]
    return leads[-1], [workload.name, *sizes, *map("{:.1f}×".format, leads), f"{first:.1f}"]


def table(title: str, builders: tuple[fields.Builder, ...]) -> list[float]:
    """Print a row for each objective as it is timed."""
    header = [title, "replicas × steps", "plain, s", *_BACKENDS, "auto", "first call, s"]
    timing.print_header(header)
    leads = []
    for lead, row in (measure(build(np.random.default_rng(0))) for build in builders):
        timing.print_row(row)
        leads.append(lead)
    print(f"\nIn geometric mean, `auto` leads by {statistics.geometric_mean(leads):.1f}×.\n")
    return leads


def main() -> None:
    """Print both tables."""
    leads = table("tuned on", fields.TUNED_ON) + table("held out", fields.HELD_OUT)
    print(f"Over all {len(leads)}: {statistics.geometric_mean(leads):.1f}×.")


if __name__ == "__main__":
    main()
