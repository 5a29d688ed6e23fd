"""Schedules that round past their ends, and steps that parameters have no room for."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization

import annealjax as aj


def train(tx, params, steps, gradient=lambda p: p, tells=True, state=None):
    def step(carried, _):
        params, state = carried
        updates, state = tx.update(gradient(params), state, params if tells else None, value=1.0)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, state or tx.init(params)), length=steps)[0][0]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["learning_rate", "temperature", "momentum", "strength", "lift"])
def test_a_schedule_may_round_below_zero(name):
    falling = optax.linear_schedule(1e-2, -1e-10, 15)
    tx = aj.optax.iagle(**{"learning_rate": 0.01, "temperature": 1e-3, name: falling}, key=0)
    assert np.isfinite(train(tx, jnp.ones(2), 20)).all()


def test_a_momentum_of_one_is_verlet():
    ends = train(aj.optax.ksa(0.01, 1.0, momentum=1.0, key=0), jnp.ones(1), 100)
    np.testing.assert_allclose(ends, train(optax.sgd(0.01, 1.0), jnp.ones(1), 100), atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", [aj.optax.sa, aj.optax.ksa, aj.optax.gle])
@pytest.mark.parametrize(
    ("dtype", "centre", "tells"),
    [("bfloat16", 1.5, True), ("bfloat16", 1.5, False), ("float16", 12.0, True), ("f4", 1e5, True)],
)
def test_coarse_parameters_feel_their_temperature(method, dtype, centre, tells):
    tx, start = method(1e-3, 1e-3, key=0), jnp.full(1000, centre, dtype)
    ends = np.float64(train(tx, start, 4000, lambda p: p - centre, tells))
    np.testing.assert_allclose(ends.var(), 1e-3, rtol=4 * (2 / 1000) ** 0.5)


def test_a_narrow_velocity_keeps_its_small_changes():
    tx = aj.optax.ksa(1e-6, 0.0, momentum=0.999, key=0)
    narrow, wide = (train(tx, jnp.zeros(1, x), 3000, jnp.ones_like) for x in (jnp.bfloat16, "f4"))
    np.testing.assert_allclose(np.float32(narrow), wide, rtol=0.01)


def test_the_parts_of_a_partition_have_their_own_noise():
    tx = aj.optax.from_annealer(aj.sa(step_size=0.1, temperature=1.0), key=0)
    parts = optax.partition({"x": tx, "y": tx}, {"a": "x", "b": "y"})
    ends = train(parts, {"a": jnp.zeros(400), "b": jnp.zeros(400)}, 5)
    assert abs(np.corrcoef(ends["a"], ends["b"])[0, 1]) < 4 / 400**0.5


def test_a_state_that_was_saved_with_no_rounding_goes_on():
    tx, params = aj.optax.ksa(0.1, 0.01, key=0), jnp.ones(3)
    _, state = tx.update(params, tx.init(params))
    saved = serialization.to_state_dict(state) | {"rounding": None}
    old = serialization.from_state_dict(tx.init(params)._replace(rounding=None), saved)
    np.testing.assert_allclose(tx.update(params, old)[0], tx.update(params, state)[0], atol=1e-7)
