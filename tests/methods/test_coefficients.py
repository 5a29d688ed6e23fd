import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import BLOCKS
from scipy import integrate, linalg

import annealjax as aj
from annealjax.methods import METHODS


def coefficients(annealer, step=1):
    return jax.jit(lambda a: a.coefficients(jnp.int32(step), 1))(annealer.prepared(np.float32))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("relaxation", [1e-9, 1e-7, 1e-6, 1e-3, 1, 30, 1e6, 1e30])
def test_decay_and_noise_hold_in_float32(name, relaxation):
    bath = coefficients(aj.gle(step_size=relaxation, temperature=1, matrix=name)).dynamics.bath
    a, time = np.array(BLOCKS[name]), min(relaxation, 1e3)

    def integral(integrand):
        return integrate.quad_vec(lambda s: integrand(linalg.expm(-a * s)), 0, time, epsabs=0)[0]

    loss, covariance = integral(lambda f: a @ f), integral(lambda f: f @ (a + a.T) @ f.T)
    np.testing.assert_allclose(bath.loss, loss, atol=1e-5 * loss.max())
    np.testing.assert_allclose(bath.spread @ bath.spread.T, covariance, atol=1e-5 * loss.max())


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", METHODS)
def test_zero_temperature_is_the_limit(method):
    settings = {"threshold": 0.5} if "threshold" in METHODS[method].keywords else {}
    settings |= {"matrix": "A2"} if "gle" in method else {}
    ends = [
        aj.anneal(
            aj.objectives.double_well,
            [0.8, -1.1],
            METHODS[method](step_size=0.02, energy=energy, start_temperature=1e-14, **settings),
            steps=50,
        )
        for energy in (0, 1e-14)
    ]
    assert not ends[0].diverged.any()
    np.testing.assert_allclose(ends[0].position, ends[1].position, atol=1e-5)


def test_temperature_is_right_at_step_one_hundred_million():
    annealer = aj.sa(step_size=0.01, energy=2, start_temperature=5)
    expected = 1 / (1 / 5 + np.log(1 + 1e6) / 2)
    assert coefficients(annealer, 10**8).temperature == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("temperature", "value", "factor"),
    [(0.5, 1.0, 1), (0.5, 0.0, 1), (0, 0.0, 1), (0, 2.0, 0), (0.5, 2.0, 0.75 / (np.pi / 4 + 0.5))],
)
def test_landscape_factor(temperature, value, factor):
    annealer = aj.iksa(step_size=0.1, temperature=temperature, threshold=1)
    force, _ = annealer.force(jnp.float32(temperature), {}, jnp.float32(value), jnp.ones(1))
    assert force.factor == pytest.approx(factor)


@pytest.mark.slow
def test_bath_is_differentiable_at_the_identity():
    def spread(matrix):
        annealer = aj.gle(step_size=0.1, temperature=0.5, matrix=matrix)
        return annealer.coefficients(jnp.int32(1), 1).dynamics.bath.spread[0, 0]

    expected = 0.5 * 0.2 * np.exp(-0.4) / np.sqrt(0.5 * (1 - np.exp(-0.4)))
    np.testing.assert_allclose(jax.grad(spread)(jnp.eye(2)), [[expected, 0], [0, 0]], atol=1e-5)
