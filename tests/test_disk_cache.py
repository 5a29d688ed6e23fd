"""The disk cache: what hits, what misses, and that no fault in it changes a result."""

import errno
import os
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import llvmlite.binding
import numpy as np
import pytest
from jax.extend import core
from typer.testing import CliRunner

import annealjax as aj
from annealjax import disk_cache
from annealjax.cli import app
from annealjax.compiler.llvm.cpu import kernel, processor
from annealjax.compiler.llvm.gpu import ptx
from annealjax.compiler.source import Source
from annealjax.loops import cache, gpu, keys
from benchmarks import gpu_code, timing
from benchmarks.emulation import H100

KSA = aj.ksa(step_size=0.02, energy=0.5)
WEIGHTS = np.float32([1234.5678, 2.5, 3.5]) / 1000


def well(x, power=2, order=(0, 1, 2), weights=WEIGHTS, wave=jnp.sin):
    return jnp.sum(weights * x[np.array(order)] ** power + wave(x))


def anneal(fun=well, x0=(1.0, 2.0, 3.0), annealer=KSA, **keywords):
    run = aj.anneal(fun, np.float32(x0), annealer, **{"steps": 20, "replicas": 5} | keywords)
    return run.backend_reason, np.asarray(run.position).tolist()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(disk_cache.VARIABLE, str(tmp_path / "cache"))
    cache.clear()
    yield tmp_path / "cache"
    cache.clear()


def afresh(job):
    """A job's result with nothing in memory, and how many programs it traced or compiled."""
    cache.clear()
    with (
        mock.patch.object(Source, "trace", wraps=Source.trace) as traces,
        mock.patch.object(kernel, "compile_object", wraps=kernel.compile_object) as objects,
        mock.patch.object(ptx, "compile_ptx", wraps=ptx.compile_ptx) as cards,
        timing.counting_compilations() as programs,
    ):
        result = job()
    return result, traces.call_count + objects.call_count + cards.call_count + len(programs)


def uncached(job):
    with mock.patch.dict(os.environ, {disk_cache.VARIABLE: "off"}):
        return afresh(job)[0]


def on_a_card():
    compiler = gpu.compiler(gpu_code.loop_of(well, np.ones(3), KSA))
    kernels = [compiler.kernel(compiler.choose(lanes, H100)) for lanes in (1, 10**6)]
    return [(each.ptx, each.tables, each.threads, each.shared_bytes) for each in kernels]


def with_a_key(is_used_late=False):
    def fun(x, key):
        key = jax.random.fold_in(key, (x[0] > 9).astype(int)) if is_used_late else key
        return well(x - jax.random.normal(key, (3,)))

    reason, positions = anneal(fun, args=(jax.random.key(1),))
    assert is_used_late or "faster" in reason
    return positions


JOBS = {
    "a key": with_a_key,
    "anneal": anneal,
    "records": lambda: anneal(bounds=(0, 4), record={"trace": "value", "tail_mean": 5}),
    "many indices": lambda: anneal(lambda x: jnp.sum(jnp.cos(x[np.arange(999) ** 2 % 7 % 3]))),
    "rare cases": lambda: anneal(lambda x: jnp.sum(jnp.sin(1e7 * x)) * 1e-7),
    "data": lambda: anneal(lambda x: jnp.sum((x[0] - jnp.log(np.arange(1.0, 500))) ** 2) / 500),
    "minimize": lambda: aj.minimize(well, [(-3, 3)] * 3, rng=0, maxiter=3).x.tolist(),
    "sweep": lambda: aj.sweep(
        well, np.ones(3), KSA, {"energy": [1, 2]}, steps=9, replicas=3
    ).value.values.tolist(),
    "PTX": on_a_card,
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", JOBS)
def test_a_hit_traces_no_step_compiles_nothing_and_changes_nothing(name, folder):
    first, work = afresh(JOBS[name])
    assert work > 0 and afresh(JOBS[name]) == (first, 0)
    assert uncached(JOBS[name]) == first


def test_a_program_that_gives_a_key_runs_in_every_process(folder):
    assert afresh(lambda: with_a_key(True))[0] == afresh(lambda: with_a_key(True))[0]


def with_slope(slope):
    wave = jax.custom_jvp(jnp.sin)
    wave.defjvps(lambda tangent, _, x: slope * tangent)
    return lambda x: well(x, wave=wave)


OTHER_PROGRAMS = {
    "an operation": ({}, {"fun": lambda x: well(x, wave=jnp.cos)}),
    "a parameter": ({}, {"fun": lambda x: well(x, power=4)}),
    "indices": ({}, {"fun": lambda x: well(x, order=(2, 0, 1))}),
    "a number": tuple({"fun": lambda x, k=k: k * well(x)} for k in (1.0, 1.0000002)),
    "a derivative": tuple({"fun": with_slope(slope)} for slope in (1.0, 2.0)),
    "a method": ({}, {"annealer": aj.sa(step_size=0.02, energy=0.5)}),
    "an option": ({}, {"annealer": aj.ksa(step_size=0.02, energy=0.5, integrator="euler")}),
    "cooling": tuple(
        {"annealer": aj.ksa(step_size=0.02, temperature=lambda n, k=k: 1 / (k + n))} for k in (1, 9)
    ),
    "bounds": ({}, {"bounds": (1, 3)}),
    "a size": tuple({"fun": jnp.linalg.norm, "x0": [1] * size} for size in (3, 4)),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", OTHER_PROGRAMS)
def test_another_program_misses(name, folder):
    before, after = OTHER_PROGRAMS[name]
    anneal(**before)
    result, work = afresh(lambda: anneal(**after))
    assert work > 0 and result == uncached(lambda: anneal(**after))


OTHER_SURROUNDINGS = {
    "our source": lambda: mock.patch.object(keys, "_SOURCE", "another"),
    "JAX": lambda: mock.patch.object(jax, "__version__", "9"),
    "LLVM": lambda: mock.patch.object(llvmlite.binding, "llvm_version_info", (99, 0, 0)),
    "the processor": lambda: mock.patch.object(
        processor, "host", mock.Mock(return_value=processor.host()._replace(name="generic"))
    ),
    "a setting": lambda: jax.enable_x64(True),
    "XLA's flags": lambda: mock.patch.dict(os.environ, XLA_FLAGS=" "),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", OTHER_SURROUNDINGS)
def test_other_surroundings_miss_and_leave_the_first_entries(name, folder):
    first, _ = afresh(anneal)
    entries = set(folder.iterdir())
    with OTHER_SURROUNDINGS[name]():
        afresh(anneal)
    assert len(set(folder.iterdir()) - entries) == len(entries)
    assert afresh(anneal) == (first, 0)


def test_new_data_hits_and_is_never_stored(folder):
    anneal()

    def job():
        return anneal(lambda x: well(x, weights=3 * WEIGHTS), key=7)

    assert afresh(job) == (uncached(job), 0)
    assert not any(WEIGHTS[:1].tobytes() in path.read_bytes() for path in folder.iterdir())


def test_what_a_name_does_not_settle_has_no_key(folder):
    def key(fun):
        return gpu_code.loop_of(fun, np.ones(3), KSA).key

    impostor = core.Primitive("sin")
    impostor.def_abstract_eval(lambda x: x)
    assert key(well) and not key(lambda x: well(x) + impostor.bind(1.0))
    assert not key(lambda x: jax.debug.callback(lambda: None) or well(x))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "damage",
    [lambda _, __: b"", lambda x, _: x[:-9], lambda x, _: x[:-1] + b"\xf1", lambda _, other: other],
    ids=["empty", "cut short", "changed", "another's"],
)
def test_damaged_entries_are_compiled_again_and_mended(damage, folder):
    first, _ = afresh(anneal)
    contents = {path: path.read_bytes() for path in folder.iterdir()}
    for (path, content), other in zip(contents.items(), np.roll([*contents], 1), strict=True):
        path.write_bytes(damage(content, contents[other]))
    result, work = afresh(anneal)
    assert result == first and work > 0 and afresh(anneal) == (first, 0)


def test_files_are_private_and_what_others_can_write_is_not_used(folder):
    disk_cache.write("key", entry := disk_cache.Entry({"a": 1}, (b"\n", b"", b"code")))
    (path,) = folder.iterdir()
    assert (folder.stat().st_mode | path.stat().st_mode) & 0o077 == 0
    for shared, mode in (path, 0o620), (folder, 0o702):
        assert disk_cache.read("key") == entry
        shared.chmod(mode)
        assert disk_cache.read("key") is None
        shared.chmod(mode & 0o700)
    with mock.patch.object(os, "getuid", return_value=os.getuid() + 1):
        disk_cache.write("other", entry)
        assert disk_cache.read("key") is None and list(folder.iterdir()) == [path]
        assert "not used" in CliRunner().invoke(app, ["cache"]).stdout


def test_a_full_disk_or_a_file_in_the_way_costs_only_time(folder):
    with mock.patch.object(os, "replace", side_effect=OSError(errno.ENOSPC, "full")):
        first, _ = afresh(anneal)
    assert not list(folder.iterdir())
    folder.rmdir()
    folder.write_text("mine")
    assert afresh(anneal)[0] == first and folder.read_text() == "mine"


def test_the_size_is_bounded_and_what_was_used_last_stays(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        disk_cache.write(key, disk_cache.Entry({}, (bytes(1000),)))
        os.utime(folder / f"{key}.annealjax", (age, age))
    assert disk_cache.read("a")
    disk_cache.write("d", disk_cache.Entry({}, (bytes(1000),)))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d"]


def test_the_command_shows_and_clears_only_the_cache(folder, monkeypatch):
    def command(*options):
        return CliRunner().invoke(app, ["cache", *options], catch_exceptions=False).stdout

    assert f"{folder}: 0 files" in command()
    disk_cache.write("key", disk_cache.Entry({}, (bytes(300_000),)))
    (folder / "notes.txt").write_text("mine")
    assert "1 files of 0.3 MB" in command() and "Deleted 1 files" in command("--clear")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    monkeypatch.setenv(disk_cache.VARIABLE, "off")
    assert "is off" in command("--clear")


SCRIPT = """
import annealjax as aj
annealer = aj.ksa(step_size=0.02, energy=1)
run = aj.anneal(aj.objectives.thomson, [1, 2, 3, 0, 1, 0], annealer, steps=9)
print(run.position.tolist())
"""


@pytest.mark.slow
def test_two_processes_race_and_a_third_finds_their_code(folder):
    def started():
        return subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE)

    outputs = [each.communicate()[0] for each in [started(), started()]]
    files = {path: path.stat().st_ino for path in folder.iterdir()}
    assert outputs[0] and outputs[0] == outputs[1] == started().communicate()[0]
    assert files and files == {path: path.stat().st_ino for path in folder.iterdir()}
