"""Problems for the race of global optimisers. The held-out ones were never used for tuning."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from annealjax import objectives
from annealjax.objectives.benchmark import benchmark


class Problem(NamedTuple):
    """A function, a box of (low, high) rows, and the value at which it counts as solved."""

    fun: Callable[[Any], Any]
    bounds: np.ndarray
    target: float
    is_cluster: bool = False


def plain(objective: objectives.Benchmark, dimension: int) -> Problem:
    """A test function as it is."""
    lowest = objective.minimum(dimension).value
    return Problem(objective, np.array(objective.bounds(dimension), float), lowest + 1e-3)


def rotated(objective: objectives.Benchmark, dimension: int) -> Problem:
    """A test function, shifted and rotated."""
    return plain(objectives.shift_and_rotate(objective, dimension, seed=dimension), dimension)


def cluster(objective: objectives.Benchmark, count: int) -> Problem:
    """Particles that start anywhere in a box a few times their own volume."""
    side = 1.0 if objective is objectives.thomson else 0.75 * count ** (1 / 3)
    bounds = np.tile([-side, side], (3 * count, 1))
    return plain(objective, 3 * count)._replace(bounds=bounds, is_cluster=True)


def fit(model: Callable[..., Any], times: np.ndarray, truth: list, bounds: list) -> Problem:
    """Least squares on exact data, solved when a millionth of their variance is left."""
    data = model(np, np.array(truth), times)

    def loss(parameters: Any) -> Any:
        return jnp.mean((model(jnp, parameters, times) - data) ** 2)

    return Problem(loss, np.array(bounds, float), 1e-6 * data.var())


def _waves(xp: Any, p: Any, t: Any) -> Any:
    return sum(p[i] * xp.sin(p[i + 1] * t + p[i + 2]) for i in range(0, len(p), 3))


def _decays(xp: Any, p: Any, t: Any) -> Any:
    return p[0] * xp.exp(-p[1] * t) + p[2] * xp.exp(-p[3] * t) + p[4] * xp.exp(-p[5] * t)


def _chirp(xp: Any, p: Any, t: Any) -> Any:
    return p[0] * xp.exp(-t / p[1]) * xp.cos(p[2] * t + p[3] * t**2 + p[4]) + p[5]


def _peaks(xp: Any, p: Any, t: Any) -> Any:
    return sum(p[i] / (1 + ((t - p[i + 1]) / p[i + 2]) ** 2) for i in range(0, len(p), 3))


def _modulated(xp: Any, p: Any, t: Any) -> Any:
    return p[0] * xp.sin(p[1] * t + p[2] * xp.sin(p[3] * t + p[4] * xp.sin(p[5] * t)))


def _eggholder(p: Any) -> Any:
    x, y = p[0], p[1] + 47
    return -y * jnp.sin(jnp.sqrt(abs(x / 2 + y))) - x * jnp.sin(jnp.sqrt(abs(x - y)))


def _michalewicz(x: Any) -> Any:
    return -jnp.sum(jnp.sin(x) * jnp.sin(np.arange(1, x.size + 1) * x**2 / np.pi) ** 20)


@benchmark((-0.5, 0.5), at=0.0)
def weierstrass(x: Any) -> Any:
    """Ripples on twelve scales, of which the finest rules the gradient."""
    scale = np.arange(12.0)
    return jnp.sum(0.5**scale * (1 - jnp.cos(2 * np.pi * 3**scale * x[:, None])))


@benchmark((-20, 20), at=0.0)
def staircase(x: Any) -> Any:
    """A bowl of flat steps, with no gradient anywhere."""
    return jnp.sum(jnp.round(x) ** 2)


@benchmark((-2, 2), at=1.0)
def terraces(x: Any) -> Any:
    """Rosenbrock's valley, read on a grid."""
    return objectives.rosenbrock(jnp.round(50 * x) / 50)


_UNEVEN = np.sort(np.random.default_rng(0).uniform(0, 10, 80))

TUNING = {
    "Eggholder-2": Problem(_eggholder, np.tile([-512.0, 512.0], (2, 1)), -959.6397),
    "Rastrigin-10, rotated": rotated(objectives.rastrigin, 10),
    "Griewank-10, rotated": rotated(objectives.griewank, 10),
    "Ackley-30, rotated": rotated(objectives.ackley, 30),
    "Schwefel-20": plain(objectives.schwefel, 20),
    "Styblinski-Tang-10, rotated": rotated(objectives.styblinski_tang, 10),
    "Weierstrass-10, rotated": rotated(weierstrass, 10),
    "staircase-30, rotated": rotated(staircase, 30),
    "Rosenbrock-100": plain(objectives.rosenbrock, 100),
    "Lennard-Jones-13": cluster(objectives.lennard_jones, 13),
    "Lennard-Jones-19": cluster(objectives.lennard_jones, 19),
    "Lennard-Jones-38": cluster(objectives.lennard_jones, 38),
    "Thomson-32": cluster(objectives.thomson, 32),
    "three waves": fit(
        _waves,
        _UNEVEN,
        [1.0, 3.1, 0.5, 0.7, 11.3, -1.0, 0.4, 23.9, 2.0],
        [(0, 2), (0, 30), (-np.pi, np.pi)] * 3,
    ),
    "three decays": fit(
        _decays,
        np.geomspace(1e-5, 10, 40),
        [3e3, 4e3, 500.0, 60.0, 80.0, 0.7],
        [(0, 1e4), (0, 1e4)] * 3,
    ),
}

HELD_OUT = {
    "Rastrigin-30, rotated": rotated(objectives.rastrigin, 30),
    "Levy-40, rotated": rotated(objectives.levy, 40),
    "Michalewicz-10": Problem(_michalewicz, np.tile([0, np.pi], (10, 1)), -9.6592),
    "Styblinski-Tang-200": plain(objectives.styblinski_tang, 200),
    "terraces-8, rotated": rotated(terraces, 8),
    "Lennard-Jones-55": cluster(objectives.lennard_jones, 55),
    "frequency modulation": fit(
        _modulated,
        np.arange(101) * 2 * np.pi / 100,
        [1.0, 5.0, -1.5, 4.8, 2.0, 4.9],
        [(-6.4, 6.35)] * 6,
    ),
    "damped chirp": fit(
        _chirp,
        _UNEVEN * 1e-4,
        [2e-3, 6e-4, 4.1e4, 2.3e7, 1.0, 5.0],
        [(0, 1e-2), (1e-5, 1e-2), (0, 2e5), (0, 1e8), (-np.pi, np.pi), (0, 10)],
    ),
    "four peaks": fit(
        _peaks,
        np.linspace(400, 700, 100),
        [900.0, 452.0, 6.0, 300.0, 471.0, 9.0, 120.0, 590.0, 4.0, 500.0, 655.0, 14.0],
        [(0, 2e3), (400, 700), (1, 50)] * 4,
    ),
}
