"""A stored sweep that is asked for more, for less, or for another rule of success."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import annealjax as aj
from annealjax import files
from annealjax.engine.ensemble import Ensemble

STORED = Path(__file__).parents[1] / "stored"
SMALL = {
    "fun": aj.objectives.double_well,
    "x0": [1.0, 1.0],
    "annealer": aj.ksa(step_size=0.05, energy=1),
    "axes": {"energy": [0.3, 3], "method": ["ksa"]},
    "init": "uniform",
    "steps": 30,
    "replicas": 3,
    "success": {"below": 0.5},
    "record": {"tail_mean": 10, "first_hit": 0.0, "trace": "position", "every": 7},
    "block_size": 8,
    "backend": "fused",
}
WIDER = {"energy": [3, 1, 0.3], "method": ["sa", "ksa"]}
LARGE = {"axes": WIDER, "steps": 50, "replicas": 5}


def sweep(**changes):
    return aj.sweep(**SMALL | changes)


@pytest.fixture
def steps_taken(monkeypatch):
    """The range of steps of each block that runs."""
    spans, advance = [], Ensemble.advance

    def spy(self, steps, *rest, **options):
        # Each block also records four steps, by which changed code is noticed.
        if steps > 4:
            spans.append(range(self.step, self.step + steps))
        return advance(self, steps, *rest, **options)

    monkeypatch.setattr(Ensemble, "advance", spy)
    return spans


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("block-*")}


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"replicas": 5}, {"axes": WIDER}, {"steps": 50}, LARGE], ids=list)
def test_a_grown_sweep_equals_one_run_at_once(tmp_path, more):
    small, whole = sweep(out=tmp_path), sweep(**more)
    before = contents(tmp_path)
    xr.testing.assert_identical(sweep(out=tmp_path, **more), whole)
    assert before.items() <= (after := contents(tmp_path)).items()
    xr.testing.assert_identical(sweep(out=tmp_path), small)
    xr.testing.assert_identical(aj.load(tmp_path), whole)
    assert contents(tmp_path) == after


@pytest.mark.slow
def test_only_what_is_new_runs(tmp_path, steps_taken):
    sweep(out=tmp_path)
    sweep(out=tmp_path, steps=50)
    sweep(out=tmp_path, steps=50, replicas=4)
    sweep(out=tmp_path, steps=50, replicas=2, axes={"energy": [3], "method": ["ksa"]})
    assert steps_taken == [range(30), range(30, 50), range(50)]


@pytest.mark.parametrize(
    "rule",
    [{"within": 0.5, "of": -1}, {"below": 0}, lambda now: jnp.sum(now.state["velocity"]) > 0, None],
)
def test_a_new_rule_of_success_runs_nothing(tmp_path, steps_taken, rule):
    whole = sweep(success=rule)
    sweep(out=tmp_path)
    steps_taken.clear()
    xr.testing.assert_identical(sweep(out=tmp_path, success=rule), whole)
    xr.testing.assert_identical(aj.load(tmp_path), whole)
    assert not steps_taken


def test_another_value_under_an_old_label_is_refused(tmp_path):
    sweep(out=tmp_path, axes={"energy": {"hot": 3}})
    with pytest.raises(ValueError, match="axes"):
        sweep(out=tmp_path, axes={"energy": {"hot": 4, "cold": 1}})


@pytest.mark.slow
def test_growing_can_be_stopped_before_any_file_is_written(tmp_path, monkeypatch):
    """Each try writes a random few files more, as if it were killed there."""
    small, whole, random = sweep(out=tmp_path), sweep(**LARGE), np.random.default_rng(0)
    write, allowed, grown, kills = files.write_whole, [], None, 0

    def write_or_stop(path, writer):
        if not allowed.pop():
            raise KeyboardInterrupt
        return write(path, writer)

    monkeypatch.setattr(files, "write_whole", write_or_stop)
    while grown is None:
        allowed[:] = [False] + [True] * random.integers(1, 4)
        try:
            grown = sweep(out=tmp_path, **LARGE)
        except KeyboardInterrupt:
            kills += 1
            xr.testing.assert_identical(sweep(out=tmp_path), small)
            assert aj.load(tmp_path)["replica"].size in (3, 5)
    xr.testing.assert_identical(grown, whole)
    assert kills > 3


@pytest.mark.slow
def test_a_store_of_format_1_grows(tmp_path):
    def well(x):
        gap = x * x - 1
        return gap @ gap

    job = well, [1.0, -0.5], aj.iagle(step_size=0.05, energy=1, start_temperature=2)
    options = {"replicas": 4, "key": 7, "bounds": (-2, 2), "backend": "fused"}
    options["record"] = {"tail_mean": 20, "first_hit": 0.1, "trace": True, "every": 5}
    options |= {"axes": {"energy": [0.5, 1.0, 2.0]}, "success": {"below": 1}}
    shutil.copytree(STORED / "checkpointed-sweep", tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    for steps in 30, 50:
        grown, whole = (aj.sweep(*job, **options, steps=steps, out=x) for x in (tmp_path, None))
        xr.testing.assert_allclose(grown, whole, atol=1e-4)
    assert before.items() <= contents(tmp_path).items()


def test_a_grown_store_of_format_2_opens_and_grows(tmp_path, steps_taken):
    """It was run small, then with 4 replicas, and then judged by this rule."""
    grown = {"replicas": 4, "success": {"below": 0}}
    xr.testing.assert_allclose(aj.load(STORED / "grown"), sweep(**grown), atol=1e-5)
    shutil.copytree(STORED / "grown", tmp_path, dirs_exist_ok=True)
    whole = sweep(**grown, steps=50)
    steps_taken.clear()
    xr.testing.assert_allclose(sweep(**grown, steps=50, out=tmp_path), whole, atol=1e-5)
    assert set(steps_taken) == {range(30, 50)}


def test_a_length_that_was_abandoned_hides_no_finished_one(tmp_path):
    sweep(out=tmp_path, steps=90, shard="5/9")
    for steps in 30, 40:
        finished = sweep(out=tmp_path, steps=steps)
        sweep(out=tmp_path, steps=60, shard="5/9")
        xr.testing.assert_identical(aj.load(tmp_path), finished)
