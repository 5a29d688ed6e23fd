"""Functions that JAX cannot trace, and limits on evaluations."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import rosen, rosen_der

import annealjax as aj


def counted(function):
    def wrapper(x, *args):
        if isinstance(x, np.ndarray):
            wrapper.points.append(x.copy())
        return function(x, *args)

    wrapper.points = []
    return wrapper


def rastrigin(x):
    return np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))


def in_place(x):
    x -= 1
    x[0] *= 3
    return x @ x


def forgiving(x):
    try:
        return math.hypot(x[0] - 1, x[1] - 1) ** 2
    except Exception:
        return 1e9


PLAIN = {
    "scipy": rosen,
    "math": lambda x: math.cosh(x[0] - 1) + math.cosh(x[1] - 1),
    "branch": lambda x: (x[0] - 1) ** 2 + (x[1] - 1) ** 2 if x[0] > 0 else math.nan,
    "in place": in_place,
    "catches everything": forgiving,
    "float32": lambda x: np.sum(np.square(np.float32(x) - 1)),
    "few digits": lambda x: round(float(np.sum(np.square(x - 1))), 9),
}


@pytest.mark.parametrize("name", PLAIN)
def test_it_finds_the_minimum_and_says_that_it_did_not_trace(name):
    fun = counted(PLAIN[name])
    result = aj.minimize(fun, [(-2, 2)] * 2, rng=0)
    assert result.success and result.x == pytest.approx([1, 1], abs=1e-4)
    assert not result.traced and "not traced, since" in result.message
    assert result.nfev == len(fun.points) and (np.abs(fun.points) <= 2).all()


@pytest.mark.parametrize("fun", [rosen, rastrigin])
def test_it_needs_fewer_calls_than_differential_evolution(fun):
    ours, theirs = (
        [search(fun, [(-4, 6)] * 2, rng=seed) for seed in range(3)]
        for search in (aj.minimize, scipy.optimize.differential_evolution)
    )
    assert max(each.fun for each in ours) < 1e-10
    assert sum(each.nfev for each in ours) < sum(each.nfev for each in theirs)


def test_a_given_gradient_saves_calls():
    gradient, box = counted(rosen_der), [(-2, 2)] * 5
    without, apart = aj.minimize(rosen, box, rng=0), aj.minimize(rosen, box, rng=0, jac=gradient)
    together = scipy.optimize.minimize(
        lambda x: (rosen(x), rosen_der(x)), np.zeros(5), method=aj.minimize, bounds=box, jac=True
    )
    assert apart.njev == len(gradient.points) > 0 == without.njev
    for result in apart, together:
        assert result.fun < 1e-20 and result.nfev < without.nfev / 2


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_and_names(scale):
    def misfit(p, centre, unit):
        return scale * math.hypot(p["a"] - centre, (p["b"] - 3 * scale) / scale, len(unit))

    result = aj.minimize(misfit, {"a": (0, 5), "b": (0, 9 * scale)}, args=(2, "m"), rng=0)
    assert [result.x["a"], result.x["b"] / scale] == pytest.approx([2, 3], abs=1e-5)


def test_endings():
    assert aj.minimize(lambda x: math.nan * float(x[0]), [(0, 1)], rng=0).status == 6
    assert aj.minimize(lambda x: float(x[0]), x0=[1.0], rng=0).status == 7
    assert aj.minimize(lambda x: 0 * float(x[0]), [(0, 1)], rng=0).status == 8
    assert 0 < aj.minimize(rosen, x0=[3.0, -2.0], rng=0, target=0.01).fun <= 0.01


def test_a_mistake_in_the_function_is_raised_as_itself():
    with pytest.raises(KeyError, match="missing"):
        aj.minimize(lambda x: {}["missing"], [(0, 1)])
    with pytest.raises(TypeError, match="one real number"):
        aj.minimize(lambda x: np.asarray(x), [(0, 1)] * 2)


@pytest.mark.parametrize("most", [1, 7, 300, 12_000, 50_001])
@pytest.mark.parametrize("xp", [np, jnp])
def test_maxfev_limits_any_search(most, xp):
    def fun(x):
        return xp.sum(x**2 + 10 - 10 * xp.cos(2 * np.pi * x))

    result = aj.minimize(fun, [(-4, 6)] * 5, rng=0, maxfev=most, patience=10**6)
    assert 0.85 * most <= result.nfev <= most and result.traced == (xp is jnp)
    assert result.status == 9 and not result.success
    assert result.fun == pytest.approx(rastrigin(result.x), abs=1e-9)
