"""A search stops as soon as it is sure, and no sooner."""

import types

import jax.numpy as jnp
import numpy as np
import pytest

import annealjax as aj
from annealjax.optimize import curvature, lanes, minimize, state
from benchmarks import fits, models, problems


@pytest.mark.parametrize("name", ["damped sine", "saturation"])
def test_a_fit_is_settled_by_descents_alone(name, kernels_compiled):
    fit = models.TUNING[name]
    data = fit.data(np.random.default_rng(0))[0]
    result = aj.minimize(fit.misfit, fit.bounds, args=(data,), rng=0)
    assert result.success and result.nit < 8 and len(kernels_compiled) <= 1
    assert result.fun == pytest.approx(fits.near_truth(fit, data, fit.truth), rel=1e-7)


def test_a_wide_basin_does_not_hide_a_narrow_one():
    def decoy(x):
        return jnp.sum(x**2) - 40 * jnp.exp(-jnp.sum((x - 3) ** 2) / 0.02)

    assert all(aj.minimize(decoy, [(-5, 5)] * 2, rng=seed).fun < -20 for seed in range(10))


def test_cusps_that_differ_only_beyond_rounding_do_not_confirm_each_other():
    def crossed(x):
        height = jnp.exp(abs(100 - jnp.linalg.norm(x) / np.pi))
        return -1 / (abs(jnp.sin(x[0]) * jnp.sin(x[1]) * height) + 1) ** 0.1

    assert aj.minimize(crossed, [(-10, 10)] * 2, rng=0).fun == -1


def test_a_sum_of_rippled_terms_in_many_dimensions():
    centre, scale = np.linspace(-4, 4, 40), np.geomspace(1, 3, 40)

    def lopsided(x):
        z = scale * (x - centre) * jnp.where(x > centre, 5, 1)
        return jnp.sum(z**2 + 10 - 10 * jnp.cos(2 * np.pi * z))

    assert aj.minimize(lopsided, [(-5, 5)] * 40, rng=0, target=1e-6, maxfev=400_000).success


@pytest.mark.slow
def test_a_long_staircase_is_followed_to_its_foot():
    weights = np.geomspace(1, 100, 40)
    turned = problems.benchmark((-5, 5), at=0.0)(lambda x: weights @ jnp.round(2 * x) ** 2)
    result = aj.minimize(aj.objectives.shift_and_rotate(turned, 40, seed=0), [(-5, 5)] * 40, rng=0)
    assert result.success and result.fun == 0


def test_the_matrix_follows_the_textbook_update_of_the_hessian():
    random = np.random.default_rng(0)
    root, move = random.normal(size=(4, 4)), random.normal(size=4)
    hessian = root @ root.T + np.eye(4)
    change = 3 * hessian @ move + random.normal(size=4)
    pair = curvature.Pair(move, change, 1 / (move @ change))
    learnt = curvature.Bfgs(np.linalg.inv(hessian)).learnt(np.False_, pair, 1.0, 1.0)
    bent = hessian @ move
    expected = (
        hessian + np.outer(change, change) * pair.weight - np.outer(bent, bent) / (move @ bent)
    )
    np.testing.assert_allclose(np.linalg.inv(learnt.matrix), expected)


@pytest.mark.parametrize("seconds", [30, 100, 1000])
def test_max_time_holds_within_a_tenth_by_a_clock_that_counts_steps(seconds, monkeypatch):
    clock, launch = types.SimpleNamespace(now=0.0), lanes.Job.executor

    def executor(job, count):
        own = launch(job, count)
        advance = own.advance

        def timed(steps, count):
            clock.now += 0.1 * len(steps)
            return advance(steps, count)

        own.advance = timed
        return own

    monkeypatch.setattr(lanes.Job, "executor", executor)
    for module in lanes, minimize, state:
        monkeypatch.setattr(module, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    turned = aj.objectives.shift_and_rotate(aj.objectives.rastrigin, 4, seed=1)
    result = aj.minimize(turned, turned.bounds(4), rng=0, target=-1, max_time=seconds)
    assert result.status == 2 and clock.now == pytest.approx(seconds, rel=0.1)
