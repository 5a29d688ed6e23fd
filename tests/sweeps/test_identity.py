"""A store goes on only with the job that began it, whichever release that was."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import annealjax as aj
from annealjax import release
from annealjax.loops import cache
from annealjax.methods import Constant, Kinetic
from annealjax.sweeps.storage import store

STORED = Path(__file__).parents[1] / "stored"
JOB = [1.0, -0.5], aj.ksa(step_size=0.1, temperature=0.3), {"friction": [0.5, 1.0]}
HALVES = {"steps": 40, "replicas": 4, "block_size": 4}


def through_numpy(value, slope):
    def call(function, shape, x):
        kind = jax.ShapeDtypeStruct(shape, x.dtype)
        return jax.pure_callback(
            lambda x: np.float32(function(x)), kind, x, vmap_method="sequential"
        )

    fun = jax.custom_jvp(lambda x: call(value, (), x))
    fun.defjvp(lambda xs, ts: (fun(*xs), call(slope, xs[0].shape, xs[0]) @ ts[0]))
    return fun


@pytest.mark.slow
def test_what_changes_inside_a_callback_is_noticed(tmp_path):
    def run(value=lambda x: x @ x, slope=lambda x: 2 * x, **options):
        return aj.sweep(through_numpy(value, slope), *JOB, **HALVES, out=tmp_path, **options)

    run(shard="0/2")
    first = run()
    xr.testing.assert_identical(run(), first)
    for changed in ({"value": lambda x: x @ x + (x[0] < 0.9)}, {"slope": lambda x: 3 * x}):
        with pytest.raises(ValueError, match="callback"):
            run(**changed)
    assert (run(slope=lambda x: 3 * x, overwrite=True)["value"] != first["value"]).all()


def test_a_later_release_goes_on_unless_its_steps_differ(tmp_path, monkeypatch, request):
    def run(**options):
        return aj.sweep(aj.objectives.double_well, *JOB, **HALVES, out=tmp_path, **options)

    run(shard="0/2")
    monkeypatch.setattr(store, "__version__", "9.0")
    monkeypatch.setattr(release, "source_digest", lambda: "later")
    request.addfinalizer(cache.clear)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="method has changed"):
        patch.setattr(Kinetic, "kick_length", lambda self, step: self.step_size)
        cache.clear()
        run()
    cache.clear()
    assert run().attrs["annealjax_version"] == f"{aj.__version__}, 9.0"


class Descent(aj.Dynamics):
    def step(self, temperature, state, force, noise):
        return -self.step_size * force.gradient, state


def bowl(x, k=1):
    return k * (x @ x)


def halved(x, k):
    return (1 + 2**-k) * (x @ x)


COLD = aj.sa(step_size=0.1, temperature=0.0)
RELEASED = {
    "integer-axis": (bowl, [1.0], COLD, {"k": [1, 2, 3, 4]}),
    "wrong-integers": (halved, [1.0], COLD, {"k": [1, 2, 3, 4]}),
    "own-dynamics": (
        *(bowl, [1.0], aj.Annealer(Descent(step_size=0.1), Constant(temperature=0.0))),
        {"step_size": [0.1, 0.2, 0.3, 0.4]},
    ),
    "energy-of-one": (
        bowl,
        [1.0],
        aj.sa(step_size=0.1, energy=1.0),
        {"step_size": [0.1, 0.2, 0.3, 0.4]},
    ),
    "energy-axis": (
        bowl,
        [1.0],
        aj.sa(step_size=0.1, energy=1.0),
        {"energy": [1.0, 2.0, 3.0, 4.0]},
    ),
}


def options_of(name):
    """The last release stored the first of two blocks of each."""
    return {"steps": 5, "replicas": 2, "block_size": 4, "args": (1,) * ("integer" in name)}


@pytest.fixture
def resumed(tmp_path):
    def resume(name, **changes):
        shutil.rmtree(tmp_path)
        shutil.copytree(STORED / "released" / name, tmp_path)
        fun, x0, annealer, axes = RELEASED[name]
        job, kept = (fun, x0, annealer.replace(**changes), axes), aj.load(tmp_path)["value"][:2]
        data = aj.sweep(*job, **options_of(name), out=tmp_path)
        xr.testing.assert_equal(data["value"][:2], kept)
        xr.testing.assert_allclose(data["value"], aj.sweep(*job, **options_of(name))["value"])

    return resume


@pytest.mark.slow
def test_sweeps_of_the_last_release_go_on(resumed):
    resumed("integer-axis")
    resumed("energy-of-one")
    resumed("energy-axis", start_temperature=5)
    with pytest.warns(RuntimeWarning, match="your own dynamics"):
        resumed("own-dynamics")


def test_but_not_where_their_meaning_has_changed(resumed):
    with pytest.raises(
        ValueError, match=r"start_temperature = 5\.0, where this one has 5 × energy"
    ):
        resumed("energy-axis")
    with pytest.raises(ValueError, match="holds a sweep with"):
        resumed("wrong-integers")


def test_a_bfloat16_trace_is_stored(tmp_path):
    record = {"trace": lambda snapshot: snapshot.value.astype(jnp.bfloat16), "at": [0, 5]}
    aj.sweep(bowl, [1.0], COLD, {}, steps=5, record=record, out=tmp_path)
    for folder in (tmp_path, STORED / "released/bfloat16"):
        trace = aj.load(folder)["trace"].values.astype(float)
        np.testing.assert_allclose(trace, [[1, 0.8**10]], rtol=2**-8)


def test_unfinished_replicas_are_not_failures(tmp_path):
    part = aj.sweep(bowl, *JOB, **HALVES, success={"within": 9}, out=tmp_path, shard="0/2")
    assert part["success"].mean() == 1 and part["success"].isnull().equals(part["missing"])
