"""Many problems in one call."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import annealjax as aj
from benchmarks import fits
from benchmarks.models import DAMPED_SINE

BOX = [(-5, 5)] * 2


def bowl(x, centre):
    return jnp.sum((x - centre) ** 2)


def centres(count):
    return np.random.default_rng(0).uniform(-4, 4, (count, 2))


def test_every_fit_reaches_the_minimum_that_least_squares_finds_from_the_truth():
    fit, random = DAMPED_SINE, np.random.default_rng(2)
    truths = random.uniform([0.5, 0.05, 1, -2.5], [4, 1, 19, 2.5], (300, 4))
    curves = fit.data(random, truths)
    result = aj.minimize(fit.misfit, fit.bounds, args=(aj.Each(curves),), rng=0)
    assert result.success.all() and result.x.shape == (300, 4) and len(set(result.nfev)) > 10
    with jax.enable_x64(True):
        misfits = jax.vmap(fit.misfit)
        np.testing.assert_allclose(result.fun, misfits(result.x, curves), rtol=1e-12)
        assert (result.fun < misfits(truths, curves)).all()
    for row in 0, 299:
        expected = fits.near_truth(fit, curves[row], truths[row])
        assert result.fun[row] == pytest.approx(expected, rel=1e-6)


def test_a_peak_is_not_missed_for_the_plateau_where_its_height_is_zero():
    times, places = np.linspace(0, 100, 200), np.linspace(5, 95, 64)

    def misfit(p, data):
        return jnp.sum((p[0] * jnp.exp(-((times - p[1]) ** 2)) - data) ** 2)

    data = np.exp(-((times - places[:, None]) ** 2))
    result = aj.minimize(misfit, [(0, 3), (0, 100)], args=aj.Each(data), rng=0)
    np.testing.assert_allclose(result.x[:, 1], places, atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("offset", [1e5, 1e8])
def test_a_large_offset_does_not_blur_the_other_parameters(offset):
    times, rates = np.linspace(0, 10, 60), np.linspace(1, 9, 12)
    data = offset + np.sin(rates[:, None] * times)

    def misfit(p, data):
        return jnp.sum((p[0] + p[1] * jnp.sin(p[2] * times) - data) ** 2)

    for x0 in None, [offset, 1, 5]:
        where = {"bounds": [(0, 2 * offset), (0, 3), (0, 10)], "x0": x0, "rng": 0}
        together = aj.minimize(misfit, args=aj.Each(data), **where).x
        alone = [aj.minimize(misfit, args=row, **where).x for row in data[:4]]
        np.testing.assert_allclose(together[:, 2], rates, atol=1e-3)
        np.testing.assert_allclose(np.array(alone)[:, 2], rates[:4], atol=1e-3)


def test_one_row_with_no_gradient_does_not_end_the_call():
    def fun(x, weight):
        return jnp.sqrt(weight * bowl(x, 1.0))

    result = aj.minimize(fun, BOX, args=aj.Each([0.0, 1, 2]), rng=0, patience=2)
    assert not result.success[0] and result.x[1:] == pytest.approx(1)


def test_hard_and_hopeless_rows_end_by_themselves():
    def rippled(x, centre, depth):
        return bowl(x, centre) + depth * jnp.sum(1 - jnp.cos(9 * (x - centre)))

    middles, depths = np.random.default_rng(0).uniform(-4, 4, (4, 5)), [0, 10, np.nan, 0.0]
    result = aj.minimize(rippled, [(-5, 5)] * 5, args=(aj.Each(middles), aj.Each(depths)), rng=0)
    assert result.status.tolist() == [1, 1, 6, 1] and "not finite" in result.message[2]
    assert np.isnan(result.x[2]).all() and result.nfev[1] > 3 * result.nfev[0]
    np.testing.assert_allclose(result.x[result.success], middles[result.success], atol=1e-6)


def test_pytrees_shared_arguments_and_whole_numbers():
    def fun(p, row, weights):
        return bowl(p["a"], row["centre"] * weights) + (p["b"] - row["count"]) ** 2

    rows = {"centre": centres(5), "count": np.arange(5)}
    bounds = {"a": (np.full(2, -9), 9), "b": (None, None)}
    result = aj.minimize(fun, bounds, args=(aj.Each(rows), np.array([1.0, 2.0])), rng=0)
    np.testing.assert_allclose(result.x["a"], centres(5) * [1, 2], atol=1e-6)
    np.testing.assert_allclose(result.x["b"], range(5), atol=1e-6)


@pytest.mark.parametrize(
    "fun",
    [lambda x, c: float(np.sum((x - c) ** 2)), lambda x, c: bowl(jnp.fft.fft(x - c).real, 0)],
    ids=["NumPy", "no kernel"],
)
def test_functions_that_the_kernel_cannot_take(fun):
    result = aj.minimize(fun, BOX, args=(aj.Each(centres(3)),), rng=0)
    np.testing.assert_allclose(result.x, centres(3), atol=1e-5)


def test_with_constraints_each_point_is_projected_onto_the_disc():
    disc, points = optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, 4), centres(40)
    result = aj.minimize(bowl, BOX, args=(aj.Each(points),), constraints=disc, rng=0)
    lengths = np.linalg.norm(points, axis=1)
    np.testing.assert_allclose(result.x, points * np.minimum(1, 2 / lengths)[:, None], atol=1e-5)
    np.testing.assert_allclose(result.fun, (lengths - 2).clip(0) ** 2, atol=1e-8)
    assert result.success.all() and (result.constr_violation == 0).all()
    cut = aj.minimize(bowl, BOX, args=(aj.Each(points),), constraints=disc, max_time=1e-6)
    np.testing.assert_allclose(cut.fun, ((cut.x - points) ** 2).sum(axis=1))


def test_limits_hold_for_each_problem():
    def solved(**keywords):
        return aj.minimize(
            bowl, BOX, args=(aj.Each(centres(3) * [[1], [1], [9]]),), rng=0, **keywords
        )

    assert solved(target=1e-6).success.tolist() == [True, True, False]
    assert solved(maxiter=1).status.tolist() == [3] * 3
    for most in 30, 12_000:
        assert (solved(maxfev=most).nfev <= most).all()


def test_a_call_that_is_cut_short_keeps_what_it_has():
    def interrupt(_):
        raise KeyboardInterrupt

    for callback, status in (lambda _: True, 4), (interrupt, 5):
        result = aj.minimize(bowl, BOX, args=aj.Each(centres(9000)), rng=0, callback=callback)
        assert set(result.status) == {1, status} and np.isnan(result.x[-1]).all()
        np.testing.assert_allclose(result.x[:9], centres(9), atol=1e-6)
    assert set(aj.minimize(bowl, BOX, args=aj.Each(centres(9000)), max_time=1e-6).status) == {2}


@pytest.mark.slow
def test_a_memory_map_is_read_a_few_rows_at_a_time(tmp_path, monkeypatch, capsys):
    data = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (20_000, 500))
    data[:] = np.linspace(-1, 1, len(data))[:, None]
    aj.minimize(bowl, [(-2, 2)], args=aj.Each(data[:2]), rng=0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr("annealjax.progress._QUIET_SECONDS", 0)
    # Rows are gathered and laid out by NumPy, whose arrays this sees.
    tracemalloc.start()
    result = aj.minimize(bowl, [(-2, 2)], args=aj.Each(data), rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * data.nbytes and "100%" in capsys.readouterr().err
    np.testing.assert_allclose(result.x[:, 0], data[:, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: aj.Each(3.0), "a row for each problem"),
        (lambda: aj.Each(np.zeros((0, 2))), "a row for each problem"),
        (lambda: aj.Each([[1, 2], [3]]), "one shape"),
        (lambda: aj.Each(["a", "b"]), "needs numbers"),
        (lambda: aj.Each(np.ma.masked_less([1, 2], 2)), "mask"),
        (lambda: aj.minimize(bowl, BOX, args=(aj.Each([1]), aj.Each([1, 2]))), "equally many"),
        (lambda: aj.minimize(bowl, x0=aj.Each([1.0]), args=1.0), "belongs in args"),
        (
            lambda: aj.anneal(bowl, [0], aj.sa(step_size=1, energy=1), steps=1, args=aj.Each([1])),
            "only minimize",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
