"""Sweeps and tuning with groups; times to solution, paired differences, averages and retests."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from typer.testing import CliRunner

import annealjax as aj
from annealjax.cli import app
from annealjax.sweeps.statistics import wilson_interval
from annealjax.sweeps.storage import store, stored_sweep

KSA = aj.ksa(step_size=0.05, energy=0.6)
JOB = aj.objectives.alpine, np.float32([2, -1]), KSA
LADDER, POPULATION = aj.Exchange(size=4, hottest=5, every=3), aj.Resample(size=6, every=3)
SIZE = {"steps": 40, "replicas": 24}


@pytest.mark.slow
def test_each_cell_is_the_run_that_anneal_gives_in_blocks_of_any_size():
    axes = {"hottest": [2, 9], "size": [2, 4], "energy": [0.3, 1]}
    keywords = {"interaction": LADDER, "success": {"below": 0.3}, **SIZE}
    data = aj.sweep(*JOB, axes, **keywords)
    xr.testing.assert_equal(data, aj.sweep(*JOB, axes, **keywords, block_size=9))
    cell = data.sel(hottest=9, size=4, energy=1)
    ladder = aj.Exchange(size=4, hottest=9, every=3)
    run = aj.anneal(*JOB[:2], KSA.replace(energy=1), **SIZE, interaction=ladder)
    np.testing.assert_allclose(cell["position"], run.position, atol=1e-4)
    np.testing.assert_array_equal(cell["swap_rate"][:6], run.swap_rate)
    assert cell["swap_rate"][6:].isnull().all()
    wins = int((run.value <= 0.3).reshape(6, 4).any(1).sum())
    assert cell["success_rate"] == wins / 6
    assert (cell["success_low"], cell["success_high"]) == pytest.approx(wilson_interval(wins, 6))


@pytest.mark.slow
def test_interactions_and_metropolis_are_axes_and_are_stored(tmp_path, monkeypatch):
    axes = {"interaction": [None, POPULATION, LADDER], "metropolis": [False, True]}
    keywords = {"record": {"average": "value", "burn_in": 4}, "block_size": 12, **SIZE}
    data = aj.sweep(*JOB, axes, **keywords)
    run = aj.anneal(*JOB, **SIZE, interaction=POPULATION)
    cell = data.sel(interaction="resample", metropolis=False)
    np.testing.assert_array_equal(cell["log_partition"][:4], run.log_partition)
    assert cell["acceptance_rate"].isnull().all() and cell["swap_rate"].isnull().all()
    assert data["log_partition"].sel(interaction=["none", "exchange"]).isnull().all()

    # Two blocks stop at a checkpoint, and go on from that file.
    write = store.Store.write

    def write_and_stop(self, kind, *rest):
        write(self, kind, *rest)
        if kind == "checkpoint":
            raise KeyboardInterrupt

    monkeypatch.setattr(stored_sweep, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("annealjax.loops.pacing._FIRST_CHUNK_OPERATIONS", 1)
    for block in 6, 11:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(store.Store, "write", write_and_stop)
            aj.sweep(*JOB, axes, **keywords, out=tmp_path, shard=(block, 12))
    monkeypatch.undo()
    xr.testing.assert_equal(aj.sweep(*JOB, axes, **keywords, out=tmp_path), data)
    data.to_netcdf(tmp_path / "data.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "data.nc"), data)


def test_a_store_tells_interactions_apart(tmp_path):
    aj.sweep(*JOB, {}, **SIZE, interaction=LADDER, out=tmp_path)
    for other in None, POPULATION, aj.Exchange(size=4, hottest=5, every=4):
        with pytest.raises(ValueError, match=r"differ|where this one has"):
            aj.sweep(*JOB, {}, **SIZE, interaction=other, out=tmp_path)


def test_the_objectives_own_arguments_keep_their_names():
    def fun(x, interaction, size):
        return interaction * size + x**2

    axes = {"interaction": [1.0, 2.0], "size": [10.0, 20.0]}
    data = aj.sweep(fun, 0.0, KSA, axes, args=(1.0, 1.0), steps=1)
    assert data["best_value"].values.squeeze().tolist() == [[10, 20], [20, 40]]


def test_standard_errors_count_groups():
    """Copies make members alike, so an error that counted them would be several times too small."""
    job = lambda x: 4 * (x**2 - 1) ** 2 + x, 0.0, aj.sa(step_size=0.01, energy=0.3)
    keywords = {"steps": 100, "replicas": 32 * 64, "interaction": aj.Resample(size=64, every=5)}
    slopes = [aj.sensitivity(*job, "energy", key=key, **keywords)["energy"] for key in range(40)]
    spread = np.std([each.mean for each in slopes], ddof=1)
    assert 0.7 < spread / np.sqrt(np.mean([each.stderr**2 for each in slopes])) < 1.4


@pytest.mark.slow
def test_the_hottest_rung_is_tuned_and_differenced():
    def crossings(run):
        return -run.round_trips

    job = lambda x: x @ x, np.zeros(8), aj.sa(step_size=0.3, temperature=1)
    keywords = {"steps": 300, "replicas": 128, "measure": crossings}
    keywords["interaction"] = aj.Exchange(size=4, hottest=20, every=2)
    slope = aj.sensitivity(*job, "hottest", width=0.5, **keywords)["hottest"]
    assert slope.mean > 4 * slope.stderr
    tuned = aj.tune(*job, "hottest", iterations=4, **keywords)
    assert tuned.improved and 1 < tuned.annealer.interaction.hottest < 10
    with pytest.raises(ValueError, match="cannot see copies"):
        aj.sensitivity(*job, "hottest", estimator="pathwise", **keywords)


def hits_of(first_hit, diverged_step=-1, **groups):
    fields = {"first_hit": first_hit, "diverged_step": diverged_step + 0 * np.array(first_hit)}
    fields["diverged"] = fields["diverged_step"] >= 0
    return xr.Dataset({k: ("replica", v) for k, v in fields.items()} | groups, attrs={"steps": 100})


def test_time_to_solution_by_hand():
    runs = np.log(0.01) / np.log([3 / 4, 1 / 2])
    times = aj.time_to_solution(hits_of([10, 40, -1, 5], np.array([-1, -1, -1, 7])), [4, 10, 100])
    np.testing.assert_allclose(times["time"], [np.inf, 10 * runs[0], 100 * runs[1]])
    assert (times["low"] < times["time"]).all() and (times["time"] <= times["high"]).all()
    pairs = aj.time_to_solution(hits_of([10, 40, -1, 50], group_size=2, rungs=1), [10, 100])
    np.testing.assert_allclose(pairs["time"], [2 * 10 * runs[1], 2 * 100])


def test_the_interval_of_a_time_covers_the_truth():
    random = np.random.default_rng(0)
    hits = random.geometric(0.004, (1000, 150))
    data = hits_of(hits[0]).assign(first_hit=(("seed", "replica"), np.where(hits > 100, -1, hits)))
    times, truth = aj.time_to_solution(data, 100), np.log(0.01) / np.log(0.996)
    assert 0.92 < ((times["low"] < truth) & (truth < times["high"])).mean() < 0.98


def test_a_run_has_the_times_of_its_sweep():
    keywords = {"record": {"first_hit": 0.2}, "interaction": LADDER, **SIZE}
    ours = aj.time_to_solution(aj.anneal(*JOB, **keywords))
    xr.testing.assert_equal(ours, aj.time_to_solution(aj.sweep(*JOB, {}, **keywords)))
    assert ours["rate"][-1] > 0 and ours["length"][-1] == 40


def test_a_paired_difference_is_scipys_and_is_narrower_for_shared_noise():
    axes, keywords = {"energy": [0.5, 0.6]}, {"steps": 40, "replicas": 200}
    data = aj.sweep(*JOB, axes, **keywords)
    found = aj.paired_difference(data.sel(energy=0.6), data.sel(energy=0.5), "value")
    expected = stats.ttest_rel(*data["value"].values[::-1].astype(float)).confidence_interval()
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected))
    apart = aj.sweep(*JOB, axes, **keywords, shared_noise=False)
    wide = aj.paired_difference(apart, apart.sel(energy=0.5), "value").sel(energy=0.6)
    assert wide["high"] - wide["low"] > 3 * (found["high"] - found["low"])
    runs = [aj.anneal(*JOB, **SIZE, interaction=each) for each in (LADDER, POPULATION)]
    found = aj.paired_difference(*runs)
    bests = [
        run.best_value.reshape(-1, n).min(1).mean() for run, n in zip(runs, (4, 6), strict=True)
    ]
    assert found["pairs"] == 2 and found["mean"] == pytest.approx(
        float(bests[0] - bests[1]), abs=1e-6
    )


@pytest.mark.slow
def test_cells_are_compared_alike_however_they_were_selected():
    axes = {"interaction": {"no": None, "ladder": LADDER, "all": aj.Resample(size=24)}}
    data = aj.sweep(*JOB, axes, **SIZE, record={"first_hit": 0.2, "trace": ["temperature"]})
    alone, ladder = data.sel(interaction="no"), data.sel(interaction="ladder")
    found = aj.paired_difference(data, alone)
    assert found["pairs"].values.tolist() == [24, 6, 1] and found["low"][2].isnull()
    one = aj.paired_difference(data.isel(interaction=[1]), data.isel(interaction=[0]))
    assert one["low"] == found["low"][1] == aj.paired_difference(ladder, alone)["low"]
    kept = aj.time_to_solution(data.where(data["group_size"] == 4, drop=True))
    np.testing.assert_array_equal(kept["time"][0], aj.time_to_solution(ladder)["time"])
    assert (
        aj.paired_difference(ladder.isel(replica=slice(12)), ladder.isel(replica=slice(12, 24)))[
            "pairs"
        ]
        == 3
    )
    with pytest.raises(ValueError, match="whole groups of 4"):
        aj.time_to_solution(ladder.isel(replica=slice(10)))
    [line] = aj.plots.traces(ladder, field="temperature").axes[0].lines
    np.testing.assert_allclose(line.get_ydata()[-1], KSA.temperature(39), rtol=1e-5)


@pytest.mark.parametrize("shares", [(0.02, 0.01), (0.3, 0.1)])
def test_the_interval_of_a_difference_in_rates_covers_the_truth(shares):
    draws, dims = np.random.default_rng(0).random((2000, 80)), ("seed", "replica")
    sides = draws < shares[0], draws > 1 - shares[1]
    first, second = (
        xr.Dataset({"success": (dims, x), "diverged": (dims, x & False)}) for x in sides
    )
    found, truth = aj.paired_difference(first, second), shares[0] - shares[1]
    assert ((found["low"] < truth) & (truth < found["high"])).mean() > 0.935


@pytest.mark.exhaustive
def test_an_average_is_the_mean_of_the_trace(backend):
    def moments(snapshot):
        return {"square": snapshot.position**2, "left": snapshot.position[0] < 2}

    record = {"trace": moments, "average": moments, "burn_in": 7}
    run = aj.resume(aj.anneal(*JOB, **SIZE, record=record, backend=backend), steps=9)
    for name, trace in run.trace.items():
        np.testing.assert_allclose(run.average[name], np.float64(trace)[:, 8:].mean(1), rtol=1e-6)
    assert np.isnan(aj.anneal(*JOB, steps=7, record=record).average["left"]).all()
    with pytest.raises(ValueError, match="leaves no steps"):
        aj.sweep(*JOB, {}, steps=7, record=record)


def test_success_may_be_a_function_and_a_store_follows_its_changes(tmp_path):
    def sweep(limit):
        def near(snapshot):
            return jnp.linalg.norm(snapshot.position) < limit

        return aj.sweep(*JOB, {"energy": [0.1, 1]}, **SIZE, success=near, out=tmp_path)

    data = sweep(2.5)
    np.testing.assert_array_equal(data["success"], np.linalg.norm(data["position"], axis=-1) < 2.5)
    assert 0 < data["success"].mean() < 1
    np.testing.assert_array_equal(
        sweep(2)["success"], np.linalg.norm(data["position"], axis=-1) < 2
    )


@pytest.mark.slow
def test_a_retest_scores_the_best_cell_on_the_next_key():
    axes, keywords = {"energy": [1e-4, 1, 1e3]}, {"steps": 200, "success": {"below": 0.5}}
    keywords["record"] = {"first_hit": 0.01}
    data = aj.sweep(*JOB, axes, **keywords, replicas=40, retest=100)
    best = data["energy"][data["success_rate"].argmax("energy")]
    again = aj.sweep(*JOB, {"energy": [best.item()]}, **keywords, replicas=100, key=1)
    assert data["retest.energy"] == best and data["retest.success_low"] == again["success_low"]
    timed = aj.sweep(
        *JOB, axes, **keywords, replicas=40, retest={"replicas": 9, "by": "time_to_solution"}
    )
    highs = aj.time_to_solution(timed)["high"].min("length")
    assert timed["retest.energy"] == highs.idxmin() and timed["retest.time_to_solution"] > 0


STUDY = """
objective = "alpine"
start = [2, -1]
steps = 40
replicas = 24
success = "rule.py:low"
record = { first_hit = 0.2 }
retest = { replicas = 48, by = "time_to_solution" }

[defaults]
method = "ksa"
step_size = 0.05

[sweep.population]
interaction = "Resample"
size = 6
every = 3
temperature = [{ geometric = [2, 0.1] }, { knots = [[0, 2], [10, 2], [40, 0.5]] }]

[sweep.ladder]
interaction = "exchange"
size = 4
hottest = [2, 5]
metropolis = true
temperature = { geometric = [1, 0.1] }

[plot.times]
kind = "times_to_solution"
sweeps = "*.retest"
"""


def run_study(folder, text):
    (folder / "rule.py").write_text("def low(s): return s.value < 0.3")
    (folder / "study.toml").write_text(text)
    return CliRunner().invoke(
        app, ["run", str(folder / "study.toml"), "--out", str(folder / "out")]
    )


@pytest.mark.slow
def test_a_study_file_says_all_of_it(tmp_path):
    result = run_study(tmp_path, STUDY)
    assert result.exit_code == 0 and "time to" in result.stdout, result.stderr
    cell = aj.load(tmp_path / "out", "population").sel(temperature="2 to 0.1")
    annealer = KSA.replace(temperature=aj.Knots([0, 40], [2, 0.1]))
    run = aj.anneal(*JOB[:2], annealer, **SIZE, interaction=POPULATION)
    np.testing.assert_array_equal(cell["log_partition"], run.log_partition)
    np.testing.assert_array_equal(cell["success"], run.value < 0.3)
    settings = json.loads(aj.load(tmp_path / "out", "ladder")["settings"].item())
    assert (settings["interaction"], settings["metropolis"]) == ("exchange", True)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size = 6", "", "needs the key 'size'"),
        ("size = 6", "size = 5", "multiple of the group size 5"),
        ("every = 3", "hottest = 3", "'hottest' belongs to an interaction"),
        ('"Resample"', '"resampel"', "did you mean 'resample'"),
        ("[1, 0.1]", "[1]", "geometric = [first, last]"),
        ("[1, 0.1]", "[1, 0]", "must be positive"),
        ("replicas = 48", "replicas = 50", "multiple of the group size"),
        ("first_hit = 0.2", "tail_mean = 2", "needs first hits"),
    ],
)
def test_a_studys_mistakes_are_named_before_it_runs(old, new, message, tmp_path):
    result = run_study(tmp_path, STUDY.replace(old, new))
    assert result.exit_code == 1 and message in result.stderr and not (tmp_path / "out").exists()
