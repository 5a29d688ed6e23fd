"""The GPU kernel, interpreted and lowered. None of this needs a card."""

import os
import subprocess
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import annealjax as aj
from annealjax import devices
from annealjax.engine.backends import choice, sharded
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.plan import plan_for
from annealjax.engine.problem import Problem
from annealjax.fused import elementwise
from benchmarks import gpu_check, without_gpu

START = np.float32([2, -1, 0.5])
RECORD = {"trace": ["position", "diverged", "step"], "every": 4, "tail_mean": 3, "first_hit": 0.9}
ANNEALERS = dict(gpu_check.annealers(["A4"]))
QUICK = ("isa", "ksa", "iagle A4")


def interpreted_and_scanned(function, *arguments, **options):
    with without_gpu.interpreting():
        return [function(*arguments, backend=backend, **options) for backend in ("fused", "scan")]


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in ANNEALERS]
)
def test_every_method_follows_scan_and_lowers(name):
    options = {"replicas": 130, "bounds": (-1.1, 3), "record": RECORD}
    fun, annealer = aj.objectives.rastrigin, ANNEALERS[name].replace(step_size=0.002)
    kernel, scan = interpreted_and_scanned(aj.anneal, fun, START, annealer, steps=9, **options)
    for field in ("position", "best_value", "tail_mean"):
        np.testing.assert_allclose(getattr(kernel, field), getattr(scan, field), atol=2e-4)
    for field, values in kernel.trace.items():
        np.testing.assert_allclose(values, scan.trace[field], atol=2e-4)
    ensemble = Ensemble.start(Problem(fun, START, 128, bounds=(-1.1, 3), record=RECORD), annealer)
    assert without_gpu.lower(sharded.FusedGpu, ensemble, "cuda").count("mosaic_gpu_v2") == 1


def test_a_sweep_gives_each_thread_its_own_cell():
    def objective(x, centre, squared):
        return jnp.where(squared, jnp.sum((x - centre) ** 2), jnp.sum(x**4))

    axes = {"step_size": [0.01, 0.05, 9.0], "centre": [0.0, 1.0], "squared": [True, False]}
    arguments = objective, START, aj.gle(step_size=1, energy=1), axes
    options = {"steps": 8, "replicas": 25, "args": (0.0, True), "record": {"first_hit": 5.0}}
    kernel, scan = interpreted_and_scanned(aj.sweep, *arguments, **options)
    assert 0 < kernel["diverged"].sum() < 300
    for field in ("position", "diverged_step", "first_hit"):
        np.testing.assert_allclose(kernel[field], scan[field], rtol=1e-3, atol=1e-4)


def test_a_huge_angle_sends_the_chunk_to_the_careful_kernel():
    init, annealer = np.float32([1, 3e9, -7e20]), aj.sa(step_size=0.1, temperature=0)
    kernel, scan = interpreted_and_scanned(aj.anneal, jnp.sin, 1.0, annealer, steps=2, init=init)
    np.testing.assert_allclose(kernel.value, scan.value, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_operation_lowers(dtype, x64):
    def observe(now):
        x, y = now.position[:2]
        whole, small = x.astype(int), y.astype(np.uint8)
        floats = [getattr(lax, name)(x) for name in elementwise.LIBRARY if name != "atan2"]
        floats += [jnp.arctan2(x, y), x**y, x % y, jnp.tan(x), jnp.ceil(x), jnp.round(x), -x]
        integers = [whole // 3, -abs(whole), ~whole >> 2, small % 3, jnp.maximum(small, 1) > 2]
        return floats, integers, small.astype(np.int16), x.astype(np.float32), ~(x != y)

    problem = Problem(jnp.sum, START.astype(dtype), 128, record={"trace": observe})
    ensemble = Ensemble.start(problem, aj.sa(step_size=0.1, energy=1))
    assert "mosaic_gpu_v2" in without_gpu.lower(sharded.FusedGpu, ensemble, "cuda", careful=True)


def test_scan_lowers_for_cuda_and_tpu():
    assert gpu_check.check_lowering()


@pytest.mark.parametrize(
    ("platform", "version", "capability", "fuses"),
    [("gpu", "cuda 13", "9.0", True), ("gpu", "cuda 13", "7.5", False), ("tpu", "TPU", "", False)],
)
def test_accelerators_use_scan_unless_asked(platform, version, capability, fuses, monkeypatch):
    ensemble = gpu_check.alpine_ensemble(ANNEALERS["ksa"])
    plan = plan_for(ensemble.simulation, ensemble.replicas, 1)
    client = SimpleNamespace(platform_version=version)
    device = SimpleNamespace(
        platform=platform, client=client, compute_capability=capability, device_kind="Card"
    )
    monkeypatch.setattr(devices, "local", lambda: (device,))
    assert (
        choice.backend_class(choice.choose("auto", plan, 2**20, 10**6, False))
        is sharded.ShardedScan
    )
    if fuses:
        assert choice.backend_class(choice.choose("fused", plan, 1, 1, False)) is sharded.FusedGpu
    else:
        with pytest.raises(ValueError, match="Card"):
            choice.choose("fused", plan, 1, 1, False)


@pytest.mark.slow
def test_four_devices_share_the_lanes_and_change_no_replica():
    script = """
import jax, numpy as np, annealjax as aj
from annealjax import devices
from annealjax.engine.backends import sharded
from benchmarks import without_gpu

placed, advance = set(), sharded.Sharded.advance
def spy(self, *arguments):
    placed.add(tuple(shard.data.shape for shard in self.state.best_value.addressable_shards))
    return advance(self, *arguments)
sharded.Sharded.advance = spy

fun, annealer = aj.objectives.double_well, aj.gle(step_size=0.05, energy=1)
options = dict(replicas=47, record=dict(trace="value", every=3))
def results(backend):
    axes = dict(energy=[1, 2, 3])
    data = aj.sweep(fun, [1, 0], annealer, axes, steps=9, backend=backend, **options)
    run = aj.resume(aj.anneal(fun, [1, 0], annealer, steps=4, backend=backend, **options), steps=5)
    return np.hstack([np.ravel(x) for x in (data.position, data.trace, run.trace, run.best[0])])

with jax.default_device(jax.devices()[1]):
    alone = results("scan")
assert not placed
np.testing.assert_allclose(results("scan"), alone, atol=1e-5)
assert placed == {((36,),) * 4, ((12,),) * 4}, placed
np.testing.assert_allclose(results("fused"), alone, atol=1e-5)
# The interpreter deadlocks unless one of JAX's threads, one for each device, is left free.
devices.local = lambda: tuple(jax.devices()[:3])
with without_gpu.interpreting():
    np.testing.assert_allclose(results("fused"), alone, atol=1e-5)
assert ((128,),) * 3 in placed
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    root = os.path.dirname(os.path.dirname(gpu_check.__file__))
    subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=root, check=True, timeout=600
    )


def test_the_check_needs_neither_llvm_nor_the_command_lines_libraries():
    script = """
import sys
sys.modules.update(dict.fromkeys(["llvmlite", "rich", "typer", "pydantic", "matplotlib"]))
import annealjax as aj, benchmarks.gpu_check, annealjax.fused.gpu
aj.sweep(abs, 1.0, aj.sa(step_size=1, energy=1), {}, steps=1, backend="scan")
"""
    root = os.path.dirname(os.path.dirname(gpu_check.__file__))
    subprocess.run([sys.executable, "-c", script], cwd=root, check=True)
