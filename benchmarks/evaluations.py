"""Calls of a plain NumPy function that `aj.minimize` needs, beside differential evolution."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

import annealjax as aj
from benchmarks import timing

_SEEDS = 10
_CENTRES = np.random.default_rng(0).uniform(0, 10, (7, 4))


class Problem(NamedTuple):
    """A function and its box. The lowest value that any run finds counts as its minimum."""

    name: str
    fun: Callable[[np.ndarray], float]
    bounds: list[tuple[float, float]]


def _rastrigin(x: np.ndarray) -> float:
    return np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))


def _ackley(x: np.ndarray) -> float:
    ripples = np.exp(np.mean(np.cos(2 * np.pi * x)))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - ripples


def _branin(x: np.ndarray) -> float:
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * np.pi**2) + 5 * x[0] / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def _camel(x: np.ndarray) -> float:
    a, b = np.asarray(x)
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2


def _styblinski_tang(x: np.ndarray) -> float:
    return np.sum(np.power(x, 4) - 16 * x**2 + 5 * x) / 2


def _schwefel(x: np.ndarray) -> float:
    return -np.sum(x * np.sin(np.sqrt(abs(x))))


def _griewank(x: np.ndarray) -> float:
    return 1 + x @ x / 4000 - np.prod(np.cos(x / np.sqrt(1 + np.arange(len(x)))))


def _wells(x: np.ndarray) -> float:
    return -np.sum(1 / (np.sum(np.square(x - _CENTRES), axis=1) + np.arange(1, 8) / 10))


def _damped_sine(p: np.ndarray) -> float:
    times = np.linspace(0, 5, 60)
    data = 2 * np.exp(-0.4 * times) * np.sin(7 * times + 1) + 0.05 * np.sin(1e3 * times**2)
    return np.mean((p[0] * np.exp(-p[1] * times) * np.sin(p[2] * times + p[3]) - data) ** 2)


PROBLEMS = (
    *(Problem(f"Rosenbrock-{n}", optimize.rosen, [(-2, 2)] * n) for n in (2, 6)),
    *(Problem(f"Rastrigin-{n}", _rastrigin, [(-4, 6)] * n) for n in (2, 5)),
    *(Problem(f"Ackley-{n}", _ackley, [(-25, 35)] * n) for n in (2, 6)),
    *(Problem(f"Styblinski-Tang-{n}", _styblinski_tang, [(-5, 5)] * n) for n in (2, 6)),
    Problem("Branin", _branin, [(-5, 10), (0, 15)]),
    Problem("six-hump camel", _camel, [(-3, 3), (-2, 2)]),
    Problem("Schwefel-4", _schwefel, [(-500, 500)] * 4),
    Problem("Griewank-2", _griewank, [(-40, 60)] * 2),
    Problem("seven wells, 4-D", _wells, [(0, 10)] * 4),
    Problem("steps, 4-D", lambda x: np.sum(np.floor(x) ** 2), [(-20, 30)] * 4),
    Problem("kinks, 4-D", lambda x: np.max(np.abs(np.asarray(x) - 1)), [(-5, 5)] * 4),
    Problem("damped sine", _damped_sine, [(0, 5), (0, 2), (0, 20), (0, 6)]),
)


def measure(problem: Problem) -> tuple[float | None, list[str]]:
    """The ratio of median calls, if both solve it at times, and a row of the table."""
    runs = [
        [search(problem.fun, problem.bounds, rng=seed) for seed in range(_SEEDS)]
        for search in (aj.minimize, optimize.differential_evolution)
    ]
    lowest = min(run.fun for own in runs for run in own)
    solved = [sum(run.fun < lowest + 1e-4 * (1 + abs(lowest)) for run in own) for own in runs]
    calls = [statistics.median(run.nfev for run in own) for own in runs]
    cells = [f"{count:,.0f} ({wins}/{_SEEDS})" for count, wins in zip(calls, solved, strict=True)]
    ratio = calls[0] / calls[1]
    return ratio if all(solved) else None, [problem.name, *cells, f"{ratio:.2f}"]


@timing.published("evaluations")
def main() -> None:
    """Print the table."""
    ratios, rows = zip(*map(measure, PROBLEMS), strict=True)
    timing.print_table(["calls (solved)", "minimize", "differential evolution", "ratio"], [*rows])
    print(f"In geometric mean: {statistics.geometric_mean(filter(None, ratios)):.2f}.")


if __name__ == "__main__":
    main()
