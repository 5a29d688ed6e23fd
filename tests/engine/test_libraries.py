"""What runs under `jit(vmap(fun))` runs here, on few lanes and on many."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from jax import lax
from jax.experimental import sparse

import annealjax as aj

TIMES, TRUTH = np.linspace(0, 1, 5, dtype=np.float32), np.float32([2, 1.3])
EDGES = np.random.default_rng(0).integers(2, size=(5, 2))


def decay(p):
    term, saved = diffrax.ODETerm(lambda t, y, rate: -rate * y), diffrax.SaveAt(ts=TIMES)
    solution = diffrax.diffeqsolve(term, diffrax.Heun(), 0.0, 1.0, 0.1, p[0], p[1], saveat=saved)
    return jnp.mean((solution.ys - 2 * np.exp(-1.3 * TIMES)) ** 2)


def cube_roots(p):
    solver = optimistix.Newton(1e-6, 1e-6)
    return optimistix.root_find(lambda y, p: y**3 - p, solver, jnp.ones(2), p).value.sum()


def square_roots(p):
    return lax.while_loop(lambda y: (y * y - p > 1e-5).any(), lambda y: (y + p / y) / 2, p + 1)[0]


@jax.custom_jvp
def on_the_host(p):
    return jax.pure_callback(np.sin, p, p, vmap_method="expand_dims")


on_the_host.defjvps(lambda tangent, _, p: tangent * jnp.cos(p))

OBJECTIVES = {
    "diffrax": decay,
    "optimistix": cube_roots,
    "while_loop": square_roots,
    "error_if": lambda p: jnp.sum(eqx.error_if(p, (p > 99).any(), "too large") ** 2),
    "callback": lambda p: on_the_host(p).sum(),
    "sparse": lambda p: p @ (sparse.BCOO((TIMES, EDGES), shape=(2, 2)) @ p),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OBJECTIVES)
def test_two_cold_steps_follow_the_gradient(name):
    fun, annealer = OBJECTIVES[name], aj.sa(step_size=0.05, temperature=0.0, integrator="euler")
    gradient = jax.jit((jax.jacfwd if name == "while_loop" else jax.grad)(fun))
    expected = TRUTH - 0.5
    for _ in range(2):
        expected = expected - 0.05 * gradient(expected)
    run = aj.anneal(fun, TRUTH - 0.5, annealer, steps=2, replicas=70)
    np.testing.assert_allclose(run.position, np.tile(expected, (70, 1)), rtol=1e-5)


@pytest.mark.slow
def test_an_ode_is_fitted():
    result = aj.minimize(decay, [(0.1, 3)] * 2, rng=0, patience=1)
    assert result.traced and result.x == pytest.approx(TRUTH, abs=0.01)


def test_a_failed_check_is_raised():
    with pytest.raises(Exception, match="too large"):
        aj.anneal(OBJECTIVES["error_if"], [100, 0], aj.sa(step_size=0.1, energy=1), steps=1)


def test_indices_keys_and_complex_data_fuse_and_are_never_stale():
    def fun(x, edges, key, data):
        shifted = x - jax.random.normal(key, x.shape)
        return jnp.sum(shifted[edges[:, 0]] * x[edges[:, 1]]) + abs(data @ x[:2])

    for seed in range(2):
        edges = np.random.default_rng(seed).integers(-12, 12, size=(30, 2))
        args = edges, jax.random.key(seed), np.complex64([1j, seed])
        job = fun, np.linspace(1, 2, 12), aj.sa(step_size=0.1, temperature=0.0, integrator="euler")
        run = aj.anneal(*job, steps=1, args=args, backend="fused")
        expected = job[1] - 0.1 * jax.grad(fun)(jnp.asarray(job[1]), *args)
        np.testing.assert_allclose(run.position[0], expected, atol=1e-6)
