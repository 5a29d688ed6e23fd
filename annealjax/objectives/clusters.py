"""Energies of N particles in space, as functions of their 3N coordinates."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.objectives.benchmark import Benchmark, Minimum

# The lowest known energies, by number of particles.
_LENNARD_JONES = {2: -1.0, 3: -3.0, 4: -6.0, 7: -16.505384, 13: -44.326801}
_LENNARD_JONES |= {19: -72.659782, 38: -173.928427, 55: -279.248470}
_THOMSON = {2: 0.5, 3: math.sqrt(3), 12: 49.165253, 32: 412.261275, 100: 4448.350634}


def _particles(x: Array) -> Array:
    if x.size % 3:
        raise ValueError(f"a cluster has three coordinates for each particle, got {x.size}")
    return x.reshape(-1, 3)


def _pair_sum(points: Array, energy: Callable[[Array], Array]) -> Array:
    """The sum over pairs of a function of the squared distance."""
    squared = jnp.sum((points[:, None] - points[None]) ** 2, axis=-1)
    itself = np.eye(len(points), dtype=bool)
    return jnp.sum(jnp.where(itself, 0, energy(jnp.where(itself, 1, squared)))) / 2


def _lennard_jones(x: Array) -> Array:
    """Atoms with pair energy 4(r⁻¹² - r⁻⁶)."""

    def energy(squared: Array) -> Array:
        attraction = (1 / squared) ** 3
        return 4 * attraction * (attraction - 1)

    return _pair_sum(_particles(x), energy)


def _thomson(x: Array) -> Array:
    """Unit charges on the unit sphere. Each particle counts only by its direction."""
    points = _particles(x)
    return _pair_sum(points * lax.rsqrt(jnp.sum(points**2, axis=1, keepdims=True)), lax.rsqrt)


def _tabulated(energies: dict[int, float]) -> Callable[[int], Minimum]:
    return lambda dimension: Minimum(None if dimension % 3 else energies.get(dimension // 3), None)


lennard_jones = Benchmark("lennard_jones", _lennard_jones, (-3, 3), _tabulated(_LENNARD_JONES))
thomson = Benchmark("thomson", _thomson, (-1, 1), _tabulated(_THOMSON))
