"""At constant temperature each method keeps its stated law."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracles import bin_probabilities

import annealjax as aj
from annealjax.methods import METHODS

REPLICAS = 40_000


def double_well(x):
    return (x**2 - 1) ** 2 + x / 4


@pytest.mark.slow
@pytest.mark.parametrize("walls", [None, (-0.8, 1.2)])
@pytest.mark.parametrize("method", ["sa", "isa", "ksa", "iksa", "gle", "igle"])
def test_density_on_a_double_well(method, walls):
    threshold = {"threshold": 0.1} if method[0] == "i" else {}
    annealer = METHODS[method](step_size=0.005, temperature=0.6, **threshold)
    run = aj.anneal(double_well, 0.0, annealer, steps=10_000, replicas=REPLICAS, bounds=walls)
    edges = np.linspace(*walls, 11) if walls else np.array([-4, *np.linspace(-1.5, 1.5, 11), 4])
    expected = bin_probabilities(double_well, edges, 0.6, **threshold)
    observed = np.histogram(run.position, edges)[0] / REPLICAS
    error = np.sqrt(expected * (1 - expected) / REPLICAS)
    assert not run.diverged.any()
    # Four standard errors, and 2% for the step size.
    np.testing.assert_array_less(abs(observed - expected), 4 * error + 0.02 * expected)
    other = bin_probabilities(double_well, edges, 0.6, None if threshold else 0.1)
    assert (abs(observed - other) > 4 * error + 0.02 * expected).any()


@pytest.mark.slow
@pytest.mark.parametrize("matrix", ["A1", "A2", "A3", "A4"])
def test_velocity_and_memory_have_variance_t(matrix):
    annealer = aj.gle(step_size=0.1, temperature=0.4, matrix=matrix)
    run = aj.anneal(
        lambda x: jnp.sum(x**2) / 2, np.zeros(3), annealer, steps=2000, replicas=REPLICAS
    )
    both = np.hstack([run.state["velocity"], run.state["memory"].reshape(REPLICAS, -1)])
    covariance = both.T @ both / REPLICAS
    error = 0.4 * np.sqrt(2 / REPLICAS)
    np.testing.assert_allclose(covariance, 0.4 * np.eye(len(covariance)), atol=4 * error)
