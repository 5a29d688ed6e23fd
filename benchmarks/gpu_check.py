"""Check the GPU kernel: on a card if there is one, and else by interpreting and compiling it.

On a GPU machine this runs straight from the checkout: `python -m benchmarks.gpu_check`.
"""

import argparse
import contextlib
import importlib.util
import io
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats

import annealjax as aj
from annealjax.engine.backends import sharded
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.problem import Problem
from annealjax.methods import METHODS
from benchmarks import peers, throughput, timing, without_gpu
from benchmarks.workloads import WORKLOADS, Workload

ALPINE = WORKLOADS[0]
SIZES = (2**12, 2**20, 2**10, 2**16)
# Timing stops here, so that the whole check stays under five minutes.
TIME_LIMIT = 240


def annealers(matrices: Sequence[str] = ("A1", "A2", "A3")) -> Iterator[tuple[str, aj.Annealer]]:
    """All nine methods, the generalized ones with each matrix."""
    for name, method in METHODS.items():
        keywords: dict[str, Any] = {"step_size": 0.02, "energy": 1.0}
        keywords |= {"threshold": 1.0} if "threshold" in method.keywords else {}
        for matrix in matrices if "matrix" in method.keywords else [""]:
            yield (
                f"{name} {matrix}".strip(),
                method(**keywords, **({"matrix": matrix} if matrix else {})),
            )


def both_backends(annealer: aj.Annealer, **options: Any) -> list[aj.Run]:
    """The same Alpine run on the kernel and on `scan`."""
    return [
        aj.anneal(ALPINE.fun, ALPINE.start, annealer, backend=backend, progress=False, **options)
        for backend in ("fused", "scan")
    ]


def check_short_paths(matrices: Sequence[str] = ("A2",)) -> bool:
    """Over a few steps, nearly every replica follows `scan`. A few meet a kink and part ways."""
    rows, record = [], {"trace": "position", "every": 5, "tail_mean": 4, "first_hit": 6.0}
    for name, annealer in annealers(matrices):
        fused, scan = both_backends(annealer, steps=10, replicas=200, bounds=(5, 7), record=record)
        gaps = np.hstack(
            [(fused.trace - scan.trace).reshape(200, -1), fused.tail_mean - scan.tail_mean]
        )
        close = np.mean((abs(gaps).max(axis=1) < 1e-4) & (fused.first_hit == scan.first_hit))
        rows.append(
            [name, f"{np.median(abs(gaps).max(axis=1)):.1e}", f"{close:.1%}", verdict(close > 0.97)]
        )
    return report(["10 steps against scan", "median gap", "within 1e-4", ""], rows)


def check_distributions(replicas: int, steps: int) -> bool:
    """After many steps, the final values of both backends come from one distribution."""
    rows = []
    for method in (aj.iasa, aj.ksa, aj.gle):
        annealer = method(step_size=0.02, energy=1.0)
        fused, scan = both_backends(annealer, steps=steps, replicas=replicas)
        p = stats.ks_2samp(fused.value, scan.value).pvalue
        rows.append([method.__name__, f"{p:.3f}", verdict(p > 1e-3)])
    return report([f"{steps:,} steps against scan", "Kolmogorov-Smirnov p", ""], rows)


def check_alpine_sweep(steps: int) -> bool:
    """The generalized rows of the Alpine study, on the kernel."""
    axes = {"matrix": ["A1", "A2", "A3", "A4"], "energy": np.geomspace(0.03, 5, 14)}
    axes["strength"] = np.geomspace(0.03, 10, 14)
    annealer, started = aj.gle(step_size=0.02, speed=3, energy=1), time.perf_counter()
    options = {"replicas": 20, "success": {"within": 2}, "backend": "fused", "progress": False}
    data = aj.sweep(ALPINE.fun, ALPINE.start, annealer, axes, steps=steps, **options)
    best = float(data["success_rate"].max(["energy", "strength"]).min())
    row = [f"{time.perf_counter() - started:.0f} s", f"{best:.2f}", verdict(best >= 0.9)]
    return report(
        ["Alpine sweep, compilation included", "success in each row's best cell", ""], [row]
    )


def time_workloads(sizes: Sequence[int], deadline: float, work: int = 2**27) -> None:
    """Replica-steps a second for each tool. Alpine and the sizes with targets come first."""
    names = ["vmap + scan", *["Diffrax"] * bool(importlib.util.find_spec("diffrax"))]
    rows = []
    for workload, size in [(workload, size) for workload in WORKLOADS for size in sizes]:
        if time.monotonic() < deadline:
            rates = _rates(workload._replace(replicas=size), names, work)
            ratio = rates["fused"] / max(rates[name] for name in names)
            rows.append(
                [workload.name, f"{size:,}", *(f"{r:.3g}" for r in rates.values()), f"{ratio:.1f}×"]
            )
    timing.print_table(
        ["workload", "replicas", "fused", "scan", *names, "fused / fastest peer"], rows
    )
    if len(rows) < len(WORKLOADS) * len(sizes):
        print(f"Only {len(rows)} rows fitted the time limit; raise it with --seconds.")


def _rates(workload: Workload, names: list[str], work: int) -> dict[str, float]:
    base = int(np.clip(work / workload.replicas / workload.start.size, 8, 2000))
    steps = {"fused": 50 * base, "scan": base} | dict.fromkeys(names, base)
    jobs = {name: throughput.ours(workload, name, steps[name]) for name in ("fused", "scan")}
    jobs |= {name: timing.fastest(peers.variants(name, workload, base)) for name in names}
    times = timing.race(jobs, rounds=3)
    return {name: workload.replicas * steps[name] / times[name] for name in jobs}


def alpine_ensemble(annealer: aj.Annealer) -> Ensemble:
    """An Alpine run that has not taken a step."""
    return Ensemble.start(Problem(ALPINE.fun, ALPINE.start, ALPINE.replicas), annealer)


def check_compiled_code() -> bool:
    """No spills, and no memory traffic in the loop but reading that step's coefficients."""
    rows = []
    for name, annealer in annealers():
        ensemble = alpine_ensemble(annealer)
        code, coefficients = without_gpu.compile_for_h100(ensemble), without_gpu.row_size(ensemble)
        clean = code.spilled_bytes == code.stores == 0 and code.loads <= coefficients
        rows.append([name, *map(str, code), str(coefficients), verdict(clean)])
    columns = [
        "registers",
        "bytes spilled",
        "instructions a step",
        "loads",
        "stores",
        "coefficients",
    ]
    return report(["Alpine-12 for an H100", *columns, ""], rows)


def check_lowering() -> bool:
    """The scan backend lowers for both kinds of accelerator, with no call back to the host."""
    ensemble = alpine_ensemble(aj.iagle(step_size=0.02, energy=1.0, matrix="A2"))
    texts = {
        name: without_gpu.lower(sharded.ShardedScan, ensemble, name) for name in ("cuda", "tpu")
    }
    rows = [[name, verdict("custom_call" not in text)] for name, text in texts.items()]
    return report(["scan lowered for", ""], rows)


def verdict(passed: Any) -> str:
    """A check's outcome as a word."""
    return "ok" if passed else "FAILED"


def report(header: list[str], rows: list[list[str]]) -> bool:
    """Print a check's table, and say whether every row passed."""
    timing.print_table(header, rows)
    return all(row[-1] == "ok" for row in rows)


def with_card(seconds: float) -> bool:
    """Check and time the kernel on the first GPU, which is all that the peers can use."""
    deadline, card = time.monotonic() + seconds, jax.local_devices()[0]
    print(f"# {card.device_kind}, JAX {jax.__version__}\n")
    with jax.default_device(card):
        passed = [check_short_paths(), check_distributions(2**14, 5000), check_alpine_sweep(50_000)]
        time_workloads(SIZES, deadline)
    return all(passed)


def without_card() -> bool:
    """Interpret, compile and lower."""
    print(f"No GPU was found, so nothing is timed. JAX {jax.__version__}\n")
    with without_gpu.interpreting():
        interpreted = check_short_paths()
    return all([interpreted, check_compiled_code(), check_lowering()])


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
