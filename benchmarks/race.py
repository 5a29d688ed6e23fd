"""`aj.minimize` against other global optimisers: the median time to each problem's target."""

import math
import statistics
import sys

import jax
import numpy as np

import annealjax as aj
from benchmarks import rivals, timing
from benchmarks.problems import HELD_OUT, TUNING, Problem

SEEDS, LIMIT, RIVALS_LIMIT = 5, 10.0, 3.0


def our_times(problem: Problem, seed: int) -> tuple[float, float]:
    """Seconds without and with the tracing of the objective, which every call repeats."""
    with timing.Stopwatch() as stopwatch:
        result = aj.minimize(
            problem.fun, problem.bounds, rng=seed, target=problem.target, max_time=LIMIT
        )
        times = stopwatch.running, stopwatch.wall
    with jax.enable_x64(True):
        return times if problem.fun(result.x) <= problem.target else (np.inf, np.inf)


def our_medians(problem: Problem) -> np.ndarray:
    """The same over the seeds, after a longer search that compiles every kernel."""
    aj.minimize(problem.fun, problem.bounds, rng=SEEDS, target=-1e300, maxiter=20)
    return np.median([our_times(problem, seed) for seed in range(SEEDS)], axis=0)


def best_rival(problem: Problem, ours: float) -> tuple[float, str]:
    """The lowest median, and whose it is. Rivals get at least as long as we took."""
    course = rivals.Course(problem)

    def median(rival: rivals.Rival, limit: float) -> float:
        rivals.time_to_target(rival, course, SEEDS, 0.01)
        return rivals.median_of(SEEDS, lambda i: rivals.time_to_target(rival, course, i, limit))

    return rivals.fastest(problem, median, (0.1, 0.6, np.clip(ours, RIVALS_LIMIT, LIMIT)))


def _shown(seconds: float) -> str:
    return "–" if math.isinf(seconds) else f"{1e3 * seconds:,.{int(seconds < 0.01)}f}"


def report(title: str, problems: dict[str, Problem]) -> None:
    """A table in milliseconds, and the mean lead where both we and some rival solve."""
    timing.print_header([f"{title}, ms", "`minimize`", "with tracing", "best rival", "", "lead"])
    leads = []
    for name, problem in problems.items():
        ours = our_medians(problem)
        theirs, rival = best_rival(problem, ours[0])
        is_shared = math.isfinite(theirs + ours[0])
        leads += [theirs / ours] * is_shared
        lead = f"{theirs / ours[0]:.1f}×" * is_shared
        timing.print_row([name, *map(_shown, [*ours, theirs]), rival, lead])
    alone, traced = map(statistics.geometric_mean, zip(*leads or [[np.nan] * 2], strict=True))
    print(
        f"\nThe lead in geometric mean, over the {len(leads)} problems that both sides solve: "
        f"**{alone:.1f}×**, or {traced:.1f}× with tracing.\n"
    )


@timing.published("race")
def main() -> None:
    """Race on every problem, or on those whose names contain one of the arguments."""
    for title, group in {"tuned on": TUNING, "held out": HELD_OUT}.items():
        chosen = {n: p for n, p in group.items() if any(x in n for x in sys.argv[1:] or [""])}
        if chosen:
            report(title, chosen)


if __name__ == "__main__":
    main()
