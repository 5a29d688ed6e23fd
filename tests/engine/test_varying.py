"""Minibatches and ramps."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr

import annealjax as aj

DATA = np.float32(np.random.default_rng(0).normal(1, 2, 50))
BATCH = aj.Minibatch(DATA, 4)


def misfit(x, rows):
    return jnp.mean((x - rows) ** 2) / 2


def on_all_data(positions):
    return ((np.asarray(positions)[..., None] - DATA) ** 2).mean(axis=-1) / 2


def spread(rate, temperature):
    """x ← (1 - h)·x + h·mean(batch), with noise that alone gives exactly T in a bowl."""
    return temperature + rate * float(DATA.var()) / BATCH.size / (2 - rate)


@pytest.mark.exhaustive
@pytest.mark.parametrize("temperature", [0.0, 0.1])
def test_the_spread_includes_the_noise_of_the_batches(backend, temperature):
    annealer, count = aj.sa(step_size=0.2, temperature=temperature), 20_000
    run = aj.anneal(misfit, 0.0, annealer, steps=80, replicas=count, args=(BATCH,), backend=backend)
    exact = spread(0.2, temperature)
    assert np.mean(run.position) == pytest.approx(DATA.mean(), abs=4 * np.sqrt(exact / count))
    assert np.var(run.position) == pytest.approx(exact, rel=4 * np.sqrt(2 / count))
    assert not run.diverged.any()


@pytest.mark.slow
@pytest.mark.parametrize("method", [aj.sa, aj.iagle])
def test_values_are_on_all_the_data_on_either_backend(method):
    job = misfit, 0.0, method(step_size=0.2, temperature=0.01)
    options = {"replicas": 40, "args": (BATCH,), "record": {"trace": True, "every": 50}}
    fused, scan = (aj.anneal(*job, steps=200, backend=x, **options) for x in ("fused", "scan"))
    np.testing.assert_allclose(fused.position, scan.position, atol=1e-2)
    for run in fused, scan:
        np.testing.assert_allclose(run.value, on_all_data(run.position), rtol=1e-5)
        np.testing.assert_allclose(run.best_value, on_all_data(run.best_position), rtol=1e-5)
        np.testing.assert_allclose(run.trace["value"], on_all_data(run.trace["position"]), 1e-5)
    resumed = aj.resume(aj.anneal(*job, steps=70, backend="fused", **options), steps=130)
    xr.testing.assert_equal(resumed.to_xarray(), fused.to_xarray())


def test_a_blow_up_is_still_seen_and_an_outlier_is_not_one():
    data = np.float32([0] * 200 + [300])
    job = misfit, 1.0, aj.sa(step_size=0.1, temperature=0.01), {"step_size": [0.1, 3.0]}
    results = aj.sweep(*job, steps=500, replicas=20, args=(aj.Minibatch(data, 2),))
    assert results["diverged"].mean("replica").values.tolist() == [0, 1]


def test_a_lucky_batch_does_not_pin_the_running_minimum():
    def excess(**options):
        annealer = aj.iasa(step_size=0.05, temperature=0.01, **options)
        return np.var(
            aj.anneal(misfit, 0.0, annealer, steps=999, replicas=999, args=(BATCH,)).position
        )

    assert excess() < 0.9 * excess(forgetting=0)


def test_a_ramp_follows_the_step(backend):
    ramp, annealer = aj.Ramp(optax.linear_schedule(0, 2, 10)), aj.sa(step_size=0.5, temperature=0)
    run = aj.anneal(misfit, 0.0, annealer, steps=8, args=(ramp,), backend=backend)
    expected = sum(0.2 * step * 0.5 ** (8 - step) for step in range(8))
    np.testing.assert_allclose(run.position, expected, rtol=1e-5)
    np.testing.assert_allclose([run.value, run.best_value], (expected - 1.6) ** 2 / 2, rtol=1e-4)


@pytest.mark.slow
def test_a_stored_sweep_of_batches_grows(tmp_path):
    job = misfit, 0.0, aj.ksa(learning_rate=0.1, temperature=0), {"momentum": [0.5, 0.9]}
    options = {"args": (BATCH,), "backend": "fused"}
    aj.sweep(*job, steps=70, replicas=3, out=tmp_path, **options)
    grown, whole = (
        aj.sweep(*job, steps=99, replicas=5, out=x, **options) for x in (tmp_path, None)
    )
    xr.testing.assert_identical(grown, whole)


def test_a_saved_run_keeps_its_data(tmp_path):
    job = misfit, 0.0, aj.iasa(step_size=0.1, temperature=0.1)
    first, whole = (aj.anneal(*job, steps=n, replicas=4, args=(BATCH,)) for n in (70, 99))
    first.save(tmp_path / "run.nc")
    resumed = aj.resume(aj.load_run(tmp_path / "run.nc"), steps=29, fun=misfit)
    np.testing.assert_array_equal(resumed.best_value, whole.best_value)


@pytest.mark.slow
def test_slopes_and_tuning_see_the_noise_of_the_batches():
    job = misfit, 0.0, aj.sa(learning_rate=0.4, temperature=0.1), "learning_rate"
    options = {"steps": 60, "replicas": 4000, "args": (BATCH,), "measure": "value"}
    slope = aj.sensitivity(*job, **options)["learning_rate"]
    exact = (spread(0.44, 0.1) - spread(0.36, 0.1)) / 0.16
    assert abs(slope.mean - exact) < 4 * slope.stderr
    tuned = aj.tune(*job, iterations=8, **options)
    assert tuned.improved and tuned.annealer.settings["learning_rate"] < 0.3


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["sa", "ksa", "gle", "iaksa"])
def test_the_best_cell_becomes_the_optimizer_that_follows_it(method):
    def bowl(x):
        return jnp.sum(x**4)

    start, axes = jnp.array([1.0, -0.5]), {"learning_rate": [1e-4, 0.01], "temperature": [1e-12]}
    annealer = getattr(aj, method)(learning_rate=1, temperature=1)
    results = aj.sweep(bowl, start, annealer, axes, steps=6)
    optimizer, x = aj.optax.from_annealer(aj.annealer_of(results), key=0), start
    state = optimizer.init(x)
    for _ in range(6):
        updates, state = optimizer.update(jax.grad(bowl)(x), state, x, value=bowl(x))
        x = optax.apply_updates(x, updates)
    np.testing.assert_allclose(results["position"][1, 0, 0], x, atol=1e-4)


def test_optax_terms_are_sgd_with_momentum_when_cold():
    optimizer, x = optax.sgd(0.05, momentum=0.8), jnp.float32(0)
    state = optimizer.init(x)
    for _ in range(9):
        updates, state = optimizer.update(jax.grad(misfit)(x, DATA), state)
        x += updates
    annealer = aj.ksa(learning_rate=0.05, momentum=0.8, temperature=0)
    np.testing.assert_allclose(
        aj.anneal(misfit, 0.0, annealer, steps=9, args=(DATA,)).position, x, 1e-5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: aj.Minibatch((DATA, DATA[1:]), 2), "equally many rows"),
        (lambda: aj.Minibatch(DATA, 51), "more than the 50 rows"),
        (lambda: aj.Ramp(2.0), "function of the step"),
        (lambda: aj.ksa(learning_rate=0.1, friction=1, temperature=0), "friction has no place"),
        (lambda: aj.minimize(misfit, x0=0.0, args=(BATCH,)), "one fixed function"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(("level", "expected"), [(50, [0, 0]), (3.5, [50, 64]), (1, [-1, -1])])
def test_a_first_hit_is_by_the_whole_value(level, expected):
    job = misfit, 8.0, aj.sa(step_size=0.1, temperature=0)
    run = aj.anneal(*job, steps=50, args=(BATCH,), record={"first_hit": level})
    assert [each.first_hit.item() for each in (run, aj.resume(run, steps=50))] == expected


ROWS = np.float32(np.random.default_rng(0).normal(size=(256, 4)))


@pytest.mark.slow
def test_a_blow_up_by_fits_and_starts_is_seen():
    def squares(w, rows):
        return jnp.mean((rows @ (w - 1)) ** 2) / 2

    job = squares, np.zeros(4), aj.sa(learning_rate=1, temperature=0), {"learning_rate": [0.1, 1]}
    results = aj.sweep(*job, steps=300, replicas=8, args=(aj.Minibatch(ROWS, 2),))
    assert results["diverged"].mean("replica").values.tolist() == [0, 1]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("bounds", "diverged"), [((-10, 10), [0, 1]), ((2, 2.1), [0])])
def test_walls_hide_no_blow_up_and_make_none(bounds, diverged):
    axes = {"learning_rate": [0.1, 4.5][: len(diverged)]}
    job = misfit, 2.0, aj.ksa(learning_rate=1, temperature=1e-4), axes
    results = aj.sweep(*job, steps=5000, replicas=16, args=(BATCH,), bounds=bounds)
    assert results["diverged"].mean("replica").values.tolist() == diverged


def test_a_start_that_is_flat_at_first_sets_no_small_limit():
    def logistic(w, batch):
        return jnp.mean(jax.nn.softplus(-batch[1] * (batch[0] @ w)))

    def penalized(x, weight):
        return (x - 1) ** 2 + weight * x**2

    labels = np.sign(ROWS.sum(axis=1)) * np.float32([-1, -1] + [1] * 254)
    annealer, size = aj.sa(learning_rate=0.3, temperature=0), {"steps": 999, "replicas": 32}
    warm = aj.anneal(logistic, [30] * 4, annealer, **size, args=aj.Minibatch((ROWS, labels), 2))
    ramp = aj.Ramp(lambda step: jnp.where(step < 50, 1e-6, 1.0))
    switched = aj.anneal(penalized, 1.0, annealer, **size, args=ramp)
    assert not warm.diverged.any() and not switched.diverged.any()


def test_the_best_cell_forgets_as_the_sweep_did():
    job = misfit, 0.0, aj.iasa(learning_rate=0.1, temperature=0.1), {"lift": [1, 2]}
    assert aj.annealer_of(aj.sweep(*job, steps=1, args=BATCH)).settings["forgetting"] == 0.01
