"""Evaluate any function of arrays through the fused kernel, one lane for each row of input."""

import jax
import jax.numpy as jnp
import numpy as np

from annealjax.fused import Buffer, Loop, cpu


def loop_of(function, *arrays):
    """A loop whose one step writes the function's results into its state."""
    examples = [jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in arrays]
    results = jax.tree.leaves(jax.eval_shape(function, *examples))
    buffers = [Buffer("state", each.shape, each.dtype) for each in (*examples, *results)]

    def step(*state):
        inputs = state[: len(arrays)]
        return [*inputs, *map(jnp.asarray, jax.tree.leaves(function(*inputs)))]

    return Loop.trace(step, lambda *_: [], buffers)


def fused(function, *arrays, processor=None, rolled=False):
    loop, lanes = loop_of(function, *arrays), len(arrays[0])
    assert loop.survey.obstacle is None, loop.survey.obstacle
    kernel, results = cpu.Kernel(loop, processor, rolled), loop.buffers[len(arrays) :]
    blanks = [np.zeros((lanes, *buffer.shape), buffer.dtype) for buffer in results]
    state = [kernel.blocked(np.moveaxis(array, 0, -1)) for array in (*arrays, *blanks)]
    kernel.bind(state, np.int32([-1]), 1)(range(1), range(len(state[0])))
    pairs = zip(state[len(arrays) :], results, strict=True)
    return [
        np.moveaxis(kernel.unblocked(blocks, each.shape, lanes), -1, 0) for blocks, each in pairs
    ]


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
