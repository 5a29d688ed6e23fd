"""Any loop on each executor, against NumPy."""

import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import annealjax as aj
from annealjax.loops import cache, cpu
from annealjax.loops.cells import PerCell
from annealjax.loops.executors.base import Recording
from annealjax.loops.executors.sharded import ShardedScanExecutor
from annealjax.loops.executors.tiled import CpuExecutor, TiledScanExecutor
from annealjax.loops.loop import Body, Loop, Operands

LANES, CELLS = 45, 3


class Walk(NamedTuple):
    place: np.ndarray
    turns: np.ndarray


def step(stride, row, walk, _normals):
    return Walk((3 * walk.place + stride + row.step) % 1009, walk.turns + 1)


BODY = Body(step, observe=lambda _stride, _row, walk: walk.place[1])


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", [CpuExecutor, TiledScanExecutor, ShardedScanExecutor])
@settings(max_examples=8)
@given(st.lists(st.integers(1, 5000), min_size=1, max_size=3), st.integers(0, 99))
def test_state_and_constants_change_between_chunks(kind, lengths, seed):
    random, end = np.random.default_rng(seed), sum(lengths)
    place = random.integers(1009, size=(2, LANES), dtype=np.int32)
    start, strides = Walk(place, np.zeros(LANES, np.int32)), np.int32([1, 2, 3])
    loop = Loop.of(BODY, Operands(start, PerCell(strides)))
    points = np.unique(random.integers(1, end + 1, size=9)).astype(np.int32)
    executor = kind(loop, LANES, CELLS, None, Recording(points, most_points=2))
    executor.load(start)
    trace, first = [], 0
    for length in lengths:
        strides = random.integers(9, size=CELLS, dtype=np.int32)
        executor.set_constants(PerCell(strides))
        assert executor.advance(range(first, first + length)) == first + length
        for count in range(first, first + length):
            place = (3 * place + np.resize(strides, LANES) + count) % 1009
            trace += [place[1]] * (count + 1 in points)
        np.testing.assert_array_equal(executor.read(loop.fields.place, 7), place[:, :7])
        place, first = np.roll(place, 1, axis=1), first + length
        executor.write(loop.fields.place, place)
    np.testing.assert_array_equal(executor.trace[0], trace)
    np.testing.assert_array_equal(executor.state().turns, end)


def test_an_objective_that_leaves_the_cache_leaves_no_code_behind():
    run = aj.anneal(lambda x: jnp.sum(x**6), [1.0, 2.0], aj.sa(step_size=1e-3, energy=1), steps=1)
    held = [weakref.ref(each) for each in (run.ensemble.loop, cpu.kernel(run.ensemble.loop))]
    filler = cache.cached(lambda number: number)
    for number in range(cache.info().maxsize):
        filler(number)
    gc.collect()
    assert [each() for each in held] == [None, None]


def run_script(script, devices):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=600)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_objectives_keep_the_memory_mappings_bounded():
    script = """
import gc, annealjax as aj
def mappings(numbers):
    for n in numbers:
        aj.anneal(lambda x: (x - n) ** 2, 1.0, aj.sa(step_size=0.1, energy=1), steps=1)
    gc.collect()
    return len(open("/proc/self/maps").readlines())
full = mappings(range(100))
assert mappings(range(100, 160)) < full + 60
"""
    run_script(script, devices=1)


JOBS = """
import jax, jax.numpy as jnp, numpy as np, annealjax as aj
from jax.sharding import AxisType, PartitionSpec
from annealjax.loops.executors import sharded
from benchmarks.emulation import emulating

annealer = aj.gle(step_size=0.05, energy=1)
options = dict(replicas=47, record=dict(trace="value", every=3))
def fun(x, data):
    return aj.objectives.double_well(x) + jnp.mean(jnp.sin(data * x[0]))

def results(backend, data=np.arange(8.0)):
    job, own = (fun, [1.0, 0.0], annealer), dict(options, args=(data,), backend=backend)
    grid = aj.sweep(*job, dict(energy=[1, 2, 3]), steps=9, **own)
    run = aj.resume(aj.anneal(*job, steps=4, **own), steps=5)
    one = lambda x: aj.anneal(*job, steps=3, **own | dict(args=(x,))).value
    mapped = jax.jit(jax.vmap(one))
    parts = grid.position, grid.trace, run.trace, run.best[0], mapped(data)
    return np.hstack([np.ravel(jax.device_get(x)) for x in parts])
"""


@pytest.mark.slow
def test_several_devices_and_meshes_change_no_replica():
    script = """
placed, launch = set(), sharded.ShardedScanExecutor._launch
def spy(self, *given):
    shards = self.cell_of_lane.addressable_shards
    placed.add(tuple((shard.device.id, len(shard.data)) for shard in shards))
    return launch(self, *given)
sharded.ShardedScanExecutor._launch = spy

with jax.default_device(jax.devices()[1]):
    alone = results("scan")
assert not placed
for backend in ("scan", "fused"):
    np.testing.assert_allclose(results(backend), alone, atol=1e-5)
assert placed == {tuple(enumerate([lanes] * 4)) for lanes in (36, 12)}, placed
with emulating(None):
    placed.clear()
    np.testing.assert_allclose(results("fused"), alone, atol=1e-4)
    assert len(placed) == 2
for kind in (AxisType.Auto, AxisType.Explicit):
    placed.clear()
    with jax.set_mesh(jax.make_mesh((2,), ("data",), (kind,), devices=jax.devices()[2:])):
        data = jax.device_put(jnp.arange(8.0), PartitionSpec("data"))
        for backend in ("scan", "fused"):
            np.testing.assert_allclose(results(backend, data), alone, atol=1e-5)
        for order in (lambda x: jnp.fft.fft(x).real, jnp.flip):
            assert aj.minimize(lambda x: order(x) @ order(x), [(-1, 2)] * 2, target=1e-9).success
    assert {device for each in placed for device, _ in each} == {2, 3}
"""
    run_script(JOBS + script, devices=4)


@pytest.mark.slow
def test_groups_stay_whole_on_several_devices():
    script = """
for each in aj.Resample(size=6, every=2), aj.Exchange(size=3, hottest=4, every=2):
    options.update(replicas=30, interaction=each)
    with jax.default_device(jax.devices()[1]):
        alone = results("fused")
    np.testing.assert_allclose(results("scan"), alone, atol=1e-4)
    with emulating(None):
        np.testing.assert_allclose(results("fused"), alone, atol=1e-4)
"""
    run_script(JOBS + script, devices=4)


@pytest.mark.slow
def test_worker_threads_use_the_default_device():
    script = """
import jax, jax.numpy as jnp, annealjax as aj
from annealjax.loops.executors import tiled

used, compiled = set(), tiled._tile_function
def spy(*key):
    def take(*given):
        result = compiled(*key)(*given)
        used.update(result.state[0].devices())
        return result
    return take
tiled._tile_function = spy
with jax.default_device(jax.devices()[1]):
    job = jnp.square, 1.0, aj.sa(step_size=0.1, energy=1)
    run = aj.anneal(*job, steps=2, replicas=9000, backend="scan")
    aj.minimize(lambda x: jnp.fft.fft(x).real[1], [(0, 1)] * 2, maxiter=1)
assert used == run.value.devices() == {jax.devices()[1]}, used
"""
    run_script(script, devices=2)
