"""Studies that grow, train on minibatches, keep their search and draw other kinds of file."""

import numpy as np
import pytest
import xarray as xr

import annealjax as aj
from annealjax.study import bundled

STUDY = """
objective = "double_well"
start = [1.0, 1.0]
steps = 100
replicas = 4
success = { below = 0.6 }
defaults = { step_size = 0.05 }

[sweep.small]
method = "ksa"
energy = [0.1, 1]
friction = [0.5, 1.0]
"""


@pytest.mark.slow
def test_a_study_grows_and_a_smaller_one_leaves_it_whole(run, tmp_path):
    larger = STUDY.replace("steps = 100", "steps = 150").replace("replicas = 4", "replicas = 6")
    larger = larger.replace("[0.5, 1.0]", "[0.5, 1.0, 2.0]").replace("0.6", "0.1")
    larger += '[sweep.other]\nmethod = "sa"\nenergy = 1\n'
    for text, out in (STUDY, "out"), (larger, "out"), (larger, "once"):
        assert (result := run(text, out=out)).exit_code == 0, result.stderr
    whole = aj.load(tmp_path / "once", "small")
    xr.testing.assert_equal(aj.load(tmp_path / "out", "small"), whole)
    summaries = [(tmp_path / name / "summary.csv").read_text() for name in ("out", "once")]
    assert summaries[0] == summaries[1]
    assert (result := run(larger.replace("replicas = 6", "replicas = 2"))).exit_code == 0, (
        result.stderr
    )
    xr.testing.assert_equal(aj.load(tmp_path / "out", "small"), whole)
    assert xr.open_dataset(tmp_path / "out" / "small.nc").sizes["replica"] == 6


@pytest.mark.slow
def test_the_training_study_learns_and_names_its_best_cell(run, tmp_path):
    text = bundled.path_of("training").read_text().replace("replicas = 32", "replicas = 2")
    assert (result := run('format = "svg"\n' + text)).exit_code == 0, result.stderr
    results = aj.load(tmp_path / "out")
    settings = aj.annealer_of(results).settings
    best = results.sel({x: settings[x] for x in ("learning_rate", "temperature")}, method="nearest")
    assert best["best_value"].median() == results["best_value"].median("replica").min() < 0.05
    assert b"<svg" in (tmp_path / "out" / "training.svg").read_bytes()


def test_a_ramp_and_data_come_from_the_file(run, tmp_path):
    code = "def loss(x, rows, weight): return weight * ((x - rows) ** 2).mean() / 2\n"
    (tmp_path / "model.py").write_text(code + "def data(): return [3.0] * 5\n")
    text = """
    objective = "model.py:loss"
    start = [0.0]
    steps = 2
    args = [{ minibatch = "model.py:data", size = 2 }, { ramp = { geometric = [1, 4] } }]
    sweep.one = { method = "sa", learning_rate = 0.25, temperature = 0 }
    """
    assert (result := run(text)).exit_code == 0, result.stderr
    np.testing.assert_allclose(aj.load(tmp_path / "out")["position"], 3 - 3 * 0.75 * 0.5, 1e-5)


@pytest.mark.parametrize("kind", ["traces", "times_to_solution"])
def test_a_plot_of_what_is_not_recorded_is_refused_before_the_run(run, tmp_path, kind):
    result = run(STUDY + f'[plot.late]\nkind = "{kind}"\n')
    assert result.exit_code == 1 and "record" in result.stderr
    assert not list(tmp_path.glob("out/*.blocks"))


@pytest.mark.slow
def test_a_smaller_request_leaves_the_retest_whole_and_a_new_file_may_judge(run, tmp_path):
    (tmp_path / "rule.py").write_text("def low(now): return now.value < 0.3")
    first = "retest = { replicas = 50 }" + STUDY.replace("{ below = 0.6 }", '"rule.py:low"')
    smaller = first.replace("50", "5"), first.replace("100", "20").replace("[0.1, 1]", "[1]")
    assert [run(text).exit_code for text in (STUDY, first, *smaller)] == [0] * 4
    whole, retest = (aj.load(tmp_path / "out", name) for name in ("small", "small.retest"))
    assert (whole.steps, retest.steps, retest.sizes["replica"]) == (100, 100, 50)
    np.testing.assert_array_equal(whole["success"], whole["value"] < 0.3)
