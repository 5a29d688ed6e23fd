"""Dynamics on a quadratic, where they are linear: spectral gaps, and the memory kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from annealjax import checks
from annealjax.methods import Annealer, Generalized, Kinetic, Overdamped, memory
from annealjax.theory.equilibrium import constant_temperature

# A search spans this factor on either side of its natural scale.
_SEARCH_SPAN = 1e4


class BestGap(NamedTuple):
    """The largest spectral gap, and the annealer that has it."""

    gap: float
    annealer: Annealer


def spectral_gap(annealer: Annealer, stiffness: Any = 1.0) -> float:
    """The slowest rate of relaxation on U = xᵀKx/2, in continuous time at constant temperature.

    `stiffness` is K: a number, a list of the coordinates' stiffnesses, or a matrix.
    """
    linearized = _Linearized(annealer, stiffness)
    settings = annealer.settings
    return float(linearized.gaps(settings.get("friction", 1), settings.get("strength", 1)))


def best_spectral_gap(annealer: Annealer, stiffness: Any = 1.0) -> BestGap:
    """The friction and, for generalized dynamics, the strength that maximise `spectral_gap`."""
    linearized = _Linearized(annealer, stiffness)
    if isinstance(annealer.dynamics, Overdamped):
        raise ValueError("the gap of overdamped dynamics is the least stiffness; nothing tunes it")
    frequency = annealer.settings["speed"] * np.sqrt(np.linalg.eigvalsh(linearized.stiffness)[0])
    natural = frequency / linearized.damping
    if isinstance(annealer.dynamics, Kinetic):
        best = {"friction": _maximize(lambda friction: linearized.gaps(friction, 1), natural)[0]}
    else:

        def best_strength(friction: float) -> tuple[float, float]:
            scale = frequency * linearized.damping
            return _maximize(lambda strength: linearized.gaps(friction, strength), scale)

        friction = _maximize(np.vectorize(lambda each: best_strength(each)[1]), natural)[0]
        best = {"friction": friction, "strength": best_strength(friction)[0]}
    tuned = annealer.replace(**best)
    return BestGap(spectral_gap(tuned, stiffness), tuned)


def memory_kernel(annealer: Annealer, times: Any, dimension: int | None = None) -> np.ndarray:
    """λᵀ·exp(-At)·λ, with A/T in place of A under inverse damping.

    It has the shape of `times`, and then an n×n matrix if the coupling is dense or a `dimension`
    is given. A4 depends on the dimension, so it needs one.
    """
    damping, dynamics = _damping(annealer), annealer.dynamics
    if not isinstance(dynamics, Generalized):
        raise ValueError("only generalized dynamics has a memory kernel")
    times = checks.real_array("times", times)
    if not (np.isfinite(times) & (times >= 0)).all():
        raise ValueError("times must be finite and not negative")
    if dimension is None and isinstance(dynamics.matrix, memory.IdentityPlusOnes):
        raise ValueError("the kernel of A4 depends on the dimension: give one")
    columns = dynamics.scaled_coupling().shape[1]
    matrix, coupling = _dense(dynamics, checks.count("dimension", dimension or columns))
    friction, strength = float(dynamics.friction), float(dynamics.strength)
    decay = linalg.expm(-np.multiply.outer(times, friction * damping * matrix))
    kernel = strength * friction * coupling.T @ decay @ coupling
    return kernel if dimension or dynamics.is_dense else kernel[..., 0, 0]


class _Linearized:
    """The drift matrix of (X, Y, Z), for any friction and strength."""

    def __init__(self, annealer: Annealer, stiffness: Any) -> None:
        self.damping, self.dynamics = _damping(annealer), annealer.dynamics
        self.stiffness = _positive_definite(stiffness)
        if annealer.landscape is not None or type(self.dynamics) not in _DYNAMICS:
            raise ValueError("only sa, ksa and gle are linear on a quadratic")

    def gaps(self, friction: Any, strength: Any) -> np.ndarray:
        """The gap for each pair of a friction and a strength, which broadcast."""
        dynamics: Any = self.dynamics
        if isinstance(dynamics, Overdamped):
            return np.linalg.eigvalsh(self.stiffness)[0]
        n = len(self.stiffness)
        has_memory = isinstance(dynamics, Generalized)
        matrix, coupling = _dense(dynamics, n) if has_memory else (np.eye(n), np.zeros((0, n)))
        flow, exchange, loss = np.zeros((3, 2 * n + len(coupling), 2 * n + len(coupling)))
        flow[:n, n : 2 * n], flow[n : 2 * n, :n] = np.eye(n), -self.stiffness
        exchange[n : 2 * n, 2 * n :], exchange[2 * n :, n : 2 * n] = coupling.T, -coupling
        loss[-len(matrix) :, -len(matrix) :] = self.damping * matrix
        drift = float(dynamics.speed) * flow - np.multiply.outer(friction, loss)
        drift = drift + np.multiply.outer(np.sqrt(friction * strength), exchange)
        return -np.linalg.eigvals(drift).real.max(axis=-1)


_DYNAMICS = Overdamped, Kinetic, Generalized


def _damping(annealer: Annealer) -> float:
    """What multiplies the friction."""
    is_inverse = getattr(annealer, "settings", {}).get("damping") == "inverse"
    return 1 / constant_temperature(annealer) if is_inverse else 1.0


def _positive_definite(stiffness: Any) -> np.ndarray:
    array = checks.real_array("stiffness", stiffness)
    matrix = np.diag(np.atleast_1d(array)) if array.ndim < 2 else array
    is_square, rounding = matrix.shape == (len(matrix),) * 2, 1e-8 * abs(matrix).max(initial=0)
    is_symmetric = is_square and np.allclose(matrix, matrix.T, atol=rounding)
    if not (is_symmetric and np.linalg.eigvalsh(matrix)[0] > 0):
        raise ValueError("stiffness must be positive, or a symmetric positive definite matrix")
    return matrix


def _dense(dynamics: Generalized, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the coupling in full, for n coordinates."""
    size = int(np.prod(dynamics.noise_shape((n,))))
    matrix, coupling = dynamics.matrix, dynamics.coupling
    if dynamics.is_dense:
        return np.asarray(matrix), np.asarray(coupling)
    if isinstance(matrix, memory.IdentityPlusOnes):
        full: Any = matrix.identity * np.eye(size) + matrix.ones
    else:
        full = np.kron(matrix, np.eye(n))
    return full, np.eye(size, n) if coupling is None else np.kron(coupling[:, None], np.eye(n))


def _maximize(function: Callable[[np.ndarray], np.ndarray], scale: float) -> tuple[float, float]:
    """Where a function of a positive number peaks, and its value there.

    A gap peaks in a cusp, where eigenvalues meet, so this zooms in on a grid and uses no slopes.
    """
    reach = np.log(_SEARCH_SPAN)
    for points in (41, *[9] * 14):
        candidates = scale * np.exp(np.linspace(-reach, reach, points))
        values = function(candidates)
        scale, reach = candidates[values.argmax()], 2 * reach / (points - 1)
    return float(scale), float(values.max())
