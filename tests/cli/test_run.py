"""`annealjax run`, as users type it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import annealjax as aj
from annealjax.progress import Progress
from annealjax.study import bundled
from annealjax.study.study import Study

STUDY = """
objective = "double_well"
dimension = 2
start = 1.0
steps = 100
replicas = 4
success = { below = 0.6 }
defaults = { step_size = 0.05 }

[sweep.small]
method = "ksa"
energy = { from = 0.1, to = 10, count = 3, log = true }
friction = [0.5, 1.0]
"""


def expected_values():
    axes = {"energy": [0.1, 1, 10], "friction": [0.5, 1.0]}
    annealer = aj.ksa(step_size=0.05, energy=1)
    return aj.sweep(aj.objectives.double_well, [1, 1], annealer, axes, steps=100, replicas=4)[
        "value"
    ]


def test_a_study_gives_the_librarys_results_a_summary_and_a_picture(run, tmp_path):
    result = run(STUDY)
    assert result.exit_code == 0
    assert "small: 6 × 4 replicas on fused, 0 diverged" in result.stdout
    xr.testing.assert_allclose(
        xr.load_dataset(tmp_path / "out/small.nc")["value"], expected_values()
    )
    assert (tmp_path / "out/study.png").read_bytes().startswith(b"\x89PNG")


def test_a_file_as_people_save_it_gives_the_same_results(run, tmp_path):
    typed = STUDY.replace("steps = 100", "Steps = 1e2").replace("ksa", "KSA").replace("1.0", "1")
    typed = typed.replace("double_well", "Double-Well").replace("step_size", "Step_Size")
    assert run("\ufeff" + typed.replace("\n", "\r\n")).exit_code == 0
    xr.testing.assert_allclose(
        xr.load_dataset(tmp_path / "out/small.nc")["value"], expected_values()
    )


@pytest.mark.slow
def test_a_users_objective_args_matrices_and_float64(run, tmp_path):
    (tmp_path / "model.py").write_text(
        "def energy(x, centre):\n    return ((x - centre) ** 2).sum()\n"
    )
    result = run("""
        title = 'costs $5 [red] and $\\x'
        objective = "model.py:energy"
        dimension = 2
        start = "uniform"
        bounds = [-3, 3]
        args = [0.0]
        steps = 2000
        dtype = "float64"
        [sweep."../$a_$ [/b]"]
        method = ["gle", "iagle"]
        step_size = 0.1
        temperature = 0
        damping = "constant"
        lift = 0
        centre = { one = [1, 1], other = [0.1, -2] }
        matrix = { mine = [[2, 0], [1, 1]], theirs = "A2" }
    """)
    assert "../$a_$ [/b]: 8 × 1 replicas" in result.stdout, result.stderr
    [stored] = (tmp_path / "out").glob("*.nc")
    ends = xr.load_dataset(stored)["position"].sel(centre="other", matrix="mine")
    np.testing.assert_allclose(ends, [[[0.1, -2]]] * 2, atol=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replicas", "replica", "did you mean 'replicas'"),
        ("friction", "fricton", "[sweep.small]: unknown key 'fricton'; did you mean 'friction'"),
        ("friction", "strength", "ksa has no 'strength'"),
        ("step_size", "stepsize", "did you mean 'step_size'"),
        ("{ step_size", "{ lift = 2, step_size", "no sweep uses 'lift'"),
        ("double_well", "doublewell", "did you mean 'double_well'"),
        ("double_well", "missing.py:f", "there is no file"),
        ('"ksa"', '"kinetic"', "unknown method 'kinetic'"),
        ("steps = 100", "steps = -1", "steps must be at least 1"),
        ("steps = 100", "steps = true", "steps must be a whole number"),
        ("steps = 100", "", "the key 'steps' is missing"),
        ("steps = 100", "steps = ", "line 5"),
        ("start = 1.0", "start = [1, 2, 3]", "start has 3 coordinates"),
        ("[0.5, 1.0]", "[0.5, -1]", "friction must not be negative"),
        ("[0.5, 1.0]", '"high"', "friction must be made of real numbers"),
        ("from = 0.1", "from = 0", "in the range of energy, a log range needs positive ends"),
        (
            "[0.5, 1.0]",
            "{ start = 1, stop = 5, num = 3 }",
            "range of friction, unknown key 'start'",
        ),
        ("[0.5, 1.0]", "true", "friction must be made of real numbers"),
        ("replicas = 4", "retest = { replicas = 1e12 }", "at most 2,147,483,647 replicas"),
        ("100\nreplicas = 4", "2e8\nreplicas = 1e6\nrecord = { trace = 'value' }", "PB of disk"),
        ("below", "beneath", "unknown key of success"),
        ("replicas = 4", "record = { tail_mean = 500 }", "more than the 100 steps"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_written(run, tmp_path, old, new, message):
    result = run(STUDY.replace(old, new))
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_an_error_in_an_objective_shows_the_users_line(run, tmp_path):
    (tmp_path / "model.py").write_text("def energy(x):\n    return x.total()\n")
    result = run(STUDY.replace("double_well", "model.py:energy"))
    assert "model.py, line 2: return x.total()\nAttributeError" in result.stderr


def test_another_studys_results_are_kept_unless_asked(run, tmp_path):
    assert run(STUDY).exit_code == run(STUDY).exit_code == 0
    stored, other = (
        (tmp_path / "out/small.nc").read_bytes(),
        STUDY.replace("start = 1.0", "start = 2.0"),
    )
    assert "a different study, which differs in start in [sweep.small]" in run(other).stderr
    assert (tmp_path / "out/small.nc").read_bytes() == stored
    assert run(other, "--overwrite").exit_code == 0
    assert run(other.replace("100", "50"), "--overwrite").exit_code == 0
    assert xr.load_dataset(tmp_path / "out/small.nc").steps == 50


def test_a_study_in_which_every_replica_diverges_fails(run):
    result = run(STUDY.replace("0.05", "5.0"))
    assert (result.exit_code, "every replica diverged" in result.stderr) == (1, True)


# Shares of 16 runs from an independent implementation, for E = 0.03, 0.1, 0.3, 1 and 3.
INDEPENDENT = {
    "kinetic": [[0] * 4, [0] * 4, [0.62, 0, 0, 0], [0.38, 0.5, 0.38, 0], [0] * 4],
    "generalized": [
        *([0, 0, 0.5, 0.88], [0, 0, 0.81, 0.31], [0, 1, 0.94, 0]),
        *([0.56, 0.81, 0.62, 0.19], [0, 0.06, 0, 0]),
    ],
}


@pytest.mark.slow
def test_the_alpine_study_agrees_with_an_independent_implementation(tmp_path):
    header = bundled.studies()["alpine"].read_text().partition("[sweep")[0]
    (tmp_path / "table.toml").write_text(
        header.replace("replicas = 20", "replicas = 128")
        + """
        [sweep.kinetic]
        method = "ksa"
        energy = [0.03, 0.1, 0.3, 1, 3]
        friction = [0.003, 0.01, 0.03, 0.1]
        [sweep.generalized]
        method = "gle"
        energy = [0.03, 0.1, 0.3, 1, 3]
        strength = [0.1, 0.3, 1, 3]
        """
    )
    for name, sweep in Study(tmp_path / "table.toml").sweeps.items():
        data = sweep.run(Progress("", 0, show=False)).sel(criterion="position")
        ours = data["success"].sum("replica").transpose("energy", ...).values.ravel()
        for count, share in zip(ours, np.ravel(INDEPENDENT[name]), strict=True):
            theirs = round(16 * share)
            assert stats.fisher_exact([[count, 128 - count], [theirs, 16 - theirs]]).pvalue > 1e-3


def test_the_wheel_finds_a_bundled_study_outside_the_checkout(tmp_path):
    root = Path(__file__).parents[2]
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=root, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path, "zip")
    script = "from annealjax.study.study import Study; print(Study.open('Alpine').path)"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert Path(found.strip()) == tmp_path / "annealjax/configs/alpine.toml"


def test_a_dry_run_prints_the_needs_and_writes_nothing(run, tmp_path):
    result = run(STUDY.replace("replicas = 4", "replicas = 1e5\nblock_size = 5e4"), "--dry-run")
    # A replica keeps four coordinates, two values, a step and two flags, in two files. Its state
    # takes 76 bytes more.
    assert re.search(r"small +6 +100,000 +12 +[\d.]+ MB +81\.6 MB +0:00:\d\d", result.stdout)
    assert not (tmp_path / "out").exists()


def test_the_last_task_of_a_job_array_writes_the_results(run, tmp_path):
    study = STUDY.replace("replicas = 4", "replicas = 4\nblock_size = 8\nretest = { replicas = 2 }")
    assert "1 blocks are left" in run(study, "--shard", "0/2").stdout
    assert aj.load(tmp_path / "out")["missing"].sum() == 8
    assert "Wrote" in run(study, "--shard", "1/2").stdout
    xr.testing.assert_allclose(aj.load(tmp_path / "out", "small")["value"], expected_values())
    xr.testing.assert_allclose(aj.load(tmp_path / "out/small.nc")["value"], expected_values())
    with pytest.raises(ValueError, match=r"small, small\.retest"):
        aj.load(tmp_path / "out")


def test_changed_data_behind_an_objective_is_refused(run, tmp_path):
    lines = [
        "import numpy",
        "c = numpy.loadtxt(__file__ + '.txt')",
        "f = lambda x: (x * x - c * x).sum()",
    ]
    (tmp_path / "model.py").write_text("\n".join(lines))
    study, data = STUDY.replace("double_well", "model.py:f"), tmp_path / "model.py.txt"
    data.write_text("1 2")
    assert run(study).exit_code == 0
    data.write_text("1 3")
    assert "different objective" in run(study).stderr
    shutil.rmtree(tmp_path / "out/small.blocks")
    assert "different objective" in run(study).stderr
    assert run(study, "--overwrite", "--shard", "1/2").exit_code == 0
    assert aj.load(tmp_path / "out")["missing"].all()
