"""Constraints and whole numbers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

import annealjax as aj
from benchmarks.designs import DESIGNS

BOX = [(-5, 5)] * 2
QUICK = ("pressure vessel", "g05", "g08")


def bowl(x, centre=2.0):
    return jnp.sum((x - centre) ** 2)


def untraceable(function):
    compiled = jax.jit(function)
    return lambda x: np.asarray(compiled(x))


@pytest.mark.parametrize("wrap", [lambda f: f, untraceable], ids=["traced", "NumPy"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK))
        for name in sorted(DESIGNS.keys() - {"g02"})
    ],
)
def test_published_optima(name, wrap):
    design, limits = DESIGNS[name], DESIGNS[name].constraint
    constraint = NonlinearConstraint(wrap(design.limits), limits.lb, limits.ub)
    result = aj.minimize(
        wrap(design.cost),
        design.bounds,
        constraints=constraint,
        integrality=design.integrality,
        rng=0,
    )
    assert result.success and result.traced == (wrap is not untraceable)
    assert result.fun == pytest.approx(design.optimum, rel=1e-7)
    with jax.enable_x64(True):
        values = np.asarray(design.limits(result.x))
        assert result.fun == pytest.approx(float(design.cost(result.x)), rel=1e-12)
    assert (values <= 1e-9).all() and (values >= np.array(limits.lb) - 1e-9).all()


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_linear_programs_in_any_units(seed):
    random = np.random.default_rng(seed)
    matrix, costs, limits = random.normal(size=(4, 3)), random.normal(size=3), random.random(4)
    expected = optimize.linprog(costs, matrix, limits, bounds=(-3, 3))
    rows, price = 10 ** random.uniform(-8, 8, 4), 10 ** random.uniform(-8, 8)
    constraint = LinearConstraint(matrix * rows[:, None], ub=limits * rows)
    result = aj.minimize(
        lambda x: price * costs @ x, [(-3, 3)] * 3, constraints=constraint, rng=seed, patience=2
    )
    assert result.success and (result.constr[0] <= 1e-12 * rows).all()
    np.testing.assert_allclose(result.x, expected.x, atol=1e-6)


@pytest.mark.parametrize(
    "constraints",
    [
        LinearConstraint(sparse.csr_array([[1.0, 1.0]]), 2, 2),
        [NonlinearConstraint(lambda x: [x[0], x[1]], -np.inf, 1), optimize.Bounds(-9, 9)],
        [aj.Bounds(upper=1), LinearConstraint(np.zeros((0, 2)))],
        {"type": "ineq", "fun": lambda x, top: top - x[0] - x[1], "args": (2,)},
        NonlinearConstraint(lambda x: np.array([x[0] ** 2 + x[1] ** 2]), 0, 2),
    ],
    ids=["sparse equality", "list", "bounds", "dict", "NumPy"],
)
def test_every_form_that_scipy_takes(constraints):
    result = aj.minimize(bowl, BOX, constraints=constraints, rng=0, patience=2)
    np.testing.assert_allclose([*result.x, result.fun], [1, 1, 2], atol=1e-5)
    assert result.success and result.constr_violation == result.maxcv < 1e-14


@pytest.mark.parametrize("where", [{"bounds": [(-1e9, 1e9)] * 2}, {"x0": [30.0, 40.0]}])
def test_a_small_disc_in_a_vast_space(where):
    disc = NonlinearConstraint(lambda x: x @ x, 0, 2)
    result = aj.minimize(jnp.sum, **where, constraints=disc, rng=0)
    assert result.success and result.x @ result.x <= 2
    np.testing.assert_allclose(result.x, -1, atol=1e-5)


def test_a_feasible_set_far_from_the_start():
    far = LinearConstraint([[1, 1]], 1e6)
    result = aj.minimize(bowl, [(0, None)] * 2, constraints=far, rng=0, patience=2)
    assert result.success and result.x == pytest.approx([5e5, 5e5], rel=1e-5)


@pytest.mark.parametrize("kind", ["ineq", "eq"])
def test_a_whole_number_may_lie_on_a_constraint_but_for_rounding(kind):
    limit = {"type": kind, "fun": lambda x: 300.9 - 100.3 * x[0]}
    result = aj.minimize(lambda x: -x[0], [(0, 10)], constraints=limit, integrality=True, rng=0)
    assert result.success and result.x == 3


def test_a_search_in_float32_ends():
    def narrow(x):
        return jax.lax.scan(lambda y, _: (y + bowl(x), None), jnp.float32(0), length=1)[0]

    circle = NonlinearConstraint(lambda x: x @ x, 2, 2)
    result = aj.minimize(narrow, BOX, constraints=circle, rng=0, maxiter=60)
    assert result.success and "float32" in result.message
    np.testing.assert_allclose(result.x, 1, atol=0.02)


def test_what_cannot_be_met_is_a_failure_with_its_violation():
    limits = [LinearConstraint([[1, 0]], -9, 9), LinearConstraint([[1, 1]], lb=13)]
    result = aj.minimize(bowl, BOX, constraints=limits, rng=0, patience=1, target=1e9)
    assert (result.status, result.success) == (10, False)
    np.testing.assert_allclose([*result.x, result.fun], [5, 5, 18])
    np.testing.assert_allclose(result.constr, [[0], [3]])


def test_a_pole_outside_the_feasible_set_does_not_win():
    floor = NonlinearConstraint(lambda x: jnp.prod(x**6), 1, np.inf)
    result = aj.minimize(lambda x: -1 / (x @ x), [(0, 50)] * 2, constraints=floor, rng=0)
    assert result.success and result.fun == pytest.approx(-0.5)


@pytest.mark.parametrize("most", [1, 5, 200, 12_000])
def test_maxfev_holds(most):
    result = aj.minimize(bowl, BOX, constraints=aj.Bounds(upper=1), rng=0, maxfev=most)
    assert result.nfev <= most and (result.constr_violation == 0 or not result.success)


@pytest.mark.parametrize("wrap", [lambda f: f, untraceable], ids=["traced", "NumPy"])
def test_a_knapsack_against_every_choice(wrap):
    random = np.random.default_rng(0)
    worth, weights = random.uniform(1, 9, (2, 6))
    choices = np.array(list(itertools.product(range(3), repeat=6)))
    best = max(choices[choices @ weights <= 25], key=worth.__matmul__)
    limit = LinearConstraint(weights, ub=25)
    result = aj.minimize(
        wrap(lambda x: -worth @ x), [(0, 2)] * 6, constraints=limit, integrality=True, rng=0
    )
    assert result.success and result.x.tolist() == best.tolist()


@pytest.mark.parametrize("is_traced", [True, False])
def test_the_function_sees_only_whole_numbers_inside_the_bounds(is_traced):
    seen = []

    def fun(p):
        if is_traced:
            jax.debug.callback(lambda n: seen.append(float(n)), p["n"])
        else:
            seen.append(float(p["n"]))
        return (p["n"] - 11) ** 2 + (p["x"] - p["n"] / 3) ** 2

    bounds, whole = {"n": (-2.5, 7.9), "x": (0, 9)}, {"n": True}
    result = aj.minimize(fun, bounds, integrality=whole, rng=0, replicas=8, maxiter=8)
    assert result.x["n"] == 7 and result.x["x"] == pytest.approx(7 / 3)
    assert set(seen) == set(range(-2, 8))


@pytest.mark.parametrize("where", [{"bounds": [(0, 1e6)] * 3}, {"x0": [0.4, 0, 0]}])
def test_whole_numbers_with_long_ranges(where):
    centre = np.array([123_456.2, 7.6, 900.1])
    result = aj.minimize(bowl, **where, args=centre, integrality=[1, 1, 0], rng=0)
    np.testing.assert_allclose(result.x, [123_456, 8, 900.1], rtol=1e-9)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"constraints": lambda x: x[0]}, "must be scipy's"),
        ({"constraints": {"type": "less", "fun": jnp.sum}}, "'eq' or 'ineq'"),
        ({"constraints": LinearConstraint([[1, 1, 1]], 0, 1)}, "3 columns"),
        ({"constraints": NonlinearConstraint(jnp.sum, [0, 0], 1)}, "1 values, but has 2"),
        ({"constraints": NonlinearConstraint(jnp.sum, 1, 0)}, "not at or below"),
        ({"constraints": NonlinearConstraint(lambda x: x[0] < 1, 0, 1)}, "real numbers"),
        ({"constraints": NonlinearConstraint(lambda x: x[2], 0, 1)}, "index 2"),
        ({"constraints": NonlinearConstraint(jnp.sum, 0, 1, keep_feasible=True)}, "keep_feasible"),
        ({"integrality": [True] * 3}, "integrality has shape"),
        ({"integrality": {"m": True}, "bounds": {"n": (0, 1)}}, "names 'm'"),
        ({"integrality": [0, 2]}, "True or False"),
        ({"integrality": True, "bounds": [(0.2, 0.8)]}, "no integer in"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        aj.minimize(bowl, **{"bounds": BOX} | keywords)
