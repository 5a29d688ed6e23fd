"""A script's one call of `aj.minimize` beside the best rival's, with compiling counted for both."""

import math
import sys
import tempfile
import time
from functools import partial

import jax
import numpy as np

import annealjax as aj
from benchmarks import rivals, timing
from benchmarks.problems import HELD_OUT, TUNING

_PROBLEMS = TUNING | HELD_OUT
_SEEDS, _LIMITS = range(3), (0.15, 0.7, 4.0)


def first_call(name: str, seed: int) -> float:
    """Seconds to the target, once all is imported and JAX has started its device."""
    problem, minimize = _PROBLEMS[name], aj.minimize
    jax.block_until_ready(jax.jit(lambda x: x + 1)(0))
    started = time.perf_counter()
    result = minimize(problem.fun, problem.bounds, rng=seed, target=problem.target, max_time=10)
    return time.perf_counter() - started if result.success else math.inf


def ours(name: str) -> np.ndarray:
    """The median with an empty cache, and in a second process."""
    times = []
    for seed in _SEEDS:
        with tempfile.TemporaryDirectory() as cache:
            times.append([timing.in_new_process(first_call, (name, seed), cache) for _ in range(2)])
    return np.median(times, axis=0)


def best_rival(name: str) -> tuple[float, str]:
    """Each seed compiles the objective anew, but in a process where JAX is warm."""

    def seconds(rival: rivals.Rival, limit: float, seed: int) -> float:
        course, started = rivals.Course(_PROBLEMS[name]), time.perf_counter()
        is_solved = rivals.time_to_target(rival, course, seed, limit) < math.inf
        return time.perf_counter() - started if is_solved else math.inf

    def median(rival: rivals.Rival, limit: float) -> float:
        return rivals.median_of(len(_SEEDS), partial(seconds, rival, limit))

    return rivals.fastest(_PROBLEMS[name], median, _LIMITS)


@timing.published("first_search")
def main() -> None:
    """Race on every problem, or on those whose names contain one of the arguments."""
    timing.print_header(["ms", "empty cache", "second process", "best rival", ""])
    leads = []
    for name in (n for n in _PROBLEMS if any(word in n for word in sys.argv[1:] or [""])):
        (seconds, rival), times = best_rival(name), ours(name)
        timing.print_row([name, *(f"{1e3 * each:,.0f}" for each in (*times, seconds)), rival])
        if seconds < math.inf:
            leads.append(seconds / times)
    empty, second = np.exp(np.log(leads).mean(axis=0))
    print(
        f"\nOn the {len(leads)} problems that a rival solves in {_LIMITS[-1]:g} s, it leads each "
        f"one's best rival by {empty:.2f}× with an empty cache, and by **{second:.1f}×** in a "
        "second process."
    )


if __name__ == "__main__":
    main()
