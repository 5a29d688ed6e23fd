"""Quotas, launchers and shared file systems, and files in the folder that are not ours."""

import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pandas as pd
import pytest
from typer.testing import CliRunner

import annealjax as aj
from annealjax import quotas
from annealjax.cli import app, hosts
from annealjax.sweeps import dataset

STUDY = """
objective = "rastrigin"
dimension = 2
start = 2.5
steps = 20
dtype = "float64"
[sweep.k]
method = "ksa"
step_size = 0.02
energy = [1000000.25, 1000000.5]
"""


@pytest.fixture
def run(tmp_path):
    def invoke(text, *options):
        (tmp_path / "study.toml").write_text(text)
        arguments = ["run", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out"), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return invoke


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_our_own_files_are_replaced(run, tmp_path):
    out, plot = tmp_path / "out", '[plot.mine]\nkind = "heat_map"\n'
    assert run(STUDY).exit_code == 0
    shutil.copytree(out / "k.blocks", out / "copy.blocks")
    mine = dict.fromkeys(["my.blocks/notes.txt", "k.blocks/notes.txt", "mine.png"], "mine")
    write(out, mine)
    assert "mine.png, which no study here wrote" in run(STUDY + plot).stderr
    assert "mine.png, which no study" in CliRunner().invoke(app, ["plot", str(out)]).stderr
    assert run(STUDY.replace("sweep.k", "sweep.other"), "--overwrite").exit_code == 0
    assert {name: (out / name).read_text() for name in mine} == mine
    assert (out / "copy.blocks/manifest.json").exists() and not list(out.glob("k.*/*.npz"))


def test_summaries_keep_an_axis_whole(run, tmp_path):
    assert "1000000.5" in run(STUDY).stdout
    assert set(pd.read_csv(tmp_path / "out/summary.csv")["energy"]) == {1000000.25, 1000000.5}


def test_a_file_system_with_no_locks_no_links_and_no_renaming_of_folders(
    run, tmp_path, monkeypatch
):
    rename, open_file = os.rename, h5py.File.__init__

    def rename_files_only(source, target):
        if Path(source).is_dir():
            raise OSError(errno.ENOTSUP, "")
        rename(source, target)

    def open_without_locks(self, name, *others, **keywords):
        if isinstance(name, str | Path):
            raise OSError(errno.ENOLCK, "")
        open_file(self, name, *others, **keywords)

    monkeypatch.setattr(os, "rename", rename_files_only)
    monkeypatch.setattr(os, "replace", rename_files_only)
    monkeypatch.setattr(h5py.File, "__init__", open_without_locks)
    assert run(STUDY).exit_code == run(STUDY.replace("20", "30"), "--overwrite").exit_code == 0
    assert aj.load(tmp_path / "out").attrs["steps"] == 30


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_paging_to_a_full_disk_is_an_error(run, tmp_path, monkeypatch):
    run(STUDY)
    monkeypatch.setattr(dataset, "most_in_memory", lambda: 0)
    monkeypatch.setattr(dataset.tempfile, "TemporaryFile", lambda dir: io.FileIO("/dev/full", "r+"))
    assert "No space left on device. Finished work is kept" in run(STUDY).stderr


OUTGROWN = """
import resource, sys, numpy, xarray, pathlib
from annealjax import netcdf
data = xarray.Dataset({name: ("x", numpy.arange(1e4)) for name in "abcd"})
for size in 100, 3000, 100_000, 300_000:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    try:
        netcdf.write(data, pathlib.Path(sys.argv[1]))
    except OSError as error:
        print(error.errno)
"""


def test_a_dataset_that_cannot_be_written_whole_is_an_error_and_no_crash(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, "-c", OUTGROWN, tmp_path / "x.nc"], text=True
    )
    assert printed.split() == [str(errno.EFBIG)] * 4


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step\n",
            {"job/memory.max": "4000\n", "job/step/memory.max": "max\n", "cpu.max": "max 100\n"}
            | {"job/step/cpu.max": "150 100\n"},
        ),
        (
            "4:memory:/outside/the/container\n2:cpu,cpuacct:/job\n1:pids:/\n",
            {"memory/memory.limit_in_bytes": "4000\n"}
            | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100\n"}
            | {"cpu,cpuacct/job/cpu.cfs_quota_us": "150\n"}
            | {"cpu,cpuacct/job/cpu.cfs_period_us": "100\n"},
        ),
    ],
)
def test_quotas_come_from_the_tightest_cgroup(membership, files, tmp_path, monkeypatch):
    write(tmp_path, files | {"membership": membership})
    monkeypatch.setattr(quotas, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(quotas, "_GROUPS", tmp_path)
    assert (quotas.memory.__wrapped__(), quotas.cores.__wrapped__()) == (4000, 1.5)


SLURM = {
    "SLURM_PROCID": "5",
    "SLURM_STEP_NUM_TASKS": "6",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "1",
}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "6"}


@pytest.mark.parametrize(
    ("environment", "cards"),
    [
        (SLURM | {"SLURM_STEP_TASKS_PER_NODE": "1(x6)", "SLURM_LOCALID": "0"}, "4,5,6,7"),
        (SLURM | {"SLURM_STEP_TASKS_PER_NODE": "4,2"}, "5,7"),
        (SLURM | {"SLURM_STEP_TASKS_PER_NODE": "4,2", "SLURM_GPUS_PER_TASK": "4"}, "4,5,6,7"),
        (OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_RANK": "5", "OMPI_COMM_WORLD_LOCAL_SIZE": "6"}, "5"),
        ({"PMI_RANK": "5", "PMI_SIZE": "6", "MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "3"}, "6"),
    ],
)
def test_a_process_takes_its_rank_and_its_cards_from_the_launcher(environment, cards, monkeypatch):
    monkeypatch.setattr(os, "environ", environment | {"CUDA_VISIBLE_DEVICES": "4,5,6,7"})
    assert hosts.share(None, True, None, None) == ((5, 6), False)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == cards
    assert hosts.share(None, False, 2, 0) == ((0, 2), True)


def test_a_host_whose_peers_never_come_finishes_alone(run, tmp_path):
    assert (
        run(STUDY.replace("steps", "block_size = 1\nsteps"), "--processes=3", "--rank=0").exit_code
        == 0
    )
    assert not aj.load(tmp_path / "out")["missing"].any()
