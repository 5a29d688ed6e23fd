import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import annealjax as aj
from annealjax.problem.bounds import Walls

EIGHTHS = st.integers(-400, 400).map(lambda n: n / 8)


@given(EIGHTHS, st.integers(1, 40), EIGHTHS)
def test_reflection_equals_bouncing_one_wall_at_a_time(low, width, x):
    high, x = low + width / 8, x + 1 / 16
    walls = Walls(np.float32([low]), np.float32([high]))
    position, signs = walls.reflect(jnp.float32([x]))
    sign = 1
    while not low <= x <= high:
        x, sign = 2 * (low if x < low else high) - x, -sign
    assert (position[0], signs[0]) == (x, sign)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", [aj.sa, aj.ksa, aj.gle])
def test_steps_wider_than_the_box_stay_inside_and_fill_it(method, backend):
    def flat_inside(x):
        return jnp.where(jnp.all((x >= 0.1) & (x <= 0.3)), 0 * x.sum(), jnp.nan)

    annealer = method(step_size=2, temperature=1)
    options = {"replicas": 2000, "bounds": (0.1, 0.3), "backend": backend}
    run = aj.anneal(flat_inside, [0.2, 0.1], annealer, steps=50, **options)
    assert not run.diverged.any()
    assert stats.kstest(run.position.ravel(), stats.uniform(0.1, 0.2).cdf).pvalue > 1e-3


@pytest.mark.exhaustive
def test_pinned_and_open_coordinates(backend):
    def objective(x):
        return jnp.sqrt(x[0]) + x[1] - x[2] + x[3] ** 2 / 2

    bounds = [(0, 0), (1, None), (-np.inf, -1), (None, None)]
    annealer = aj.ksa(step_size=0.02, temperature=0.5, friction=0.5)
    options = {"replicas": 4000, "bounds": bounds, "backend": backend}
    x = aj.anneal(objective, [0, 2, -2, 0], annealer, steps=2000, **options).position
    assert (x[:, 0] == 0).all()
    np.testing.assert_allclose(x[:, 1:].mean(axis=0), [1.5, -1.5, 0], atol=4 * 0.71 / 4000**0.5)


def test_every_way_to_write_bounds_gives_one_result():
    forms = [
        {"b": (0, None), "a": (-1, 1)},
        aj.Bounds({"a": -1, "b": 0}, {"a": [1, 1], "b": None}),
    ]
    start, annealer = {"a": [0, 0], "b": 1}, aj.sa(step_size=0.3, temperature=1)
    first, *others = (
        aj.anneal(lambda p: p["a"].sum() * p["b"], start, annealer, steps=30, bounds=each).position
        for each in forms
    )
    jax.tree.map(np.testing.assert_array_equal, first, *others)
    pairs = [(-1, 1), (-1, 1), (0, np.inf)]
    for each in (pairs, np.array(pairs), optimize.Bounds(*np.transpose(pairs))):
        run = aj.anneal(lambda x: x[:2].sum() * x[2], [0, 0, 1], annealer, steps=30, bounds=each)
        np.testing.assert_allclose(run.position[:, :2], first["a"], atol=1e-5)
        with pytest.raises(ValueError, match="no obvious order"):
            aj.anneal(lambda p: p["b"], start, annealer, steps=1, bounds=each)


def test_no_step_ends_on_a_singular_wall():
    annealer = aj.sa(step_size=0.001, energy=0.01)
    run = aj.anneal(
        lambda x: jnp.sqrt(1 - x), 0.5, annealer, steps=50_000, replicas=64, bounds=(0, 1)
    )
    assert not run.diverged.any()
