"""`minimize` claims only the successes that it has had, and keeps scipy's contract."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import annealjax as aj


def bowl(x, centre=0.0):
    return jnp.sum((x - centre) ** 2)


def well(x, unit):
    return -jnp.exp(-bowl(x / unit, np.array([1.5, -2.0])))


@settings(max_examples=15)
@given(st.integers(-30, 30), st.sampled_from([1, 3, 6, 8, 20, 40]), st.booleans())
def test_a_well_of_any_size_in_a_box_of_any_size(power, wider, has_start):
    unit = 10.0**power
    box, start = (
        [(-unit * 10.0**wider, unit * 10.0**wider)] * 2,
        [unit, -unit] if has_start else None,
    )
    result = aj.minimize(well, box, x0=start, args=unit, rng=0, patience=3)
    if result.success or has_start or wider < 20:
        np.testing.assert_allclose(result.x / unit, [1.5, -2], atol=1e-6)


def test_a_slope_in_a_huge_box_ends_at_its_wall():
    result = aj.minimize(lambda x: -x[0], [(0, 1e35)], rng=0)
    assert result.success and result.x == 1e35


def test_a_box_that_shows_one_value_is_no_success():
    result = aj.minimize(lambda x: -jnp.exp(-bowl(x, 4e5)), [(-1e6, 1e6)] * 4, rng=0)
    assert (result.status, result.success) == (8, False)
    assert aj.minimize(bowl, [(1, 1), (2, 2)], rng=0).success


def test_a_gradient_that_is_nan_along_a_coordinate_is_named():
    with pytest.raises(ValueError, match="gradient is NaN along coordinate 1"):
        aj.minimize(lambda x: bowl(x) + jnp.sqrt(x[1] - x[1]), [(-1, 1)] * 2)


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: x[0] * jnp.sin(x[0]) + x[1] ** 2,
        lambda x: jnp.sum(jnp.sqrt(abs(x)) * jnp.cos(x)),
        lambda x: jnp.log1p(x[0] ** 2) * jnp.sin(x[0]) + (x[1] - 3) ** 2,
    ],
)
def test_ever_deeper_minima_end_the_search(fun):
    assert aj.minimize(fun, x0=[1.0, 1.0], rng=0, maxiter=3000).status == 7


def test_a_minimum_far_from_the_start_is_not_taken_for_those():
    result = aj.minimize(lambda x: bowl(x / 1e7, 3.0), x0=[1.0], rng=0)
    assert result.success and result.x == pytest.approx(3e7)


def test_in_float32_the_result_is_inside_the_bounds():
    def narrow(x):
        return jax.lax.scan(lambda y, _: (y + x[0] - x[1] + x[2], None), jnp.float32(0), length=1)[
            0
        ]

    lower, upper = np.array([0.7, 0.0, 0.1]), np.array([1.0, 0.1, 0.1])
    result = aj.minimize(narrow, aj.Bounds(lower, upper), x0=upper, rng=0, patience=1)
    assert "float32" in result.message and ((lower <= result.xl) & (result.xl <= upper)).all()
    np.testing.assert_allclose(result.x, [0.7, 0.1, 0.1], rtol=1e-6)


@pytest.mark.parametrize(
    "bounds", [([-5, -5], [5, 5]), ([0, 10], [1, 20]), [np.zeros(2), np.ones(2)]]
)
def test_lower_and_upper_vectors_are_not_read_as_pairs(bounds):
    with pytest.raises(ValueError, match="can be read in two ways"):
        aj.minimize(bowl, bounds)
    with pytest.raises(ValueError, match="can be read in two ways"):
        aj.anneal(bowl, bounds[0], aj.sa(step_size=1, energy=1), steps=1, bounds=bounds)


@pytest.mark.parametrize("offset", [0.0, 7.0])
@pytest.mark.parametrize("seed", range(3))
def test_of_equal_minima_the_nearest_to_the_start_wins(seed, offset):
    result = aj.minimize(lambda x: jnp.sum(jnp.sin(x) ** 2) + offset, x0=[10.0, -4.0], rng=seed)
    np.testing.assert_allclose(result.x, [3 * np.pi, -np.pi], atol=1e-6)
    np.testing.assert_array_equal(result.xl[0], result.x)


def test_a_minimum_that_is_barely_lower_is_no_tie():
    result = aj.minimize(lambda x: jnp.sin(x[0]) ** 2 + 1e-10 * x[0], [(-4, 4)], x0=[3.0], rng=0)
    assert result.x == pytest.approx(-np.pi)


def test_as_scipys_method_callbacks_options_and_starts_follow_scipy():
    seen = []
    for callback in (
        lambda xk: seen.append(xk[0]) or True,
        lambda *, intermediate_result: seen.append(intermediate_result.x[0]) or True,
    ):
        with pytest.warns(optimize.OptimizeWarning, match="no option 'gtol'"):
            options = {
                "options": {"rng": 0, "gtol": 1e-6},
                "bounds": [(1, 2)],
                "callback": callback,
            }
            result = optimize.minimize(bowl, [3.0, 3.0], method=aj.minimize, **options)
        assert result.success and result.x.tolist() == [1, 1] and seen == [1] * result.nit
        seen.clear()
