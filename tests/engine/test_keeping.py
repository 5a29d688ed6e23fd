"""Runs that are saved, pickled or copied, and continued."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import annealjax as aj

STORED = Path(__file__).parents[1] / "stored"
RECORD = {"tail_mean": 5, "first_hit": 0.0, "trace": True, "every": 3, "average": "value"}
GLE = aj.iagle(step_size=0.05, energy=1)


def tilted(x, tilt):
    return aj.objectives.double_well(x["a"]) + tilt * x["b"] + x["b"] ** 2


def job(annealer=GLE, steps=20, **options):
    options = {"replicas": 8, "args": (0.1,), "record": RECORD, "bounds": (-3, 3)} | options
    return aj.anneal(tilted, {"a": [1.0, -1.0], "b": 0.5}, annealer, steps=steps, **options)


def saved(run, folder):
    run.save(folder / "run.nc")
    return aj.load_run(folder / "run.nc")


def pickled(run, _folder):
    return pickle.loads(pickle.dumps(run))


def assert_same(first, second):
    xr.testing.assert_equal(*(x.to_xarray().drop_vars("backend_reason") for x in (first, second)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("keep", [saved, pickled])
@pytest.mark.parametrize(
    "annealer",
    [
        GLE,
        aj.sa(step_size=0.05, temperature=aj.Knots([0, 40], [2.0, 0.1]), metropolis=True),
        aj.ksa(step_size=0.05, energy=1).replace(interaction=aj.Resample(size=4, every=3)),
        aj.gle(learning_rate=0.01, temperature=0.1, matrix="A2"),
        aj.igle(step_size=0.05, energy=1, matrix="A4", threshold=0, modifier=jnp.arctan),
    ],
    ids=["iagle", "knots", "groups", "optax", "A4"],
)
def test_a_kept_run_shows_its_results_and_goes_on(tmp_path, keep, annealer):
    run = job(annealer)
    kept = keep(run, tmp_path)
    assert_same(kept, run)
    assert eqx.tree_equal(kept.best, run.best) and repr(kept) == repr(run)
    again = keep(aj.resume(kept, steps=10, fun=tilted), tmp_path)
    assert_same(aj.resume(again, steps=10, fun=tilted), job(annealer, steps=40))


def test_a_copy_needs_no_objective():
    assert_same(aj.resume(copy.deepcopy(job()), steps=20), job(steps=40))


@pytest.mark.slow
def test_a_new_process_goes_on_bit_for_bit(tmp_path, backend):
    well = aj.objectives.double_well
    first, whole = (
        aj.anneal(well, [1.0], GLE, steps=n, replicas=8, backend=backend) for n in (20, 50)
    )
    first.save(path := tmp_path / "run.nc")
    script = (
        "import sys, annealjax as aj; run = aj.load_run(sys.argv[1]);"
        "aj.resume(run, steps=30, fun=aj.objectives.double_well).save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, cwd=STORED.parents[1])
    assert_same(aj.load_run(path), whole)


def test_short_continuations_sample_as_one_run_does():
    def quadratic(x):
        return x @ x / 2

    annealer = aj.ksa(step_size=0.1, temperature=1.0, damping="constant")
    run = aj.anneal(quadratic, [0.0], annealer, steps=5, replicas=2000)
    for _ in range(60):
        run = aj.resume(pickled(run, None), steps=5, fun=quadratic)
    assert np.var(run.position) == pytest.approx(1, abs=4 * np.sqrt(2 / 2000))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "fun=tilted"),
        ({"fun": lambda x, tilt: tilted(x, tilt) + 1}, "objective was tilted"),
        ({"fun": tilted, "record": {"tail_mean": 6}}, "record cannot change"),
    ],
)
def test_what_would_make_another_run_is_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        aj.resume(saved(job(), tmp_path), steps=10, **changes)


def test_code_is_never_stored_and_is_asked_for_again(tmp_path):
    annealer = aj.sa(step_size=0.05, temperature=lambda step: 1 / (1 + step))
    record = {"trace": lambda now: {"a": now.position["a"][0]}}
    kept = saved(job(annealer, record=record), tmp_path)
    with pytest.raises(ValueError, match="annealer="):
        aj.resume(kept, steps=20, fun=tilted)
    with pytest.raises(ValueError, match="record="):
        aj.resume(kept, steps=20, fun=tilted, annealer=annealer)
    other = {"trace": lambda now: {"a": now.position["a"][1]}}
    with pytest.raises(ValueError, match="record cannot change"):
        aj.resume(kept, steps=20, fun=tilted, annealer=annealer, record=other)
    resumed = aj.resume(kept, steps=20, fun=tilted, annealer=annealer, record=record)
    assert_same(resumed, job(annealer, steps=40, record=record))


@pytest.mark.slow
def test_new_settings_keep_the_count_and_the_noise_going():
    switched = aj.sa(step_size=0.05, temperature=lambda step: jnp.where(step < 20, 1.0, 0.2))
    run = job(aj.sa(step_size=0.05, temperature=1.0))
    resumed = aj.resume(run, steps=20, annealer=aj.sa(step_size=0.05, temperature=0.2))
    np.testing.assert_allclose(resumed.value, job(switched, steps=40).value, atol=1e-5)
    with pytest.raises(ValueError, match="record would change its form"):
        aj.resume(run, steps=5, annealer=GLE)
    assert aj.resume(job(record=None), steps=5, annealer=switched).steps == 25


def test_new_arguments_judge_the_best_point_anew():
    def shifted(x, centre):
        return jnp.sum((x - centre) ** 2) + centre

    run = aj.anneal(shifted, [1.0], aj.sa(step_size=0.1, temperature=0), steps=200, args=(0.0,))
    resumed = aj.resume(run, steps=10, args=(5.0,))
    np.testing.assert_allclose(resumed.position, 5 * (1 - 0.8**10), rtol=1e-5)
    np.testing.assert_allclose(resumed.best_value, 5 + 25 * 0.8**20, rtol=1e-5)


def test_a_model_comes_back_as_its_own_class(tmp_path):
    def loss(model):
        return model(jnp.ones(2))[0] ** 2

    model = eqx.nn.MLP(2, 1, 2, 1, key=jax.random.key(0))
    first, whole = (aj.anneal(loss, model, GLE, steps=n, replicas=2) for n in (5, 10))
    first.save(tmp_path / "run.nc")
    assert "layers.0.weight" in aj.load_run(tmp_path / "run.nc").position
    resumed = aj.resume(aj.load_run(tmp_path / "run.nc", like=model), steps=5, fun=loss)
    assert_same(resumed, whole)
    assert isinstance(resumed.best[0], eqx.nn.MLP)


def test_a_run_of_format_1_opens_and_goes_on():
    run = aj.load_run(STORED / "run.nc")
    for ours, steps in (run, 20), (aj.resume(run, steps=20, fun=tilted), 40):
        expected = job(steps=steps)
        np.testing.assert_allclose(ours.trace["value"], expected.trace["value"], atol=1e-4)


def test_a_newer_or_damaged_file_is_named(tmp_path):
    job().save(path := tmp_path / "run.nc")
    with h5py.File(path, "r+") as file:
        file.attrs["run_format_version"] = 2
    with pytest.raises(ValueError, match="newer"):
        aj.load_run(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(OSError, match="damaged"):
        aj.load_run(path)


def test_annealers_and_runs_print_their_values():
    assert (
        repr(aj.sa(step_size=0.1, energy=2))
        == "sa(step_size=0.1, integrator='splitting', energy=2)"
    )
    assert "matrix='A1'" in repr(GLE)
    run = aj.anneal(jnp.square, 1.0, aj.sa(step_size=0.25, temperature=0), steps=2, backend="scan")
    shown = "replicas=1, dimension=1, steps=2, best=0.0625, diverged=0, backend=scan"
    assert repr(run) == f"<Run of sa: {shown}>"


def test_keys_that_are_numbers_stay_numbers(tmp_path):
    run = aj.anneal(lambda x: x[2] ** 2 + x[10] ** 4, {2: 1.0, 10: 2.0}, GLE, steps=1)
    assert eqx.tree_equal(saved(run, tmp_path).position, run.position)
