"""Other global optimisers, each with compiled float64 gradients or batches, and restarts."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anneal
import cma
import jax
import numpy as np
from fcmaes import cmaescpp
from scipy import optimize

from annealjax import objectives
from benchmarks.problems import Problem
from benchmarks.timing import Stopwatch


class Finished(Exception):
    """The target was reached, or time is up."""


class Course:
    """A problem in well-scaled coordinates, which ends the race from inside the objective."""

    def __init__(self, problem: Problem) -> None:
        lower, upper = problem.bounds.T
        scale = 1.0 if problem.is_cluster else (upper - lower) / 10
        self.problem, self.box = problem, optimize.Bounds(lower / scale, upper / scale)
        # A bounded line search would stack a cluster's atoms on the corners of the box.
        self.local = {"method": "L-BFGS-B", "bounds": None if problem.is_cluster else self.box}

        def fun(x: Any) -> Any:
            return problem.fun(x * scale)

        def both(x: Any) -> Any:
            # One array comes back from the device sooner than two.
            value, gradient = jax.value_and_grad(fun)(x)
            return jax.numpy.append(gradient, value)

        self._value, self._both, self._batch = map(jax.jit, (fun, both, jax.vmap(fun)))
        self.stopwatch, self.limit, self.solved = Stopwatch(), np.inf, False
        self.seconds = 0.0
        """At the last evaluation."""

    def value(self, x: np.ndarray) -> float:
        """The objective at one point."""
        return self._seen(float(self._value(x)))

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The objective and its gradient."""
        both = np.asarray(self._both(x))
        return self._seen(float(both[-1])), both[:-1]

    def batch(self, rows: np.ndarray) -> np.ndarray:
        """The objective at each row."""
        values = np.nan_to_num(np.asarray(self._batch(rows)), nan=1e300)
        self._seen(values.min())
        return values

    def polish(self, x: np.ndarray) -> Any:
        """A local minimisation."""
        return optimize.minimize(self.value_and_gradient, x, jac=True, **self.local)

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """A point of the box."""
        return rng.uniform(self.box.lb, self.box.ub)

    def _seen(self, value: float) -> float:
        self.solved = value <= self.problem.target
        self.seconds = self.stopwatch.running
        if self.solved or self.seconds > self.limit:
            raise Finished
        return value


def multistart(course: Course, rng: np.random.Generator, _restart: int) -> None:
    """L-BFGS-B from a random point."""
    course.polish(course.start(rng))


def basinhopping(course: Course, rng: np.random.Generator, _restart: int) -> None:
    """With the usual step and temperature for clusters, and a step that adapts quickly."""
    optimize.basinhopping(
        course.value_and_gradient,
        course.start(rng),
        niter=1000,
        interval=10,
        minimizer_kwargs={"jac": True, **course.local},
        rng=rng,
        **({"T": 0.8, "stepsize": 0.4} if course.problem.is_cluster else {}),
    )


def dual_annealing(course: Course, rng: np.random.Generator, _restart: int) -> None:
    """With L-BFGS-B and exact gradients as its local search."""
    local = {"method": lambda _fun, x, **_: course.polish(x)}
    optimize.dual_annealing(course.value, course.box, minimizer_kwargs=local, rng=rng)


def differential_evolution(course: Course, rng: np.random.Generator, _restart: int) -> None:
    """A generation at a time, and then a polish."""
    result = optimize.differential_evolution(
        lambda columns: course.batch(columns.T),
        course.box,
        vectorized=True,
        updating="deferred",
        polish=False,
        rng=rng,
    )
    course.polish(result.x)


def ipop_cma_es(course: Course, rng: np.random.Generator, restart: int) -> None:
    """CMA-ES, whose population doubles at each restart, and then a polish."""
    start, box = course.start(rng), course.box
    options = {
        "popsize": int(4 + 3 * np.log(len(start))) * 2 ** min(restart, 9),
        "bounds": [None, None] if course.problem.is_cluster else [list(box.lb), list(box.ub)],
        "seed": int(rng.integers(1, 2**31)),
        "tolfun": 1e-4 * min(1, abs(course.problem.target)),
        "verbose": -9,
    }
    strategy = cma.CMAEvolutionStrategy(start, np.mean(box.ub - box.lb) / 4, options)
    while not strategy.stop():
        points = strategy.ask()
        strategy.tell(points, course.batch(np.array(points)).tolist())
    course.polish(strategy.result.xbest)


def native_cma_es(course: Course, rng: np.random.Generator, restart: int) -> None:
    """The same by fcmaes, which is written in C++."""
    start, size = course.start(rng), 31 * 2 ** min(restart, 6)
    strategy = cmaescpp.ACMA_C(
        len(start),
        course.box,
        start,
        popsize=size,
        max_evaluations=10**8,
        rg=rng,
        stop_hist=1e-4 * min(1, abs(course.problem.target)),
    )
    while (points := strategy.ask()) is not None:
        values = course.batch(points)
        start = points[values.argmin()]
        if strategy.tell(values):
            break
    course.polish(start)


def cluster_search(course: Course, rng: np.random.Generator, _restart: int) -> None:
    """The anneal package's search for clusters of atoms, with its recommended settings."""
    # It asks for the value and the gradient apart, and swallows exceptions from both.
    both = functools.lru_cache(1)(lambda x: course.value_and_gradient(np.frombuffer(x)))
    ended: list[Finished] = []

    def part(index: int, x: np.ndarray) -> Any:
        if not ended:
            try:
                return both(x.tobytes())[index]
            except Finished as finished:
                ended.append(finished)
        return (0.0, 0 * x)[index]

    atoms, seed = len(course.box.lb) // 3, int(rng.integers(2**31))
    # Nothing stops it before its budget is spent, so that is about what the time allows.
    budget = int(max(2000, 60_000 * course.limit))
    anneal.cluster_search(partial(part, 0), partial(part, 1), atoms, budget, seed)
    if ended:
        raise ended[0]


Rival = Callable[[Course, np.random.Generator, int], None]
RIVALS: dict[str, Rival] = {
    "dual_annealing": dual_annealing,
    "basinhopping": basinhopping,
    "differential_evolution": differential_evolution,
    "L-BFGS-B": multistart,
    "pycma": ipop_cma_es,
    "fcmaes": native_cma_es,
}


def rivals_for(problem: Problem) -> dict[str, Rival]:
    """Those that can take a problem."""
    has_atoms = problem.fun is objectives.lennard_jones
    return RIVALS | ({"cluster_search": cluster_search} if has_atoms else {})


def fastest(
    problem: Problem, median: Callable[[Rival, float], float], limits: Sequence[float]
) -> tuple[float, str]:
    """The best median time, and whose it is. The limit grows until some rival meets it."""
    for limit in limits:
        best = np.inf, "none"
        for name, rival in rivals_for(problem).items():
            best = min(best, (median(rival, min(limit, best[0])), name), key=lambda x: x[0])
        if best[0] < np.inf:
            break
    return best


def median_of(seeds: int, seconds: Callable[[int], float]) -> float:
    """The median over some seeds, which is settled once most have failed."""
    times: list[float] = []
    while len(times) < seeds and times.count(np.inf) <= seeds // 2:
        times.append(seconds(len(times)))
    return float(np.median(times)) if len(times) == seeds else np.inf


def time_to_target(rival: Rival, course: Course, seed: int, limit: float) -> float:
    """Seconds until the target is reached, not counting compilation; infinite if it is not."""
    rng, course.limit = np.random.default_rng(seed), limit
    with course.stopwatch, jax.enable_x64(True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with contextlib.suppress(Finished):
            for restart in itertools.count():
                rival(course, rng, restart)
        return course.seconds if course.solved else np.inf
