import json

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import annealjax as aj
from annealjax.sweeps import summary
from annealjax.sweeps.statistics import wilson_interval

GLE = aj.gle(step_size=0.05, energy=1)
START = [2.0, -1.0]
SHORT = {"steps": 25, "replicas": 5, "key": 3}


def well(x, centre=0.0):
    return jnp.sum((x - centre) ** 2 + jnp.cos(3 * x))


@pytest.mark.slow
def test_each_cell_equals_its_own_run(backend):
    axes = {"energy": [0.1, 1, 3], "matrix": ["A1", "a4"], "centre": [0.0, 1.0], "speed": [1, 2]}
    record = {"tail_mean": 5, "trace": "value", "every": 10}
    data = aj.sweep(well, START, GLE, axes, args=(0.0,), record=record, backend=backend, **SHORT)
    assert data["best_value"].dims == ("energy", "matrix", "centre", "speed", "replica")
    assert data["step"].values.tolist() == [0, 10, 20]
    for energy, matrix, centre, speed in [
        (0.1, "A1", 1.0, 1),
        (3, "A4", 0.0, 2),
        (1, "A4", 1.0, 1),
    ]:
        annealer = GLE.replace(energy=energy, matrix=matrix, speed=speed)
        run = aj.anneal(well, START, annealer, args=(centre,), record=record, **SHORT)
        cell = data.sel(energy=energy, matrix=matrix, centre=centre, speed=speed)
        for name in ("position", "value", "best_position", "tail_mean", "trace"):
            np.testing.assert_allclose(cell[name], getattr(run, name), atol=1e-4)


@pytest.mark.slow
def test_numeric_axes_share_one_kernel(kernels_compiled):
    axes = {"step_size": [0.01, 0.02], "friction": np.linspace(1, 2, 9), "matrix": ["A2", "A3"]}
    aj.sweep(lambda x: x[0] ** 4 + x[1] ** 6, START, GLE, axes, **SHORT)
    assert len(kernels_compiled) == 1


@pytest.mark.slow
def test_methods_labelled_matrices_and_labelled_args():
    data = aj.sweep(well, START, GLE, {"method": ["sa", aj.ksa], "temperature": [0.5]}, **SHORT)
    run = aj.anneal(well, START, aj.ksa(step_size=0.05, temperature=0.5), **SHORT)
    np.testing.assert_allclose(data["value"].sel({"method": "ksa"})[0], run.value, atol=1e-4)
    matrices = {"block": [[2.0]], "dense": {"matrix": 2 * np.eye(2), "coupling": np.eye(2)}}
    centres = {"near": np.zeros(2), "far": np.ones(2)}
    data = aj.sweep(well, START, GLE, {"matrix": matrices, "args[0]": centres}, args=0.0, **SHORT)
    np.testing.assert_allclose(*data["position"].sel(matrix=["block", "dense"]), atol=1e-4)
    assert data["args[0]"].values.tolist() == ["near", "far"]


def test_axes_keep_their_meaning_however_they_are_written():
    def scaled(x, scale, centre):
        return well(x, centre) * 0 + 10**-scale + centre.sum()

    axes = {"scale": [0, 1], "centre": [[1, 2], [3, 4]], "temperature": [2, lambda step: 1.0]}
    axes["friction"] = xr.DataArray([3.0, 1.0])
    data = aj.sweep(scaled, START, GLE, axes, args=(1.0, np.zeros(2)), steps=1)
    cell = data["value"].sel(scale=1, centre="#1", temperature="#1", friction=3)
    assert cell.item() == pytest.approx(7.1)


def test_cells_share_noise_unless_asked():
    axes = {"centre": {"a": 0.0, "b": 0.0}, "method": {"one": GLE, "two": GLE}}
    shared, own = (
        aj.sweep(well, START, GLE, axes, args=0.0, shared_noise=each, **SHORT)["value"]
        for each in (True, False)
    )
    assert (len(np.unique(shared)), len(np.unique(own))) == (5, 20)


def test_a_diverged_replica_is_a_reported_failure():
    annealer = aj.sa(step_size=0.1, temperature=0.01)
    success = {"below": 100, "on": "best_value"}
    data = aj.sweep(well, START, annealer, {"step_size": [5, 0.1]}, success=success, **SHORT)
    assert (data["best_value"] < 100).all()
    assert data["success_rate"].values.tolist() == [0, 1]
    assert data["diverged_count"].values.tolist() == [5, 0]
    ranked = summary.ranked_cells(data)
    assert ranked["step_size"].tolist() == [0.1, 5]
    assert ranked["median_best_value"][1] == np.inf


def test_a_success_region_on_a_pytree():
    start, centre = {"a": 1.0, "b": [0, 0]}, {"a": 1, "b": [0, 0.1]}
    success = aj.Success(within=0.7, of=centre, on=["position", "best_position"])
    data = aj.sweep(
        lambda p: well(p["b"], p["a"]), start, GLE, {}, success=success, steps=14, replicas=99
    )
    inside = (abs(data["position.a"] - 1) <= 0.7) & (abs(data["position.b"] - [0, 0.1]) <= 0.7).all(
        "coordinate.b"
    )
    np.testing.assert_array_equal(data["success"].sel(criterion="position"), inside)
    assert 0 < inside.sum() < 99


@pytest.mark.parametrize("successes", [0, 1, 7, 20])
def test_wilson_interval(successes):
    expected = stats.binomtest(successes, 20).proportion_ci(method="wilson")
    np.testing.assert_allclose(wilson_interval(successes, 20), expected, atol=1e-12)


def test_a_dataset_records_how_it_was_made_and_survives_netcdf(tmp_path):
    axes = {"energy": [1, 2], "matrix": ["A2"]}
    data = aj.sweep(well, START, GLE, axes, success={"within": 1}, bounds=(-3, 3), **SHORT)
    data.to_netcdf(tmp_path / "sweep.nc", engine="h5netcdf")
    loaded = xr.load_dataset(tmp_path / "sweep.nc")
    xr.testing.assert_identical(loaded, data)
    assert (loaded.objective, loaded.steps, loaded.key, loaded.noise) == ("well", 25, 3, "shared")
    assert json.loads(loaded.attrs["bounds"]) == [-3, 3]
    settings = json.loads(loaded["settings"].item())
    assert (
        aj.methods.METHODS[settings.pop("method")](energy=1, **settings).settings["friction"] == 1
    )
    assert (settings["matrix"], loaded["backend"].item()) == ("A2", "fused")


@pytest.mark.parametrize(
    ("axes", "options", "message"),
    [
        ({"enrgy": [1]}, {}, "did you mean 'energy'"),
        ({"threshold": [1]}, {}, "gle has no 'threshold'"),
        ({"method": ["gle", "sa"], "friction": [1]}, {}, "sa has no 'friction'"),
        ({"method": ["isa"]}, {}, "isa needs threshold"),
        ({"energy": [1], "temperature": [1]}, {}, "not both"),
        ({"centre": [1], "args[0]": [2]}, {"args": 0.0}, "two axes name the same"),
        ({"coupling": [[1]], "matrix": [{"matrix": "A1", "coupling": [2]}]}, {}, "two axes set"),
        ({"method": ["ksa", "gle"]}, {"record": {"trace": True}}, "different variables"),
        ({"energy": 1}, {}, "must be a list"),
        ({"energy": []}, {}, "must be a list"),
        ({"energy": [1, 1.0]}, {}, "repeats a value"),
        ({"friction": [1, -1]}, {}, "friction must not be negative"),
        ({}, {"success": {"within": 1, "on": "tail_mean"}}, "needs it recorded"),
        ({}, {"success": {"below": 1, "on": "position"}}, "unknown field for success"),
        ({}, {"success": {"within": 1, "of": [0, 0, 0]}}, "centre of the success region"),
    ],
)
def test_bad_sweeps_are_named(axes, options, message):
    with pytest.raises(
        ValueError if "needs threshold" not in message else TypeError, match=message
    ):
        aj.sweep(well, START, GLE, axes, **SHORT, **options)


def test_starts_can_be_an_axis():
    axes = {"init": {"left": [-2.0], "anywhere": "uniform", "right": lambda key: jnp.ones(1)}}
    job = jnp.sum, [0.0], aj.sa(step_size=1e-9, temperature=0), axes
    starts = aj.sweep(*job, steps=1, replicas=500, bounds=(-3, 3))["position"][..., 0]
    np.testing.assert_allclose(starts.sel(init=["left", "right"]).mean("replica"), [-2, 1])
    assert stats.kstest(starts.sel(init="anywhere"), stats.uniform(-3, 6).cdf).pvalue > 0.001
