"""The memory of very large sweeps, and the cost of storing one."""

import multiprocessing
import resource
import tempfile
import time

import numpy as np

import annealjax as aj
from benchmarks.timing import print_table, published
from benchmarks.workloads import WORKLOADS

ALPINE = WORKLOADS[0]
# Replicas and steps. The last takes about a minute, so that its block is also checkpointed.
SIZES = [(10**6, 200), (10**7, 200), (10**6, 10**4), (512, 25 * 10**6)]


def measure(replicas: int, steps: int) -> tuple[float, float, float]:
    """In a new process: the seconds in all, those spent on the store, and the peak gigabytes."""
    from annealjax.sweeps.storage.store import Store

    storing = [0.0]

    def timed(method: object) -> object:
        def wrapper(*arguments: object) -> object:
            started = time.perf_counter()
            result = method(*arguments)
            storing[0] += time.perf_counter() - started
            return result

        return wrapper

    Store.read, Store.write = timed(Store.read), timed(Store.write)
    job = ALPINE.fun, ALPINE.start, ALPINE.annealer(), {"energy": np.array([0.3])}
    aj.sweep(*job, steps=1, replicas=16)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        started = time.perf_counter()
        aj.sweep(*job, steps=steps, replicas=replicas, out=folder)
        seconds = time.perf_counter() - started
    return seconds, storing[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


@published("long_sweeps")
def main() -> None:
    """Print a row for each size."""
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for replicas, steps in SIZES:
            seconds, storing, peak = pool.apply(measure, (replicas, steps))
            figures = (
                f"{seconds:.1f}",
                f"{1e6 * seconds / replicas:,.2f}",
                f"{storing / seconds:.1%}",
            )
            rows.append([f"{replicas:,}", f"{steps:,}", *figures, f"{peak:.2f}"])
    print_table(["replicas", "steps", "s", "µs a replica", "storing", "peak GB"], rows)


if __name__ == "__main__":
    main()
