"""A script's one call of `aj.anneal`, in a new process, beside plain `jit(vmap(scan))`."""

import compileall
import statistics
import subprocess
import sys
import tempfile

import jax
import numpy as np

import annealjax as aj
from benchmarks import fields, peers, throughput, timing
from benchmarks.workloads import WORKLOADS, Workload

# So short a run is nearly all waiting for compilers, on both sides.
_REPLICAS, _STEPS, _ROUNDS = 64, 10, 3
_BUILDERS = (*fields.TUNED_ON, *fields.HELD_OUT)


def _workload(number: int) -> Workload:
    if number < len(WORKLOADS):
        return WORKLOADS[number]
    return _BUILDERS[number - len(WORKLOADS)](np.random.default_rng(0))


def first_call(number: int, tool: str) -> float:
    """The seconds of one call, once all is imported and JAX has started its device."""
    workload = _workload(number)._replace(replicas=_REPLICAS)
    job = throughput.ours(workload, "auto", _STEPS)
    if tool == "plain":
        job = next(peers.variants("vmap + scan", workload, _STEPS))
    assert aj.anneal and jax.jit(lambda x: x + 1)(0)
    return timing.seconds(job)


def measure(number: int) -> np.ndarray:
    """Seconds for plain JAX, an empty cache and a second process: each the best of a few."""
    rounds = []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            calls = [(number, tool) for tool in ("plain", "ours", "ours")]
            rounds.append([timing.in_new_process(first_call, each, cache) for each in calls])
    return np.min(rounds, axis=0)


def import_share(name: str) -> float:
    """What importing one of our names adds to JAX's own import, as a share of that."""
    script = f"""import time
start = time.perf_counter()
import jax
middle = time.perf_counter()
from annealjax import {name}
print((time.perf_counter() - middle) / (middle - start))"""
    # As pip does, which an environment that writes no bytecode would not.
    compileall.compile_dir(aj.__path__[0], quiet=1)
    command = [sys.executable, "-c", script]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(9))


@timing.published("first_call")
def main() -> None:
    """Print a row for each objective, or for those whose names contain one of the arguments."""
    ratios = ["ours / plain, empty cache", "in a second process"]
    timing.print_header(["", "plain JAX's first call, s", *ratios])
    shares = []
    for number in range(len(WORKLOADS) + len(_BUILDERS)):
        name = _workload(number).name
        if any(word in name for word in sys.argv[1:] or [""]):
            plain, *ours = measure(number)
            shares.append(np.array(ours) / plain)
            timing.print_row([name, *map("{:.2f}".format, [plain, *shares[-1]])])
    timing.print_row(["geometric mean", "", *map("{:.2f}".format, np.exp(np.log(shares).mean(0)))])
    print()
    for name in ("anneal", "minimize"):
        print(f"Importing `{name}` adds {import_share(name):.2f} of JAX's own time.")


if __name__ == "__main__":
    main()
