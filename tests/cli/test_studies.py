"""The bundled studies, and what they use of the format: problems, retests and plots."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import annealjax as aj
from annealjax.cli import app
from annealjax.study import bundled, figures
from annealjax.study.study import Study


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_studies_are_listed_and_printed():
    listed = [line.split()[0] for line in invoke("studies").stdout.splitlines()]
    assert listed == list(bundled.studies())
    assert invoke("studies", "Alpine").stdout == bundled.path_of("alpine").read_text()
    assert "did you mean 'alpine'" in invoke("studies", "alpin").stderr


@pytest.mark.parametrize(
    "name", ["alpine", "ackley", "rastrigin", "exploration", "landscape", "tune"]
)
@pytest.mark.slow
def test_a_short_copy_of_each_study_runs_and_redraws(name, tmp_path):
    text = re.sub(r"steps = \S+", "steps = 10_000", invoke("studies", name).stdout)
    (tmp_path / "copy.toml").write_text(re.sub(r"replicas = \S+", "replicas = 2", text))
    result = invoke("run", tmp_path / "copy.toml", "--out", tmp_path / "out")
    assert result.exit_code == 0, result.stderr
    pictures = {path: path.read_bytes() for path in (tmp_path / "out").glob("*.png")}
    for path in [*pictures, tmp_path / "copy.toml"]:
        path.unlink()
    assert invoke("plot", tmp_path / "out").stdout.count("Wrote") == len(pictures) > 0
    assert all(path.read_bytes() == content for path, content in pictures.items())


@pytest.mark.slow
def test_the_methods_study_gives_every_method_the_same_budget():
    study = Study.open("methods")
    cells = [len(each.batches) * each.grid.cells * each.replicas for each in study.sweeps.values()]
    assert (len(cells), len(set(cells))) == (156, 1)
    assert [len(panel.sweeps) for panel in figures.planned(study)["methods"]] == [12] * 13


PROBLEMS = """
steps = 300
replicas = 8
retest = { replicas = 40 }
defaults = { step_size = 0.05, energy = { "=hot" = 3.0, cold = 0.01 } }
problem.one = { objective = "double_well", start = [1.0], success = { below = 0 } }
problem.two = { objective = "choi", start = [1.7], success = { below = -1 }, step_size = 0.1 }
sweep.kinetic = { method = "ksa", friction = [0.3, 1] }
plot.rates = { kind = "success_rates", sweeps = "*.retest" }
"""


@pytest.mark.slow
def test_problems_retests_and_the_summary(tmp_path):
    (tmp_path / "study.toml").write_text(PROBLEMS)
    assert invoke("run", tmp_path / "study.toml", "--out", tmp_path).exit_code == 0
    table = pd.read_csv(tmp_path / "summary.csv").set_index("sweep")
    tuned, [again] = table.loc["two.kinetic"], table.loc[["two.kinetic.retest"]].itertuples()
    assert (
        tuned["success_rate"].iloc[0] == tuned["success_rate"].max() > tuned["success_rate"].min()
    )
    assert (again.energy, again.friction) == ("'=hot", tuned["friction"].iloc[0])
    annealer, axes = aj.ksa(step_size=0.1, energy=1), {"energy": [3], "friction": [again.friction]}
    fresh = aj.sweep(aj.objectives.choi, [1.7], annealer, axes, steps=300, replicas=40, key=1)
    stored = xr.load_dataset(tmp_path / "two.kinetic.retest.nc")
    np.testing.assert_array_equal(stored["value"], fresh["value"])
    (tmp_path / "study.toml").write_text(PROBLEMS.replace("two", "other"))
    assert invoke("run", tmp_path / "study.toml", "--out", tmp_path, "--overwrite").exit_code == 0
    assert not list(tmp_path.glob("two.*"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("success_rates", "succes_rates", "did you mean 'success_rates'"),
        ("*.retest", "three.*", "no sweep matches"),
        ('"success_rates"', '"failure_curves"', "needs the key 'level'"),
        ("sweeps =", "sweep =", "did you mean 'sweeps'"),
    ],
)
def test_a_wrong_plot_is_refused_before_the_run(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(PROBLEMS.replace(old, new))
    assert message in invoke("run", tmp_path / "study.toml", "--out", tmp_path / "out").stderr
    assert not (tmp_path / "out").exists()


NEIGHBOURS = """
start = [1.0]
steps = 5
args = [0.0]
record = { trace = "position" }
problem.a.objective = "a/model.py:f"
problem.b.objective = "b/model.py:f"
defaults = { step_size = 0.1, temperature = 0 }
sweep.s = { method = "sa", k = { from = 0.1, to = 0.5, count = 5 } }
plot.u = { kind = "landscape", sweeps = "b.s", bounds = [0, 2], select = { k = 0.3 } }
"""


def test_models_keep_their_own_neighbours_and_edits_are_noticed(tmp_path):
    for folder, level in {"a": 0, "b": 100}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "level.py").write_text(f"LEVEL = {level}")
        model = "from level import LEVEL\ndef f(x, k): return (x[0] - 1) ** 2 + LEVEL + k"
        (tmp_path / folder / "model.py").write_text(model)
    path, out = tmp_path / "study.toml", tmp_path / "out"
    path.write_text(NEIGHBOURS)
    assert invoke("run", path, "--out", out).exit_code == 0
    results = {name: xr.load_dataset(out / f"{name}.nc") for name in ("a.s", "b.s")}
    assert [data["value"].min() for data in results.values()] == pytest.approx([0.1, 100.1])
    [(_, figure)] = figures.drawn(Study(path), results)
    assert figure.axes[0].lines[0].get_ydata().min() == pytest.approx(100.3)
    path.write_text(NEIGHBOURS.replace("plot.u", "plot.renamed"))
    assert "renamed.png" in invoke("plot", out).stdout
    (tmp_path / "b/level.py").write_text("LEVEL = 7.25")
    assert "level.py has changed" in invoke("plot", out).stderr
    assert (
        "a different study, which differs in level.py" in invoke("run", path, "--out", out).stderr
    )
