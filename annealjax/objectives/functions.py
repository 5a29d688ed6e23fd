"""Classic test functions of any number of coordinates."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.objectives.benchmark import Benchmark, Minimum, benchmark


def safe_sqrt(x: Array) -> Array:
    """A square root whose slope at 0 is 0 rather than infinite."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


@benchmark((-10, 10), at=0.0)
def alpine(x: Array) -> Array:
    """½ Σ |xᵢ sin xᵢ + 0.1xᵢ|. It is zero at every local minimum."""
    return jnp.sum(jnp.abs(x * jnp.sin(x) + 0.1 * x)) / 2


@benchmark((-5.12, 5.12), at=0.0)
def rastrigin(x: Array) -> Array:
    """Σ (xᵢ² + 10 - 10 cos 2πxᵢ): a lattice of wells in a bowl."""
    return jnp.sum(x**2 + 10 * (1 - jnp.cos(2 * math.pi * x)))


@benchmark((-32.768, 32.768), at=0.0)
def ackley(x: Array) -> Array:
    """A narrow funnel in a rippled plain."""
    funnel = jnp.exp(-0.2 * safe_sqrt(jnp.mean(x**2)))
    return 20 * (1 - funnel) + (math.e - jnp.exp(jnp.mean(jnp.cos(2 * math.pi * x))))


@benchmark((-math.pi, math.pi), at=-1.4323019129233, each=-1.7846887640637)
def choi(x: Array) -> Array:
    """Choi's U₀ = cos 2x + sin(x)/2 + sin(10x)/3, summed over coordinates."""
    return jnp.sum(jnp.cos(2 * x) + jnp.sin(x) / 2 + jnp.sin(10 * x) / 3)


@benchmark((-2.5, 2.5), at=-1.0298959850507, each=-0.2537912372205)
def double_well(x: Array) -> Array:
    """Σ ((xᵢ² - 1)² + xᵢ/4): two wells in each coordinate, the left one deeper."""
    return jnp.sum((x**2 - 1) ** 2 + x / 4)


@benchmark((-5, 10), at=1.0)
def rosenbrock(x: Array) -> Array:
    """Σ (100 (xᵢ₊₁ - xᵢ²)² + (1 - xᵢ)²): a narrow curved valley."""
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@benchmark((-600, 600), at=0.0)
def griewank(x: Array) -> Array:
    """1 + Σ xᵢ²/4000 - Π cos(xᵢ/√i)."""
    scales = jnp.sqrt(jnp.arange(1, x.size + 1, dtype=x.dtype))
    return 1 - jnp.prod(jnp.cos(x / scales)) + jnp.sum(x**2) / 4000


@benchmark((-500, 500), at=420.9687463599821)
def schwefel(x: Array) -> Array:
    """Σ (418.98 - xᵢ sin √|xᵢ|). It falls without limit outside its domain, so give bounds."""
    return jnp.sum(418.9828872724338 - x * jnp.sin(safe_sqrt(jnp.abs(x))))


@benchmark((-5, 5), at=-2.903534027771177, each=-39.16616570377142)
def styblinski_tang(x: Array) -> Array:
    """½ Σ (xᵢ⁴ - 16xᵢ² + 5xᵢ)."""
    return jnp.sum(x**4 - 16 * x**2 + 5 * x) / 2


@benchmark((-10, 10), at=1.0)
def levy(x: Array) -> Array:
    """Levy's function: a bowl whose ripples grow with the distance from its minimum."""
    w = (x - 1) / 4
    inner = jnp.sum(w[:-1] ** 2 * (1 + 10 * jnp.sin(math.pi * w[:-1] + 1) ** 2))
    last = w[-1] ** 2 * (1 + jnp.sin(2 * math.pi * w[-1]) ** 2)
    return jnp.sin(math.pi * w[0]) ** 2 + inner + last


_WELL_CENTRES = ((-2, -2), (2, -2), (2, 2), (-2, 2), (0, 0))
_WELL_DEPTHS = (4.0, 3.0, 3.5, 2.5, 2.0)


def _five_wells(x: Array) -> Array:
    """Five Gaussian wells of unequal depth in a quartic bowl, in two dimensions."""
    if x.size != 2:
        raise ValueError(f"five_wells has two coordinates, got {x.size}")
    squared = jnp.sum((x - jnp.asarray(_WELL_CENTRES, x.dtype)) ** 2, axis=1)
    return jnp.sum(x**4) / 50 - jnp.sum(jnp.asarray(_WELL_DEPTHS, x.dtype) * jnp.exp(-2 * squared))


def _five_wells_minimum(dimension: int) -> Minimum:
    return (
        Minimum(-3.3842342476490, np.full(2, -1.9620172007525))
        if dimension == 2
        else Minimum(None, None)
    )


five_wells = Benchmark("five_wells", _five_wells, (-4, 4), _five_wells_minimum)


def _spin_glass(x: Array) -> Array:
    """Soft spins under Sherrington and Kirkpatrick's couplings: Σ (xᵢ² - 1)² - xᵀJx/2 - hᵀx.

    Jᵢⱼ and hᵢ are normal with variance 1/n, and are the same for every call with n spins.
    """
    # Only NumPy's first generator promises the same numbers in every release.
    draws = np.random.RandomState(x.size).normal(size=(x.size, x.size)) / math.sqrt(x.size)
    couplings, fields = (np.asarray(each, x.dtype) for each in (np.triu(draws, 1), np.diag(draws)))
    return jnp.sum((x**2 - 1) ** 2 - x * (jnp.matmul(couplings, x, precision="highest") + fields))


spin_glass = Benchmark("spin_glass", _spin_glass, (-2, 2), lambda _: Minimum(None, None))
