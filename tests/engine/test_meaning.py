"""Users' functions and modules mean what they mean in a direct call."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import annealjax as aj
from annealjax.methods import Constant, Cooling, FixedThreshold

STILL = aj.sa(step_size=1e-12, temperature=0.0)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fun", "argument"),
    [
        (lambda x, k: x[0] + 2**-k, 3),
        (lambda x, n: x[0] * (1e10 / n**2), np.int64(100_000)),
        (lambda x, on: x[0] + (1.0 if on is True else 2.0), True),
        (lambda x, sizes: sum(x[0] * i for i in range(sizes["n"])), {"n": 4}),
    ],
)
def test_integers_and_flags_in_args(fun, argument):
    expected = fun([1.0], argument)
    assert aj.anneal(fun, [1.0], STILL, steps=1, args=(argument,)).value == pytest.approx(expected)
    assert aj.minimize(fun, [(1, 2)], args=(argument,), patience=1).fun == pytest.approx(expected)


def test_an_axis_of_integers_has_a_batch_for_each_unless_they_are_arrays():
    data = aj.sweep(lambda x, k: x * 10**-k, 1.0, STILL, {"k": [1, 2]}, steps=1, args=(1,))
    np.testing.assert_allclose(data["value"].squeeze(), [0.1, 0.01], rtol=1e-6)
    for given, values in [(0, jnp.arange(3)), (jnp.int32(0), [0, 1, 2])]:
        data = aj.sweep(
            lambda x, k: x[k], [4.0, 5.0, 6.0], STILL, {"k": values}, steps=1, args=given
        )
        assert data["backend"].size == 1 and data["value"].values.ravel().tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("fun", "args"),
    [
        (lambda p: p["a"][3], ()),
        (lambda p: p["a"][-4], ()),
        (lambda p: p["m"][0, 2], ()),
        (lambda p: lax.fori_loop(0, 5, lambda _, total: total + p["a"][3], 0.0), ()),
        (lambda p, data: p["a"][0] * data[7], np.ones(7)),
        (lambda p, edges: p["a"][edges].sum(), np.array([1, 2, 3])),
    ],
)
def test_a_fixed_index_outside_any_array_is_refused(fun, args):
    start = {"a": np.ones(3), "m": np.ones((4, 2))}
    with pytest.raises(ValueError, match="reads index"):
        aj.anneal(fun, start, STILL, steps=1, args=args)


def test_a_trace_is_checked_too_and_masked_padding_is_allowed():
    with pytest.raises(ValueError, match="trace reads index 2"):
        aj.anneal(jnp.sum, np.ones(2), STILL, steps=1, record={"trace": lambda s: s.position[2]})
    padded = np.array([0, 2, 3, 3])
    run = aj.anneal(lambda x: jnp.sum(x[padded] * (padded < 3)), [1.0, 2.0, 4.0], STILL, steps=1)
    assert run.value == 5


@pytest.mark.exhaustive
def test_a_users_modules_see_changed_data_and_a_resumed_run_does_not(backend):
    now = {"pace": 1.0, "heat": np.float32([1]), "level": 0.0}

    class Drift(aj.Dynamics):
        def step(self, temperature, state, force, noise):
            return jnp.full_like(noise, now["pace"] + temperature + force.heat), state

    class Thermostat(Cooling):
        def __call__(self, step, step_size):
            return jnp.sum(now["heat"]) * step_size

    class Level(FixedThreshold):
        def height(self, state, value):
            return value - self.threshold + now["level"], state

    annealer = aj.Annealer(Drift(step_size=1.0), Thermostat(), Level(threshold=0.0))

    def run():
        return aj.anneal(lambda x: 0 * x, 0.0, annealer, steps=1, backend=backend)

    first, tx = run(), aj.optax.from_annealer(annealer, key=0)
    for name, value, expected in [
        ("pace", 2.0, 3),
        ("heat", np.float32([4]), 6),
        ("level", 1e9, 6 + np.pi / 2),
    ]:
        now[name] = value
        assert run().position == pytest.approx(expected)
        assert tx.update(jnp.zeros(1), tx.init(jnp.zeros(1)), value=0.0)[0] == pytest.approx(
            expected
        )
    assert aj.resume(first, steps=1).position == 4


def test_with_bounds_a_dynamics_says_what_turns_round():
    class Counting(aj.Dynamics):
        def init(self, position):
            return {"velocity": jnp.ones_like(position), "travelled": jnp.zeros_like(position)}

        def step(self, temperature, state, force, noise):
            return state["velocity"], state | {"travelled": state["travelled"] + 1}

    class Told(Counting):
        def reflect(self, state, signs):
            return state | {"velocity": state["velocity"] * signs}

    def run(dynamics, bounds):
        annealer = aj.Annealer(dynamics(step_size=1.0), Constant(temperature=1.0))
        return aj.anneal(lambda x: 0 * x, 0.0, annealer, steps=4, bounds=bounds)

    with pytest.raises(ValueError, match="what a bounce does to 'travelled'"):
        run(Counting, (-1, 2.5))
    assert run(Counting, None).state["travelled"] == run(Told, (-1, 2.5)).state["travelled"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("method", [aj.iaksa, aj.iagle])
def test_a_replica_that_has_not_moved_is_at_its_running_minimum(method, backend):
    starts = np.random.default_rng(0).normal(size=(64, 12)).astype("f4")
    annealer = method(step_size=0.01, energy=1.0, integrator="euler")
    plain = (aj.ksa if method is aj.iaksa else aj.gle)(
        step_size=0.01, energy=1.0, integrator="euler"
    )
    modified, expected = (
        aj.anneal(aj.objectives.rastrigin, starts[0], each, steps=2, init=starts, backend=backend)
        for each in (annealer, plain)
    )
    np.testing.assert_allclose(modified.state["velocity"], expected.state["velocity"], atol=1e-4)


def test_second_derivatives_of_paired_differences_are_refused():
    def job(function, temperature, *names):
        annealer = aj.sa(step_size=0.2, temperature=temperature)
        return function(
            jnp.square, 0.0, annealer, *names, steps=9, replicas=8, measure={"within": 1}
        )

    with pytest.raises(TypeError, match="second derivatives"):
        jax.hessian(lambda t: job(aj.expectation, t))(1.0)
    with pytest.raises(TypeError, match="second derivatives"):
        jax.grad(lambda t: job(aj.sensitivity, t, "temperature")["temperature"].mean)(1.0)
