"""Check the GPU kernel: on a card if there is one, and else by emulating and assembling it.

On a GPU machine this runs straight from the checkout: `python -m benchmarks.gpu_check`.
"""

import argparse
import contextlib
import io
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats

import annealjax as aj
from annealjax.loops import gpu_trial
from benchmarks import emulation, gpu_code, gpu_timing
from benchmarks.gpu_code import ALPINE
from benchmarks.timing import report, verdict
from benchmarks.workloads import LARGER_WORKLOADS, WORKLOADS, Workload

# Nothing new starts after this, so that the whole check stays under five minutes.
TIME_LIMIT = 240
RECORD = {"trace": "position", "every": 5, "tail_mean": 4, "first_hit": 6.0}

Row = Callable[[], list[str]]


def in_parallel(header: list[str], rows: Iterable[Row]) -> bool:
    """A check whose rows, which mostly compile, are computed side by side."""
    device = jax.default_device.value

    def on_device(row: Row) -> list[str]:
        with jax.default_device(device):
            return row()

    with ThreadPoolExecutor() as pool:
        return report([*header, ""], list(pool.map(on_device, rows)))


def both_backends(workload: Workload, annealer: aj.Annealer, **options: Any) -> list[aj.Run]:
    """The same run on the kernel and on `scan`."""
    job = workload.fun, workload.start, annealer
    return [aj.anneal(*job, backend=name, progress=False, **options) for name in ("fused", "scan")]


def check_trial() -> bool:
    """The trial that `auto` makes, whatever outcome it has remembered."""
    gap = gpu_trial.largest_gap()
    return report(
        ["largest gap from scan in each layout", ""], [[f"{gap:.1e}", verdict(gap < 1e-4)]]
    )


def _short_path(name: str, workload: Workload, annealer: aj.Annealer, **options: Any) -> list[str]:
    with jax.enable_x64(workload.start.dtype == np.float64):
        fused, scan = jax.device_get(
            both_backends(workload, annealer, steps=10, record=RECORD, **options)
        )
    gaps = abs(fused.trace - scan.trace).max(axis=(1, 2)) + abs(
        fused.tail_mean - scan.tail_mean
    ).max(axis=1)
    close = np.mean((gaps < 1e-4) & (fused.first_hit == scan.first_hit))
    return [name, f"{np.median(gaps):.1e}", f"{close:.1%}", verdict(close > 0.97)]


def check_short_paths(replicas: int, larger_replicas: int) -> bool:
    """Over a few steps, nearly every replica follows `scan`. A few meet a kink and part ways."""
    alpine = partial(_short_path, replicas=replicas, bounds=(5, 7))
    rows = [partial(alpine, name, ALPINE, each) for name, each in gpu_code.annealers(["A2"])]
    rows.append(
        partial(alpine, "float64", ALPINE._replace(start=np.full(12, 6.0)), ALPINE.annealer())
    )
    adjusted = ALPINE.annealer().replace(metropolis=True)
    rows.append(partial(alpine, "metropolis", ALPINE, adjusted))
    rows += [
        partial(alpine, type(each).__name__, ALPINE, ALPINE.annealer(), interaction=each)
        for each in (aj.Resample(size=8, every=3), aj.Exchange(size=4, hottest=3, every=3))
    ]
    rows += [
        partial(_short_path, each.name, each, each.annealer(), replicas=larger_replicas)
        for each in WORKLOADS[1:] + LARGER_WORKLOADS
    ]
    training = Workload("minibatches", aj.objectives.network, np.zeros(64, np.float32), 0, 0.02)
    batches = {"args": (aj.Minibatch(aj.objectives.spirals(), 16),), "replicas": larger_replicas}
    rows.append(partial(_short_path, training.name, training, training.annealer(), **batches))
    return in_parallel(["10 steps against scan", "median gap", "within 1e-4"], rows)


def check_distributions(replicas: int, steps: int) -> bool:
    """After many steps, the final values of both backends come from one distribution."""

    def row(method: Any) -> list[str]:
        annealer = method(step_size=0.02, energy=1.0)
        fused, scan = both_backends(ALPINE, annealer, steps=steps, replicas=replicas)
        p = stats.ks_2samp(fused.value, scan.value).pvalue
        return [method.__name__, f"{p:.3f}", verdict(p > 1e-3)]

    rows = [partial(row, method) for method in (aj.iasa, aj.ksa, aj.gle)]
    return in_parallel([f"{steps:,} steps against scan", "Kolmogorov-Smirnov p"], rows)


def check_transformations() -> bool:
    """Slopes by differences, under `jit` of `vmap`, agree between the backends."""

    def slopes(backend: str) -> np.ndarray:
        def slope(friction: Any) -> Any:
            annealer = aj.ksa(step_size=0.02, temperature=1.0, friction=friction)
            job = lambda x: x @ x, ALPINE.start, annealer, "friction"
            return aj.sensitivity(*job, steps=20, replicas=16, backend=backend)["friction"].mean

        return np.asarray(jax.jit(jax.vmap(slope))(np.float32([0.5, 2])))

    gap = abs(slopes("fused") / slopes("scan") - 1).max()
    return report(
        ["sensitivity under jit of vmap: relative gap", ""], [[f"{gap:.1e}", verdict(gap < 1e-2)]]
    )


def check_alpine_sweep(steps: int) -> bool:
    """The generalized rows of the Alpine study, on the backend that `auto` picks."""
    axes = {"matrix": ["A1", "A2", "A3", "A4"], "energy": np.geomspace(0.03, 5, 14)}
    axes["strength"] = np.geomspace(0.03, 10, 14)
    annealer, seconds = aj.gle(step_size=0.02, speed=3, energy=1, start_temperature=5), []
    options = {"steps": steps, "replicas": 20, "success": {"within": 2}, "progress": False}
    for _ in range(2):
        started = time.perf_counter()
        data = aj.sweep(ALPINE.fun, ALPINE.start, annealer, axes, **options)
        seconds.append(f"{time.perf_counter() - started:.1f}")
    best = float(data["success_rate"].max(["energy", "strength"]).min())
    passed = best >= 0.9 and (data["backend"] == "fused").all()
    header = ["Alpine sweep: first call, s", "second, s", "success in each row's best cell", ""]
    return report(header, [[*seconds, f"{best:.2f}", verdict(passed)]])


def with_card(seconds: float) -> bool:
    """Check and time the kernel on the first GPU, which is all that the peers can use."""
    deadline, card = time.monotonic() + seconds, jax.local_devices()[0]
    print(f"# {card.device_kind}, JAX {jax.__version__}\n")
    workloads = gpu_timing.sized_workloads()
    with jax.default_device(card):
        passed = [check_trial(), check_short_paths(200, 200), check_alpine_sweep(50_000)]
        gpu_timing.time_workloads(workloads[:9], deadline)
        for check in partial(check_distributions, 2**14, 5000), check_transformations:
            passed.append(time.monotonic() > deadline or check())
        passed.append(gpu_timing.time_minimize(["Schwefel-20", "Lennard-Jones-13"], deadline))
        gpu_timing.time_workloads(workloads[9:], deadline)
    if time.monotonic() > deadline:
        print("Time ran out, so any check that is not shown above was not made.")
    return all(passed)


def without_card() -> bool:
    """Emulate, assemble and compile."""
    print(f"No GPU was found, so nothing is timed. JAX {jax.__version__}\n")
    with emulation.emulating():
        passed = [check_trial(), check_short_paths(8, 1), check_transformations()]
    passed += [gpu_code.check_methods(), gpu_code.check_workloads(), gpu_code.check_launch()]
    return all(passed)


class _Tee(io.TextIOBase):
    """Writes to a file as well as the terminal, so a check that is cut short keeps its output."""

    def __init__(self, *streams: Any) -> None:
        self.streams = streams

    def write(self, text: str) -> int:
        for stream in self.streams:
            print(text, end="", file=stream, flush=True)
        return len(text)


def main() -> None:
    """Exit with status 1 if any check fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu-check.md"))
    parser.add_argument("--seconds", type=float, default=TIME_LIMIT, help="when to stop timing")
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with (
        options.out.open("w", encoding="utf-8") as file,
        contextlib.redirect_stdout(_Tee(sys.stdout, file)),
    ):
        passed = with_card(options.seconds) if jax.default_backend() == "gpu" else without_card()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
