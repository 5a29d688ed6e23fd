"""Real processes, killed at random moments."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import annealjax as aj
from annealjax.cli import app

pytestmark = pytest.mark.slow

STUDY = """
objective = "alpine"
dimension = 6
start = "uniform"
steps = 600_000
replicas = 16
block_size = 32
record = { tail_mean = 400_000, trace = "value", every = 50_000 }

[sweep.only]
method = "ksa"
step_size = 0.02
energy = { from = 0.1, to = 3, count = 40 }
"""
# Checkpoints come after every chunk, in place of once a minute. A shell's background job would
# pass on its deafness to SIGINT.
COMMAND = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from annealjax import cli
from annealjax.sweeps.storage import stored_sweep
stored_sweep.CHECKPOINT_SECONDS = 0.03
cli.main()
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"
    path.write_text(STUDY)
    result = CliRunner().invoke(app, ["run", str(path), "--out", str(path.parent / "whole")])
    assert result.exit_code == 0, result.stderr
    return path


@pytest.fixture
def launch(study, tmp_path):
    processes = []

    def start(*options):
        arguments = [sys.executable, "-c", COMMAND, "run", study, "--out", tmp_path, *options]
        processes.append(subprocess.Popen(arguments, stdout=subprocess.DEVNULL))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


def wait_for_blocks(folder, count, process):
    while len(list(folder.glob("*/block-*"))) < count:
        assert process.poll() is None
        time.sleep(0.005)


def assert_whole(study, folder):
    xr.testing.assert_identical(aj.load(folder), aj.load(study.parent / "whole"))


def test_a_sweep_outlives_every_signal(study, launch, tmp_path):
    random = np.random.default_rng(0)
    for number in [signal.SIGKILL, signal.SIGTERM, signal.SIGINT] * 2:
        done, process = len(list(tmp_path.glob("*/block-*"))), launch()
        wait_for_blocks(tmp_path, done + 1, process)
        time.sleep(random.uniform(0, 0.1))
        process.send_signal(number)
        assert process.wait(60) != 0
        assert 0 < aj.load(tmp_path)["missing"].mean() < 1
    assert launch().wait(120) == 0
    assert_whole(study, tmp_path)


def hosts(launch, count):
    return [launch(f"--processes={count}", f"--rank={rank}") for rank in range(count)]


def test_two_hosts_give_one_hosts_result(study, launch, tmp_path):
    assert [process.wait(120) for process in hosts(launch, 2)] == [0, 0]
    assert_whole(study, tmp_path)


def test_two_hosts_of_which_one_dies_resume_as_three(study, launch, tmp_path):
    first, second = hosts(launch, 2)
    wait_for_blocks(tmp_path, 2, first)
    first.kill()
    assert second.wait(120) == 0
    missing = aj.load(tmp_path)["missing"].all("replica").values.reshape(-1, 2, 2)
    assert missing[:, 0].any() and not missing[:, 1].any()
    assert [process.wait(120) for process in hosts(launch, 3)] == [0, 0, 0]
    assert_whole(study, tmp_path)
