"""Evaluate any function of arrays through the fused kernel, one lane for each row of input."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from annealjax.compiler.llvm.cpu.kernel import CpuKernel, Form
from annealjax.compiler.llvm.cpu.processor import host
from annealjax.compiler.llvm.gpu.layout import Layout
from annealjax.loops import cpu
from annealjax.loops.job import Job
from annealjax.loops.loop import Body, Loop, Operands
from benchmarks.emulation import emulating, with_layout

ON_A_CARD = jax.default_backend() == "gpu"
on_gpu = with_layout if ON_A_CARD else emulating


def operands_of(function, *arrays):
    """A body whose one step writes the function's results into its state, and that state."""
    examples = [jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in arrays]
    results = jax.tree.leaves(jax.eval_shape(function, *examples))

    def step(_constants, _row, state, _normals):
        return state[0], list(map(jnp.asarray, jax.tree.leaves(function(*state[0]))))

    blanks = [np.zeros((*each.shape, len(arrays[0])), each.dtype) for each in results]
    return Body(step), Operands(([np.moveaxis(x, 0, -1) for x in arrays], blanks), None)


def loop_of(function, *arrays):
    return Loop.of(*operands_of(function, *arrays))


FORMS = {
    "unrolled": lambda: on_cpu(rolled=False),
    "rolled": lambda: on_cpu(rolled=True),
    "GPU thread": lambda: on_gpu(None),
    "GPU rolled": lambda: on_gpu(Layout(1, in_shared=False)),
    "GPU team": lambda: on_gpu(Layout(8, in_shared=True)),
    "GPU block": lambda: on_gpu(Layout(64, in_shared=False)),
}


def on_cpu(rolled, processor=None):
    form = Form.ROLLED if rolled else Form.UNROLLED

    @functools.cache
    def kernel(loop):
        return CpuKernel(loop.source.buffers, lambda: loop.source, form, processor or host())

    return mock.patch.object(cpu, "kernel", kernel)


def fused(function, *arrays, form="unrolled", processor=None):
    body, operands = operands_of(function, *arrays)
    with on_cpu(False, processor) if processor else FORMS[form]():
        outcome = Job(Loop.of(body, operands), range(1), "fused").run(operands)
        return [np.moveaxis(np.asarray(x), -1, 0) for x in outcome.state[1]]


def in_jax(function, *arrays):
    return jax.device_get(jax.tree.leaves(jax.jit(jax.vmap(function))(*arrays)))


def whole_range(dtype, count=20_000, seed=0):
    """Special values, numbers of every size and of ordinary size, and near misses of kπ/2."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    edges = [0, np.inf, np.nan, info.max, 4 * info.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 1 - info.epsneg]
    edges += [np.log(info.max) - 0.01, np.log(info.max) + 0.01, 2.0**17, 2.0**30, 1 + info.eps]
    sizes = 2.0 ** random.uniform(info.minexp + 2, info.maxexp - 1, count)
    ordinary = 2.0 ** random.uniform(-12, 12, count)
    turns = np.round(2.0 ** random.uniform(0, 32, count)) * np.pi / 2
    positive = np.concatenate([edges, sizes, ordinary, turns]).astype(dtype)
    return np.concatenate([positive, -positive])


def assert_within_ulps(actual, expected, ulps):
    """Equal to a few units in the last place. Subnormal numbers may be zero."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
        allowed = np.maximum(
            ulps * np.spacing(np.minimum(abs(rounded), info.max / 2)), 2 * info.tiny
        )
        close = (abs(actual - expected) <= allowed) | (actual == rounded)
    right = np.where(np.isnan(expected), np.isnan(actual), close)
    right &= (expected != 0) | (np.signbit(actual) == np.signbit(expected))
    wrong = np.flatnonzero(~right)[:5]
    assert not wrong.size, (wrong, actual.flat[wrong], expected.flat[wrong])
