"""Least-squares fits to noisy data. The held-out ones were never used for tuning."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Model = Callable[[Any, Any], Any]


class Fit(NamedTuple):
    """A model of the parameters and the times, its true parameters, and a box around them."""

    model: Model
    times: np.ndarray
    truth: list[float]
    bounds: list[tuple[float, float]]

    def misfit(self, parameters: Any, data: Any) -> Any:
        """The sum of squared residuals."""
        return jnp.sum((self.model(parameters, self.times) - data) ** 2)

    def data(self, rng: np.random.Generator, truths: Any = None) -> np.ndarray:
        """A curve for each row of parameters, with noise of 3% of its standard deviation."""
        with jax.enable_x64(True):
            rows = np.array([self.truth] if truths is None else truths, float)
            curves = np.asarray(jax.vmap(lambda row: self.model(row, self.times))(rows))
        return curves + 0.03 * curves.std(axis=1, keepdims=True) * rng.normal(size=curves.shape)


def _damped_sine(p: Any, t: Any) -> Any:
    return p[0] * jnp.exp(-p[1] * t) * jnp.sin(p[2] * t + p[3])


def _predators(p: Any, t: Any) -> Any:
    """Lotka-Volterra's prey and predators, by four Runge-Kutta steps between times."""
    size = (t[1] - t[0]) / 4

    def rate(y: Any) -> Any:
        return jnp.stack([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[2] * y[0] - p[3])])

    def step(y: Any, _: None) -> tuple[Any, Any]:
        first = rate(y)
        second = rate(y + size / 2 * first)
        third = rate(y + size / 2 * second)
        y = y + size / 6 * (first + 2 * second + 2 * third + rate(y + size * third))
        return y, y

    return jax.lax.scan(step, jnp.array([2.0, 1.0]), length=4 * len(t))[1][3::4].ravel()


def _gaussians(p: Any, t: Any) -> Any:
    peaks = (p[i] * jnp.exp(-(((t - p[i + 1]) / p[i + 2]) ** 2) / 2) for i in (1, 4))
    return p[0] + sum(peaks)


def _transit(p: Any, t: Any) -> Any:
    return 1 - p[0] * jax.nn.sigmoid((p[2] - abs(t - p[1])) / p[3])


def _impedance(p: Any, w: Any) -> Any:
    real, imaginary = 1 / p[1], w * p[2] - 1 / (w * p[3])
    return p[0] + 1 / jnp.sqrt(real**2 + imaginary**2)


_TIMES = np.linspace(0, 10, 100)
DAMPED_SINE = Fit(_damped_sine, _TIMES, [2, 0.3, 7, 1], [(0, 5), (0, 2), (0, 20), (-np.pi, np.pi)])

TUNING = {
    "damped sine": DAMPED_SINE,
    "Lotka-Volterra": Fit(_predators, np.arange(1, 26) * 0.4, [1.1, 0.6, 0.5, 0.9], [(0.1, 3)] * 4),
    "saturation": Fit(
        lambda p, t: p[0] * (1 - (1 + p[1] * t / 2) ** -2),
        np.linspace(70, 760, 14),
        [338, 3.9e-4],
        [(0, 5000), (0, 0.01)],
    ),
    "two decays": Fit(
        lambda p, t: p[0] * jnp.exp(-p[1] * t) + p[2] * jnp.exp(-p[3] * t),
        _TIMES,
        [3, 2.5, 1, 0.3],
        [(0, 10)] * 4,
    ),
    "two peaks": Fit(
        _gaussians,
        np.linspace(400, 700, 150),
        [5, 80, 480, 12, 40, 610, 20],
        [(0, 20), *[(0, 200), (400, 700), (2, 60)] * 2],
    ),
    "logistic growth": Fit(
        lambda p, t: p[0] / (1 + jnp.exp(p[1] - p[2] * t)),
        np.arange(1.0, 31),
        [700, 5, 0.4],
        [(0, 5000), (0, 20), (0, 5)],
    ),
}

HELD_OUT = {
    "dose response": Fit(
        lambda p, t: p[0] + (p[1] - p[0]) / (1 + 10 ** (p[3] * (p[2] - t))),
        np.linspace(-9, -3, 24),
        [5, 95, -6.2, 1.3],
        [(-20, 50), (50, 200), (-10, -2), (0.1, 5)],
    ),
    "stretched decay": Fit(
        lambda p, t: p[0] * jnp.exp(-((t / p[1]) ** p[2])) + p[3],
        np.geomspace(0.01, 100, 80),
        [1, 3, 0.6, 0.1],
        [(0, 5), (0.01, 100), (0.1, 2), (-1, 1)],
    ),
    "two tones": Fit(
        lambda p, t: p[0] * jnp.sin(p[1] * t + p[2]) + p[3] * jnp.sin(p[4] * t + p[5]),
        _TIMES,
        [1, 2.2, 0.4, 0.6, 5.1, -1],
        [(0, 2), (0, 8), (-np.pi, np.pi)] * 2,
    ),
    "transit": Fit(
        _transit,
        np.linspace(0, 10, 300),
        [0.02, 6.3, 0.7, 0.08],
        [(0, 0.1), (0, 10), (0.1, 2), (0.01, 0.5)],
    ),
    "resonance": Fit(
        _impedance,
        np.geomspace(1e3, 1e6, 120),
        [20, 900, 1e-7, 5e-3],
        [(0, 100), (10, 5000), (1e-9, 1e-6), (1e-4, 0.1)],
    ),
    "drug level": Fit(
        lambda p, t: p[0] * (jnp.exp(-p[1] * t) - jnp.exp(-p[2] * t)),
        np.geomspace(0.25, 24, 16),
        [12, 0.15, 1.4],
        [(0, 100), (0.01, 1), (0.1, 10)],
    ),
}
