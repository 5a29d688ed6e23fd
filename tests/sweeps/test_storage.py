"""Blocks, and sweeps that are stored."""

import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import annealjax as aj
from annealjax.loops import pacing
from annealjax.sweeps import dataset, summary
from annealjax.sweeps.blocks import Partition
from annealjax.sweeps.storage import store, stored_sweep

STORED = Path(__file__).parents[1] / "stored"


def tilted(x, tilt):
    return aj.objectives.double_well(x) + tilt * x[0]


def uniform(key):
    return jax.random.uniform(key, (2,))


SETTINGS = {
    "fun": tilted,
    "x0": [1.0, 1.0],
    "annealer": aj.ksa(step_size=0.05, energy=1),
    "axes": {"energy": [0.3, 1, 3], "method": ["ksa", "sa"]},
    "args": (0.1,),
    "init": uniform,
    "steps": 30,
    "replicas": 5,
    "success": {"below": 0.5},
    "record": {"tail_mean": 20, "trace": "position", "every": 7},
    "block_size": 10,
}


def sweep(**changes):
    return aj.sweep(**SETTINGS | changes)


@pytest.fixture(scope="module")
def whole():
    return sweep()


def blocks_in(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*/block-*")}


@given(st.integers(1, 3), st.integers(1, 30), st.integers(1, 30), st.integers(1, 100))
def test_blocks_cover_every_lane_once(batches, cells, replicas, lanes):
    partition, visits = Partition.of(batches, cells, replicas, lanes), np.zeros((3, 30, 30))
    for block in map(partition.block, range(partition.blocks)):
        visits[block.batch][np.ix_(block.cells, block.replicas)] += 1
    assert (visits[:batches, :cells, :replicas] == 1).all() and partition.lanes <= lanes


@pytest.mark.exhaustive
@pytest.mark.parametrize("block_size", [2, 12])
@pytest.mark.parametrize("init", [uniform, np.linspace(-1, 1, 10).reshape(5, 2)])
def test_blocks_do_not_change_the_results(block_size, init):
    changes = {"axes": {"tilt": [0, 0.5], "energy": [1, 2, 3]}, "shared_noise": False, "init": init}
    changes["state"] = {"velocity": np.linspace(0, 1, 10).reshape(5, 2)}
    cut, uncut = (sweep(**changes, block_size=size) for size in (block_size, None))
    xr.testing.assert_allclose(cut, uncut, atol=1e-5)


@pytest.mark.slow
def test_stored_results_equal_unstored_ones_and_are_not_run_again(whole, tmp_path, monkeypatch):
    xr.testing.assert_identical(sweep(out=tmp_path), whole)
    written = blocks_in(tmp_path)
    again = sweep(out=tmp_path, fun=lambda x, tilt: tilted(x, tilt), block_size=3, overwrite=True)
    xr.testing.assert_identical(again, whole)
    assert len(written) == 4 and blocks_in(tmp_path) == written
    monkeypatch.setattr(dataset, "most_in_memory", lambda: 0)
    paged = aj.load(tmp_path)
    xr.testing.assert_identical(paged, whole)
    assert isinstance(paged["position"].data, np.memmap)


def test_shards_fill_a_folder_and_the_rest_is_marked(whole, tmp_path):
    sweep(out=tmp_path, shard="1/3")
    part = aj.load(tmp_path)
    assert (~part["missing"]).sum() == 5
    for name in ("value", "trace", "success_rate"):
        done = ~part["missing"] if name != "success_rate" else ~part["missing"].any("replica")
        xr.testing.assert_equal(part[name], whole[name].where(done))
    sweep(out=tmp_path, shard=(2, 3))
    xr.testing.assert_identical(sweep(out=tmp_path, shard="3/3"), whole)


def steps_written(monkeypatch, stop_at=()):
    """Save after every step, and collect the step that each file holds."""
    monkeypatch.setattr(stored_sweep, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(pacing, "_FIRST_CHUNK_OPERATIONS", 1)
    write, steps = store.Store.write, []

    def write_and_stop(self, kind, number, arrays):
        write(self, kind, number, arrays)
        steps.append(int(arrays.get("step", 30)))
        if steps[-1] in stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(store.Store, "write", write_and_stop)
    return steps


@pytest.mark.exhaustive
def test_a_block_resumes_from_its_checkpoint(tmp_path, monkeypatch, backend):
    steps = steps_written(monkeypatch, stop_at=(5, 17))
    changes = {"axes": {"energy": [1, 2]}, "backend": backend}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            sweep(out=tmp_path, **changes)
    xr.testing.assert_identical(sweep(out=tmp_path, **changes), sweep(**changes))
    assert steps == list(range(1, 31)) and not list(tmp_path.glob("*/checkpoint*"))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fun": lambda x, tilt: tilted(x, tilt) + 1}, "different objective"),
        ({"args": (0.2,)}, r"args = \[0.1\], where this one has \[0.2\]"),
        ({"key": 1}, "key = 0"),
        ({"init": lambda key: -uniform(key)}, "init = "),
        ({"annealer": aj.ksa(step_size=0.04, energy=1)}, "step_size"),
        ({"record": {"tail_mean": 20, "trace": "best_position", "every": 7}}, "record = "),
        ({"axes": {"energy": [0.3, 1, 3]}}, "axes"),
    ],
)
def test_another_sweep_is_refused_by_name(tmp_path, changes, message):
    sweep(out=tmp_path, shard="0/4")
    written = blocks_in(tmp_path)
    with pytest.raises(ValueError, match=message):
        sweep(out=tmp_path, **changes)
    assert blocks_in(tmp_path) == written


def test_changed_data_and_schedules_are_noticed_and_overwritten_if_asked(tmp_path):
    data = np.zeros(2, np.float32)

    def run(heat, **options):
        annealer = aj.sa(step_size=0.1, temperature=lambda step: heat / (1 + step))
        fun = lambda x: jnp.sum((x - data) ** 2)  # noqa: E731
        return aj.sweep(fun, [1.0, 1.0], annealer, {}, steps=99, out=tmp_path, **options)

    run(0.0)
    with pytest.raises(ValueError, match="different annealer"):
        run(1.0)
    data += 3
    with pytest.raises(ValueError, match="different objective"):
        run(0.0)
    np.testing.assert_allclose(run(0.0, overwrite=True)["position"], 3, atol=1e-5)


def test_data_counts_by_its_numbers_however_it_is_held(tmp_path):
    def run(centre, energies):
        term = jax.tree_util.Partial(jnp.subtract, np.float32(centre))
        job = (lambda x, term: term(x) @ term(x)), [1, 1], SETTINGS["annealer"]
        return aj.sweep(*job, {"energy": energies}, steps=5, args=(term,), out=tmp_path)

    xr.testing.assert_identical(run([0, 1], [1, 2]), run([0, 1], [1.0, 2.0]))
    with pytest.raises(ValueError, match="different args"):
        run([0, 2], [1, 2])


@pytest.mark.slow
def test_plots_and_medians_pass_over_missing_replicas(tmp_path):
    record = {"trace": "value", "first_hit": 1e9}
    part = sweep(axes={}, replicas=40, record=record, shard="0/4", out=tmp_path)
    [line] = aj.plots.failure_curves(part, level=-1e9).axes[0].lines
    assert (line.get_ydata() == 1).all() and "30 missing" in line.get_label()
    statistics = summary.cell_statistics(part)
    assert statistics["median_first_hit"] == 0
    np.testing.assert_allclose(statistics["median_value"], np.median(part["value"][:10]))


def flipped(content):
    middle = content.index(b"position.npy") + 180
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.exhaustive
@pytest.mark.parametrize("damage", [flipped, lambda content: content[:900], lambda _: b"", None])
def test_only_a_damaged_block_is_redone(whole, tmp_path, damage):
    sweep(out=tmp_path)
    first, victim = sorted(tmp_path.glob("*/block-*"))[:2]
    victim.write_bytes(damage(victim.read_bytes()) if damage else first.read_bytes())
    before = blocks_in(tmp_path)
    with pytest.warns(RuntimeWarning, match="block-000001.npz is damaged"):
        assert aj.load(tmp_path)["missing"].sum() == 5
    with pytest.warns(RuntimeWarning, match="damaged"):
        xr.testing.assert_identical(sweep(out=tmp_path), whole)
    assert dict(before.items() - blocks_in(tmp_path).items()).keys() == {victim.name}


def test_a_full_disk_loses_one_block(whole, tmp_path, monkeypatch):
    sweep(out=tmp_path, shard="0/2")

    def half_written(path, **_):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(np, "savez", half_written)
        sweep(out=tmp_path)
    assert len(list(tmp_path.glob("*/*"))) == 5
    xr.testing.assert_identical(sweep(out=tmp_path), whole)


def test_two_runs_on_one_folder(whole, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda _: sweep(out=tmp_path), range(2)):
            xr.testing.assert_identical(result, whole)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"axes": dict.fromkeys(["energy", "speed", "friction"], range(1, 10**4 + 1))},
            "000 cells",
        ),
        ({"steps": 2 * 10**9, "record": {"trace": True}, "x0": np.ones(999), "init": None}, "thin"),
        ({"steps": 2**31}, "at most 2,147,418,112 steps"),
        ({"replicas": 2**31}, "at most 2,147,483,647 replicas"),
        ({"replicas": 10**7, "x0": np.ones(10**4), "init": None}, "TB of memory.*out="),
        ({"shard": "1/2"}, "also give out"),
        ({"shard": "3/2", "out": "unused"}, "i/n"),
    ],
)
def test_what_cannot_run_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        sweep(**changes)


def test_anneal_refuses_what_cannot_fit():
    arguments = jnp.sum, np.ones(1000), SETTINGS["annealer"]
    with pytest.raises(ValueError, match=r"24 TB of memory.*lower replicas"):
        aj.anneal(*arguments, steps=1, replicas=10**9)
    with pytest.raises(ValueError, match="a trace of 1,000,000,001 points"):
        aj.anneal(*arguments, steps=10**9, record={"trace": "position"})


def test_results_of_format_1_open():
    part, study = aj.load(STORED / "partial-sweep"), aj.load(STORED / "study")
    # At temperature 0, each step of `sa` on x² multiplies x by 1 - 2·step_size.
    expected = (1 - 2 * study["step_size"]) ** 10 + 0 * study["position"]
    xr.testing.assert_allclose(study["position"], expected.astype("f4"), rtol=1e-5)
    np.testing.assert_allclose(part["position"][0], expected[0], rtol=1e-5)
    assert part["missing"].all("replica").values.tolist() == [False, True]
    assert (part.attrs["steps"], study.attrs["steps"], study["missing"].any()) == (10, 10, False)


def test_a_newer_or_damaged_manifest_is_named(tmp_path):
    shutil.copytree(STORED / "partial-sweep", tmp_path, dirs_exist_ok=True)
    [path] = tmp_path.glob("*/manifest.json")
    manifest = json.loads(path.read_text())
    for changes, message in [({"format_version": 3}, "newer"), ({"identity": {}}, "damaged")]:
        path.write_text(json.dumps(manifest | changes))
        with pytest.raises(ValueError, match=message):
            aj.load(tmp_path)


def test_a_checkpoint_of_format_1_is_resumed_and_not_started_again(tmp_path, monkeypatch):
    def well(x):
        gap = x * x - 1
        return gap @ gap

    annealer = aj.iagle(step_size=0.05, energy=1, start_temperature=2)
    job = well, [1.0, -0.5], annealer, {"energy": [0.5, 2.0]}
    options = {"steps": 30, "replicas": 3, "key": 7, "bounds": (-2, 2), "backend": "fused"}
    options["record"] = {"tail_mean": 20, "first_hit": 0.1, "trace": True, "every": 5}
    whole = aj.sweep(*job, **options)
    shutil.copytree(STORED / "checkpointed-sweep", tmp_path, dirs_exist_ok=True)
    steps = steps_written(monkeypatch)
    resumed = aj.sweep(*job, **options, out=tmp_path)
    assert steps == list(range(18, 31))
    xr.testing.assert_allclose(resumed, whole, atol=1e-5)


def with_groups(**options):
    annealer = aj.ksa(step_size=0.1, energy=1, metropolis=True)
    axes = {"interaction": [aj.Resample(size=4, every=3), aj.Exchange(size=2, hottest=3, every=3)]}
    options |= {"steps": 12, "replicas": 8, "record": {"average": "value", "burn_in": 2}}
    return aj.sweep(aj.objectives.double_well, [1.0], annealer, axes, **options)


@pytest.mark.slow
def test_a_store_with_groups_and_witnesses_opens_and_goes_on(tmp_path, monkeypatch):
    """It holds the first block, and the second at step 7."""
    whole, part = with_groups(), aj.load(STORED / "groups")
    xr.testing.assert_allclose(part["log_partition"], whole["log_partition"], atol=1e-5)
    assert part["missing"].all("replica").values.tolist() == [False, True]
    shutil.copytree(STORED / "groups", tmp_path, dirs_exist_ok=True)
    steps = steps_written(monkeypatch)
    resumed = with_groups(out=tmp_path)
    assert steps[:4] == [8, 9, 10, 11]
    xr.testing.assert_allclose(
        *(x.drop_vars("backend_reason") for x in (resumed, whole)), atol=1e-5
    )
