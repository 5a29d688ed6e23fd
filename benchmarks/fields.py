"""Objectives from real fields, written plainly. Those in `HELD_OUT` play no part in any tuning."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import sparse
from jax.scipy import special

from benchmarks.workloads import Workload

Builder = Callable[[np.random.Generator], Workload]


def _floats(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, np.float32)


def _job(
    name: str, fun: Callable, start: np.ndarray, replicas: int, step: float = 1e-3
) -> Workload:
    return Workload(name, fun, _floats(start), replicas, step)


def pair_list_cluster(random: np.random.Generator) -> Workload:
    """Thirteen Lennard-Jones atoms."""
    first, second = np.triu_indices(13, 1)

    def energy(x: Array) -> Array:
        atoms = x.reshape(-1, 3)
        inverse = jnp.sum((atoms[first] - atoms[second]) ** 2, axis=1) ** -3
        return 4 * jnp.sum(inverse**2 - inverse)

    return _job(
        "Lennard-Jones-13, pair list",
        energy,
        1.12 * np.indices((2, 3, 3)).reshape(3, -1).T[:13].ravel(),
        1024,
    )


def dense_form(random: np.random.Generator) -> Workload:
    """A quadratic form with a full matrix."""
    root = random.normal(size=(400, 400)) / 20
    matrix = _floats(root @ root.T)
    return _job("dense form, 400-D", lambda x: x @ matrix @ x / 2, np.ones(400), 64)


def sparse_glass(random: np.random.Generator) -> Workload:
    """Soft spins on a random graph of mean degree 6."""
    edges = random.integers(0, 200, (600, 2))
    couplings = sparse.BCOO((_floats(random.normal(size=600)), edges), shape=(200, 200))

    def energy(x: Array) -> Array:
        return x @ (couplings @ x) + jnp.sum((x**2 - 1) ** 2)

    return _job("sparse spin glass, 200", energy, random.normal(size=200), 512)


def logistic_regression(random: np.random.Generator) -> Workload:
    """Eight features."""
    features = _floats(random.normal(size=(20_000, 8)))
    labels = _floats(np.sign(features @ random.normal(size=8) + random.normal(size=20_000)))

    def loss(weights: Array) -> Array:
        return jnp.mean(jax.nn.softplus(-labels * (features @ weights)))

    return _job("logistic regression, 20,000", loss, np.zeros(8), 64)


def poisson_counts(random: np.random.Generator) -> Workload:
    """A peak on a falling background, in a histogram."""
    energies = _floats(np.linspace(0, 1, 1000))
    counts = _floats(
        random.poisson(9 * np.exp(-energies) + 5 * np.exp(-(((energies - 0.4) / 0.1) ** 2)))
    )

    def loss(p: Array) -> Array:
        rate = jnp.exp(p[0] - p[1] * energies) + jnp.exp(p[2] - ((energies - p[3]) / p[4]) ** 2)
        return -jnp.mean(jax.scipy.stats.poisson.logpmf(counts, rate))

    return _job("Poisson counts, 1,000", loss, np.array([2, 1, 1, 0.5, 0.3]), 256)


def network(random: np.random.Generator) -> Workload:
    """One hidden layer of 32, on 256 examples."""
    inputs = _floats(random.normal(size=(256, 19)))
    targets = _floats(np.sin(inputs[:, 0]))

    def loss(p: Array) -> Array:
        hidden = jnp.tanh(inputs @ p[:608].reshape(19, 32) + p[608:640])
        return jnp.mean((hidden @ p[640:] - targets) ** 2)

    return _job("network, 672 parameters", loss, 0.1 * random.normal(size=672), 64)


def impedance(random: np.random.Generator) -> Workload:
    """A resistor in series with two parallel RC pairs."""
    omega = _floats(np.geomspace(0.01, 100, 64))
    measured = (1 + 2 / (1 + 3j * omega) + 1 / (1 + 0.1j * omega)).astype(np.complex64)

    def misfit(p: Array) -> Array:
        model = p[0] + p[1] / (1 + 1j * omega * p[2]) + p[3] / (1 + 1j * omega * p[4])
        return jnp.mean(jnp.abs(model - measured) ** 2)

    return _job("impedance of a circuit", misfit, np.array([0.5, 1, 2, 0.5, 0.3]), 1024)


def predators(random: np.random.Generator) -> Workload:
    """Lotka-Volterra, by 50 steps of Runge-Kutta."""
    observed = _floats(1 + 0.3 * random.normal(size=(50, 2)))

    def misfit(p: Array) -> Array:
        def slope(y: Array) -> Array:
            return jnp.array([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[2] * y[0] - p[3])])

        def step(y: Array, _: None) -> tuple[Array, Array]:
            a = slope(y)
            b = slope(y + 0.05 * a)
            c = slope(y + 0.05 * b)
            y = y + 0.1 / 6 * (a + 2 * b + 2 * c + slope(y + 0.1 * c))
            return y, y

        return jnp.mean((lax.scan(step, jnp.array([1.2, 0.8]), length=50)[1] - observed) ** 2)

    return _job("ODE fit, Runge-Kutta", misfit, np.ones(4), 512)


def chain_angles(random: np.random.Generator) -> Workload:
    """Bonds, bends and torsions along a polymer of ten beads."""

    def energy(x: Array) -> Array:
        bonds = jnp.diff(x.reshape(-1, 3), axis=0)
        lengths = jnp.linalg.norm(bonds, axis=1)
        units = bonds / lengths[:, None]
        bends = jnp.arccos(0.999 * jnp.sum(units[1:] * units[:-1], axis=1))
        normals = jnp.cross(units[:-1], units[1:])
        sines = jnp.sum(normals[:-1] * units[2:], axis=1)
        torsions = jnp.arctan2(sines, jnp.sum(normals[:-1] * normals[1:], axis=1))
        return (
            20 * jnp.sum((lengths - 1) ** 2)
            + jnp.sum((bends - 1.2) ** 2)
            + jnp.sum(jnp.cos(3 * torsions))
        )

    return _job(
        "polymer with torsions", energy, random.normal(0, 0.6, (10, 3)).cumsum(axis=0).ravel(), 1024
    )


def tabulated_potential(random: np.random.Generator) -> Workload:
    """Particles on springs, in a potential that was measured at 64 points."""
    grid = _floats(np.linspace(-4, 4, 64))
    table = _floats(grid**2 / 4 + np.sin(3 * grid))

    def energy(x: Array) -> Array:
        return jnp.sum(jnp.interp(x, grid, table)) + jnp.sum(jnp.diff(x) ** 2)

    return _job("tabulated potential, 20", energy, random.normal(size=20), 1024)


def spectrum(random: np.random.Generator) -> Workload:
    """Three Lorentzian lines, seen through an instrument's response."""
    axis, response = _floats(np.linspace(0, 10, 300)), _floats(np.hanning(11) / 5)
    measured = _floats(random.random(300))

    def misfit(p: Array) -> Array:
        heights, centres, widths = p.reshape(3, 3, 1)
        lines = jnp.sum(heights / (1 + ((axis - centres) / widths) ** 2), axis=0)
        return jnp.mean((jnp.convolve(lines, response, "same") - measured) ** 2)

    return _job("blurred spectrum, 300", misfit, np.array([1, 1, 1, 2, 5, 8, 1, 1, 1]), 256)


def experimental_design(random: np.random.Generator) -> Workload:
    """Twelve points that best determine a cubic."""

    def volume(x: Array) -> Array:
        design = jnp.tanh(x)[:, None] ** np.arange(4)
        factor = jnp.linalg.cholesky(design.T @ design + 1e-3 * jnp.eye(4))
        return -jnp.sum(jnp.log(jnp.diag(factor)))

    return _job("D-optimal design, 12", volume, np.linspace(-1, 1, 12), 1024)


def dense_glass(random: np.random.Generator) -> Workload:
    """Sherrington and Kirkpatrick's model, with spins as hyperbolic tangents."""
    couplings = _floats(np.triu(random.normal(size=(100, 100)), 1) / 10)

    def energy(x: Array) -> Array:
        return -jnp.tanh(x) @ couplings @ jnp.tanh(x) + 0.05 * jnp.sum(x**2)

    return _job("dense spin glass, 100", energy, random.normal(size=100), 256)


def morse_cluster(random: np.random.Generator) -> Workload:
    """Twenty-seven atoms."""
    first, second = np.triu_indices(27, 1)

    def energy(x: Array) -> Array:
        atoms = x.reshape(-1, 3)
        decay = jnp.exp(6 * (1 - jnp.linalg.norm(atoms[first] - atoms[second], axis=1)))
        return jnp.sum(decay * (decay - 2))

    return _job("Morse-27, pair list", energy, np.indices((3, 3, 3)).reshape(3, -1).T.ravel(), 256)


def gaussian_mixture(random: np.random.Generator) -> Workload:
    """Three components on a line."""
    samples = _floats(random.normal(size=100_000) + 3 * random.integers(3, size=100_000))

    def loss(p: Array) -> Array:
        weights, means, log_widths = p.reshape(3, 3)
        densities = jax.scipy.stats.norm.logpdf(samples[:, None], means, jnp.exp(log_widths))
        return -jnp.mean(special.logsumexp(densities + jax.nn.log_softmax(weights), axis=1))

    return _job("Gaussian mixture, 100,000", loss, np.array([0, 0, 0, 1, 2, 5, 0, 0, 0]), 32)


def overdispersed_counts(random: np.random.Generator) -> Workload:
    """A negative binomial regression with an intercept for each of ten groups."""
    groups, dose = random.integers(10, size=2000), _floats(random.normal(size=2000))
    counts = _floats(random.poisson(np.exp(dose / 2 + groups / 10)))

    def loss(p: Array) -> Array:
        mean, size = jnp.exp(p[:10][groups] + p[10] * dose), jnp.exp(p[11])
        ways = special.gammaln(counts + size) - special.gammaln(size) - special.gammaln(counts + 1)
        chance = mean / (mean + size)
        return -jnp.mean(ways + size * jnp.log1p(-chance) + counts * jnp.log(chance))

    return _job("negative binomial, 2,000", loss, np.zeros(12), 128)


def truss(random: np.random.Generator) -> Workload:
    """The compliance and the weight of twelve bars between three free joints."""
    directions, load = _floats(random.normal(size=(12, 6))), _floats(random.normal(size=6))

    def cost(log_areas: Array) -> Array:
        stiffness = directions.T @ (jnp.exp(log_areas)[:, None] * directions)
        return load @ jnp.linalg.solve(stiffness, load) + jnp.sum(jnp.exp(log_areas))

    return _job("truss, 6×6 solve", cost, np.zeros(12), 1024)


def antenna(random: np.random.Generator) -> Workload:
    """The phases of 16 elements that lower the side lobes in 90 directions."""
    delays = _floats(np.pi * np.outer(np.sin(np.linspace(0.2, 1.5, 90)), np.arange(16)))

    def power(phases: Array) -> Array:
        pattern = jnp.abs(jnp.sum(jnp.exp(1j * (delays + phases)), axis=1))
        return special.logsumexp(pattern) - jnp.abs(jnp.sum(jnp.exp(1j * phases)))

    return _job("antenna array, 16", power, random.normal(size=16), 256)


TUNED_ON: tuple[Builder, ...] = (
    *(pair_list_cluster, dense_form, sparse_glass, logistic_regression, poisson_counts, network),
    *(impedance, predators, chain_angles, tabulated_potential, spectrum, experimental_design),
)
HELD_OUT: tuple[Builder, ...] = (
    *(dense_glass, morse_cluster, gaussian_mixture, overdispersed_counts, truss, antenna),
)
