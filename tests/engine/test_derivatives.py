"""`anneal` is differentiable along each trajectory, in both modes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import annealjax as aj

SETTINGS = {"step_size": 0.05, "energy": 0.8, "start_temperature": 2.0, "friction": 0.7}
SETTINGS |= {"speed": 1.2, "strength": 1.5, "threshold": 0.3, "lift": 0.6}


def bowl(x, centre):
    return jnp.sum((x - centre) ** 2) + jnp.sum(jnp.cos(x))


@pytest.mark.parametrize(("replicas", "integrator"), [(2, "leapfrog"), (32, "splitting")])
@pytest.mark.slow
def test_both_modes_match_differences_in_every_input(replicas, integrator, x64):
    settings = SETTINGS | {"matrix": np.eye(2), "coupling": np.array([1, 0.2])}
    flat, unravel = ravel_pytree((np.array([1.0, -1.0]), 0.3, settings))

    @jax.jit
    def outcome(flat):
        start, centre, settings = unravel(flat)
        annealer = aj.igle(**settings, integrator=integrator)
        options = {
            "args": centre,
            "bounds": (-1.02, 2),
            "record": {"tail_mean": 4, "trace": "value"},
        }
        run = aj.anneal(bowl, start, annealer, steps=12, replicas=replicas, **options)
        return run.best_value.mean() + run.tail_mean.mean() + run.trace.mean()

    nudges = 1e-6 * np.eye(len(flat))
    expected = [(outcome(flat + nudge) - outcome(flat - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(jax.grad(outcome)(flat), expected, atol=1e-7)
    direction = np.linspace(1, 2, len(flat))
    assert jax.jvp(outcome, (flat,), (direction,))[1] == pytest.approx(np.dot(expected, direction))


@pytest.mark.slow
@pytest.mark.parametrize("method", [aj.iasa, aj.iaksa, lambda **k: aj.gle(matrix="A2", **k)])
def test_slopes_are_finite_at_a_small_temperature(method):
    def outcome(temperature, step_size):
        annealer = method(step_size=step_size, temperature=temperature)
        return aj.anneal(bowl, [1, 2], annealer, steps=9, replicas=2, args=0.0).value.sum()

    assert np.isfinite(jax.grad(outcome, (0, 1))(1e-9, 0.05)).all()


def test_the_start_has_a_slope_at_zero_temperature():
    annealer = aj.sa(step_size=0.1, temperature=0)
    slope = jax.grad(lambda x: aj.anneal(jnp.square, x, annealer, steps=5).position[0])(1.0)
    assert slope == pytest.approx(0.8**5)


@pytest.mark.slow
def test_a_diverged_neighbour_changes_no_slope():
    def outcome(parameters, init):
        annealer = aj.ksa(step_size=parameters[0], temperature=parameters[1])
        run = aj.anneal(
            lambda x, k: jnp.sqrt(k * x), 1.0, annealer, steps=20, init=init, args=parameters[2]
        )
        return run.value[0], run.diverged_step

    parameters = jnp.array([0.1, 0.1, 1.0])
    for differentiate in (jax.grad, jax.jacfwd):
        alone, _ = differentiate(outcome, has_aux=True)(parameters, np.float32([9]))
        beside, when = differentiate(outcome, has_aux=True)(parameters, np.float32([9, 0.05, -1]))
        assert when[0] == -1 and when[1] > 0 and when[2] == 0
        np.testing.assert_allclose(beside, alone, rtol=1e-4)


@pytest.mark.slow
def test_reverse_mode_of_a_long_run_fits_in_a_gigabyte():
    def outcome(energy):
        annealer = aj.gle(step_size=0.02, energy=energy, matrix="A2")
        run = aj.anneal(aj.objectives.alpine, np.full(12, 6.0), annealer, steps=10**5, replicas=256)
        return run.value.mean()

    compiled = jax.jit(jax.grad(outcome)).lower(1.0).compile()
    assert 1e6 < compiled.memory_analysis().temp_size_in_bytes < 0.6e9
