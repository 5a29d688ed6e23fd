"""Steps against independent NumPy code on fixed noise, and their order of convergence."""

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import Reference, dense_matrices
from scipy import linalg

import annealjax as aj
from annealjax import noise
from annealjax.methods import METHODS

RANDOM = np.random.default_rng(0)
DENSE = np.eye(5) * 2 + RANDOM.normal(size=(5, 5)) * 0.4
DENSE_COUPLING = RANDOM.normal(size=(5, 3))
INERTIAL = {"friction": 0.7, "speed": 1.6}
GENERALIZED = {**INERTIAL, "strength": 2.3}
INTEGRATORS = ("splitting", "euler", "leapfrog")


def settings_for(method, **more):
    base = GENERALIZED if "gle" in method else INERTIAL if "ksa" in method else {}
    landscape = {"lift": 0.8} if method[0] == "i" else {}
    threshold = {"threshold": 1.0} if "threshold" in METHODS[method].keywords else {}
    return {**base, **landscape, **threshold, **more}


CASES = [
    *((method, {}) for method in METHODS),
    *((method, {"integrator": "euler"}) for method in ("sa", "iasa", "ksa", "iksa")),
    *(("ksa", {"integrator": each, "damping": "constant"}) for each in INTEGRATORS[:2]),
    *(("gle", {"matrix": m, "integrator": i}) for m in ("A2", "A3") for i in INTEGRATORS),
    *(("igle", {"matrix": "A4", "integrator": each}) for each in ("splitting", "leapfrog")),
    ("gle", {"matrix": DENSE[:3, :3], "coupling": [1, -0.5, 2], "damping": "constant"}),
    ("gle", {"matrix": "A2", "damping": "constant", "integrator": "leapfrog"}),
    *(("gle", {"matrix": DENSE, "coupling": DENSE_COUPLING, "integrator": i}) for i in INTEGRATORS),
]


def bumpy(x):
    return jnp.sum(x**2 / 4 + jnp.cos(3 * x))


def follow(reference, steps, size):
    key = noise.replica_key(noise.key_words(5), jnp.int32(0), jnp.uint32(0))
    index = jnp.arange(size, dtype="u4")
    draws = jax.jit(jax.vmap(lambda n: noise.normal(key, n, index, float)))(jnp.arange(steps))
    for n, xi in enumerate(np.array(draws)):
        x = reference.x
        reference.step(n, np.sum(x**2 / 4 + np.cos(3 * x)), x / 2 - 3 * np.sin(3 * x), xi)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("method", "more"), CASES)
def test_path_matches_numpy(method, more, x64):
    settings, start = settings_for(method, **more), [2.0, -1.0, 0.3]
    annealer = METHODS[method](step_size=0.05, energy=0.9, start_temperature=2, **settings)
    run = aj.anneal(bumpy, start, annealer, steps=40, key=5, backend="fused")

    def temperature(n):
        return 1 / (1 / 2 + np.log(1 + n * 0.05) / 0.9)

    reference = Reference(method, start, step_size=0.05, temperature=temperature, **settings)
    follow(reference, 40, len(reference.z) if "gle" in method else 3)
    np.testing.assert_allclose(run.position[0], reference.x, atol=1e-9)
    for name, expected in {"velocity": reference.y, "memory": reference.z}.items():
        if name in run.state:
            np.testing.assert_allclose(run.state[name].ravel(), expected, atol=1e-9)


@pytest.mark.exhaustive
def test_users_modifier_and_schedule_match_numpy(backend, x64):
    def cooling(n):
        return 2 * 0.9**n

    annealer = aj.iaksa(step_size=0.05, temperature=cooling, modifier=lambda w: w**2 / (1 + w))
    run = aj.anneal(bumpy, [2.0, -1.0], annealer, steps=40, key=5, backend=backend)
    reference = Reference(
        "iaksa",
        [2.0, -1.0],
        step_size=0.05,
        temperature=cooling,
        f=lambda w: (w**2 / (1 + w), 1 - 1 / (1 + w) ** 2),
    )
    follow(reference, 40, 2)
    # The schedule's own arithmetic is in float32, because the step count is an int32.
    np.testing.assert_allclose(run.position[0], reference.x, atol=1e-5)


def moments(annealer, steps, stiffness=2.0):
    """The exact mean and variance of the position on a quadratic, where a step is linear."""
    state = annealer.init(jnp.ones(1), jnp.ones(()))
    start, unravel = jax.flatten_util.ravel_pytree((jnp.ones(1), state))
    quiet = jnp.zeros(annealer.dynamics.noise_shape((1,)))

    def step(flat, xi, n):
        x, state = unravel(flat)
        shift, state = annealer.step(annealer.coefficients(n, 1), state, 0.0, stiffness * x, xi)
        return jax.flatten_util.ravel_pytree((x + shift, state))[0]

    slopes = jax.jit(jax.jacfwd(step, (0, 1)))
    first, later = (jax.device_get(slopes(start, quiet, n)) for n in (0, 1))
    mean, covariance = np.array(start), np.zeros((len(start),) * 2)
    for carry, inject in [first] + [later] * (steps - 1):
        inject = inject.reshape(len(start), -1)
        mean, covariance = carry @ mean, carry @ covariance @ carry.T + inject @ inject.T
    return np.array([mean[0], covariance[0, 0]])


def exact_moments(method, time, temperature, k=2.0):
    mu, gamma = INERTIAL["friction"], INERTIAL["speed"]
    a, lam = dense_matrices(1, "A2")
    lam = lam * np.sqrt(GENERALIZED["strength"] * mu)
    drift = {
        "sa": [[-k]],
        "ksa": [[0, gamma], [-gamma * k, -mu / temperature]],
        "gle": np.block(
            [[0, gamma, 0, 0], [-gamma * k, 0, lam.T], [0 * lam, -lam, -mu * a / temperature]]
        ),
    }[method]
    flow = linalg.expm(np.array(drift) * time)
    stationary = temperature * np.diag([1 / k] + [1] * (len(flow) - 1))
    return np.array([flow[0, 0], (stationary - flow @ stationary @ flow.T)[0, 0]])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("method", "integrator", "order"),
    [
        *[("sa", "splitting", 1), ("ksa", "splitting", 2), ("gle", "splitting", 2)],
        *[("sa", "euler", 1), ("ksa", "euler", 1), ("gle", "euler", 1), ("gle", "leapfrog", 2)],
    ],
)
def test_weak_order(method, integrator, order, x64):
    settings = settings_for(
        method, integrator=integrator, **({"matrix": "A2"} if method == "gle" else {})
    )
    errors = [
        moments(METHODS[method](step_size=1 / steps, temperature=0.6, **settings), steps)
        - exact_moments(method, 1, 0.6)
        for steps in (100, 200)
    ]
    np.testing.assert_allclose(np.log2(errors[0] / errors[1]), order, atol=0.1)


@pytest.mark.parametrize("method", ["sa", "ksa", "gle"])
def test_variance_on_a_quadratic_is_exact_at_a_long_step(method, x64):
    annealer = METHODS[method](step_size=0.6, temperature=0.7)
    assert moments(annealer, 2000)[1] == pytest.approx(0.7 / 2, rel=1e-9)
