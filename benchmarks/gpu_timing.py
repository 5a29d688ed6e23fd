"""The GPU kernel's speed, beside plain JAX and Diffrax at their best settings."""

import importlib.util
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import annealjax as aj
from benchmarks import peers, throughput, timing
from benchmarks.gpu_code import loop_of
from benchmarks.problems import TUNING
from benchmarks.workloads import LARGER_WORKLOADS, WORKLOADS, Workload

PEERS = ["vmap + scan", *["Diffrax"] * bool(importlib.util.find_spec("diffrax"))]
_AHEAD = 3


def sized_workloads() -> list[Workload]:
    """The most important first, since time may run out."""
    alpine, others = WORKLOADS[0], WORKLOADS[1:] + LARGER_WORKLOADS
    pairs = [(alpine, 2**12), (alpine, 2**20), *((each, 2**12) for each in others[::-1])]
    pairs += [(each, size) for size in (2**8, 2**16) for each in (alpine, *others)]
    return [workload._replace(replicas=size) for workload, size in pairs]


def time_workloads(workloads: list[Workload], deadline: float, operations: float = 3e10) -> None:
    """Replica-steps a second. A few rows compile side by side, and are then timed one by one."""
    timing.print_row(["workload", "replicas", "fused", "scan", *PEERS, "fused / fastest peer"])
    timing.print_row(["---"] * (5 + len(PEERS)))
    for workload, jobs in _compiled(workloads, deadline, operations):
        fastest = {name: timing.fastest(iter(variants)) for name, (_, variants) in jobs.items()}
        times = timing.race(fastest, rounds=3)
        rates = {name: workload.replicas * jobs[name][0] / times[name] for name in jobs}
        lead = rates["fused"] / max(rates[name] for name in PEERS)
        figures = [f"{rate:.3g}" for rate in rates.values()]
        timing.print_row([workload.name, f"{workload.replicas:,}", *figures, f"{lead:.1f}×"])
    print()


Jobs = dict[str, tuple[int, list[timing.Job]]]


def _compiled(
    workloads: list[Workload], deadline: float, operations: float
) -> Iterator[tuple[Workload, Jobs]]:
    device = jax.default_device.value

    def warm(job: timing.Job) -> None:
        with jax.default_device(device):
            timing.seconds(job)

    for first in range(0, len(workloads), _AHEAD):
        if time.monotonic() > deadline:
            print(f"\nOnly {first} of {len(workloads)} rows fitted the time; raise --seconds.")
            return
        rows = [(each, _jobs(each, operations)) for each in workloads[first : first + _AHEAD]]
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(
                    warm,
                    (job for _, jobs in rows for _, variants in jobs.values() for job in variants),
                )
            )
        yield from rows


def _jobs(workload: Workload, operations: float) -> Jobs:
    """For each tool, its steps and its variants."""
    size = loop_of(workload.fun, workload.start, workload.annealer()).cost.operations
    steps = int(np.clip(operations / (size * workload.replicas), 8, 1000))
    counts = {"fused": 50 * steps, "scan": steps}
    ours = {name: (n, [throughput.ours(workload, name, n)]) for name, n in counts.items()}
    return ours | {name: (steps, list(peers.variants(name, workload, steps))) for name in PEERS}


def time_minimize(names: list[str], deadline: float) -> bool:
    """Whether `minimize` reaches each problem's target, and how soon once it is compiled."""
    rows = []
    for name in itertools.takewhile(lambda _: time.monotonic() < deadline, names):
        problem = TUNING[name]
        for seed in range(2):
            started = time.perf_counter()
            result = aj.minimize(
                problem.fun, problem.bounds, rng=seed, target=problem.target, max_time=8
            )
        rows.append([name, f"{time.perf_counter() - started:.3f}", timing.verdict(result.success)])
    return timing.report(["minimize", "s", ""], rows)
