"""`aj.minimize` against other global optimisers: the median time to each problem's target."""

import math
import sys
from typing import NamedTuple

import jax
import numpy as np

import annealjax as aj
from benchmarks.problems import HELD_OUT, TUNING, Problem
from benchmarks.rivals import RIVALS, Course, Rival, time_to_target
from benchmarks.timing import Stopwatch, print_table

SEEDS, LIMIT = 5, 10.0


class Times(NamedTuple):
    """Seconds on one problem. A median is infinite if most seeds missed the target."""

    ours: float
    with_tracing: float
    first_call: float
    rivals: dict[str, float]

    @property
    def best_rival(self) -> float:
        """The time to beat."""
        return min(self.rivals.values())


def our_times(problem: Problem, seed: int) -> tuple[float, float]:
    """Seconds without and with the tracing of the objective, which every call repeats."""
    with Stopwatch() as stopwatch:
        result = aj.minimize(
            problem.fun, problem.bounds, rng=seed, target=problem.target, max_time=LIMIT
        )
        times = stopwatch.running, stopwatch.wall
    with jax.enable_x64(True):
        return times if problem.fun(result.x) <= problem.target else (np.inf, np.inf)


def rival_median(rival: Rival, course: Course) -> float:
    """The median over the seeds, which is settled once most have failed."""
    time_to_target(rival, course, SEEDS, 0.02)
    times: list[float] = []
    while len(times) < SEEDS and times.count(np.inf) <= SEEDS // 2:
        times.append(time_to_target(rival, course, len(times), LIMIT))
    return float(np.median(times)) if len(times) == SEEDS else np.inf


def measure_ours(problem: Problem) -> tuple[float, float, float]:
    """Our two medians, and the time of a first call that stops at once."""
    with Stopwatch() as stopwatch:
        aj.minimize(problem.fun, problem.bounds, rng=SEEDS, max_time=1e-3)
        first_call = stopwatch.wall
    alone, with_tracing = np.median([our_times(problem, seed) for seed in range(SEEDS)], axis=0)
    return alone, with_tracing, first_call


def measure_rivals(problem: Problem) -> dict[str, float]:
    """Each rival's median."""
    course = Course(problem)
    return {name: rival_median(rival, course) for name, rival in RIVALS.items()}


def _shown(seconds: float) -> str:
    return "–" if math.isinf(seconds) else f"{1e3 * seconds:,.{int(seconds < 0.01)}f}"


def report(title: str, results: dict[str, Times]) -> None:
    """A table in milliseconds, and the mean lead where both we and some rival solve."""
    rows = [
        [name, *map(_shown, [*times[:3], *times.rivals.values()])]
        for name, times in results.items()
    ]
    print_table([title, "`minimize`", "with tracing", "compiling", *RIVALS], rows)
    shared = [times for times in results.values() if math.isfinite(times.best_rival + times.ours)]
    leads = np.exp(np.mean([np.log(each.best_rival / np.array(each[:2])) for each in shared], 0))
    print(f"{leads[0]:.1f}× ({leads[1]:.1f}× with tracing) on {len(shared)} problems\n")


def main() -> None:
    """Race on every problem, or on those whose names contain one of the arguments."""
    print(f"JAX {jax.__version__}")
    words = sys.argv[1:] or [""]
    chosen = {n: p for n, p in (TUNING | HELD_OUT).items() if any(word in n for word in words)}
    ours = {name: measure_ours(problem) for name, problem in chosen.items()}
    print("Now the rivals, who take up to 10 s for each seed.", file=sys.stderr, flush=True)
    results = {name: Times(*ours[name], measure_rivals(chosen[name])) for name in chosen}
    for title, group in {"tuned on": TUNING, "held out": HELD_OUT}.items():
        if group.keys() & results:
            report(title, {name: results[name] for name in group if name in results})


if __name__ == "__main__":
    main()
