"""Before `auto` trusts a card's kernel, a small loop runs there on both backends.

The outcome stays in the disk cache for that card and driver.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import devices, disk_cache, noise
from annealjax.compiler.llvm.gpu.layout import Layout
from annealjax.loops import gpu, keys, scan
from annealjax.loops.loop import Body, Carry, Chunk, Loop, Noise, Operands, TakeChunk
from annealjax.loops.table import Row

_PASSED = "passed"
_LAYOUTS = None, Layout(1, False), Layout(8, True), Layout(32, False), Layout(64, True)
# A card that is busy or full now may not be next time.
_PASSING_TROUBLE = re.compile("RESOURCE_EXHAUSTED|UNAVAILABLE|out.of.memory", re.IGNORECASE)
_LANES, _SIZE, _STEPS = 35, 18, 3


@functools.cache
def failure(device: jax.Device) -> str | None:
    """How the kernel failed on this card, if it did."""
    key = keys.key("trial", device.device_kind, device.client.platform_version, _driver())
    entry = disk_cache.read(key)
    outcome = entry.facts["outcome"] if entry else _outcome(device)
    if not entry and not _PASSING_TROUBLE.search(outcome):
        disk_cache.write(key, disk_cache.Entry({"outcome": outcome}))
    return None if outcome == _PASSED else f"{outcome} (`annealjax cache --clear` tries it again)"


def _driver() -> str | None:
    version = Path("/proc/driver/nvidia/version")
    return version.read_text() if version.exists() else None


def _outcome(device: jax.Device) -> str:
    # The choice may be made inside a transformation, and the trial must run now.
    with devices.at_compile_time(), jax.default_device(device):
        try:
            gap = largest_gap()
        # LLVM, XLA and the driver each fail in their own way.
        except Exception as error:
            return f"the kernel could not run on this card: {' '.join(str(error).split())[:200]}"
    return _PASSED if gap < 1e-3 else f"on this card the kernel differed from scan by {gap:.2g}"


class _Lane(NamedTuple):
    place: Array
    key: Array


def _words(_weights: Array, row: Row, lane: _Lane) -> noise.Pairs:
    return noise.random_words((lane.key, lane.key), row.step, _SIZE)


def _step(weights: Array, row: Row, lane: _Lane, normals: noise.Pairs) -> _Lane:
    """Noise, a reduction, a running sum, a scatter, and in some lanes a huge angle."""
    place = lane.place + noise.interleave(normals, (_SIZE,)) + jnp.sin(jnp.float32(lane.key << 13))
    place = place.at[np.arange(_SIZE) % 5].add(jnp.cumsum(weights * place))
    return lane._replace(place=place / 4 + place.mean() / (2 + row.step))


def largest_gap() -> float:
    """How far any of the kernel's layouts strays from `scan`; NaN if one gives that."""
    lanes = _Lane(jnp.zeros((_SIZE, _LANES), np.float32), jnp.arange(_LANES, dtype=np.uint32))
    weights = jnp.linspace(-0.1, 0.1, _SIZE, dtype=np.float32)
    body = Body(_step, Noise(_words, np.dtype(np.float32)), lambda _, __, lane: lane.place.max())
    loop, steps = Loop.of(body, Operands(lanes, weights)), jnp.arange(_STEPS, dtype=np.int32)
    chunk = Chunk([weights], [steps], steps, 0, _STEPS, np.zeros(_LANES, np.int32))

    def results(take: TakeChunk) -> np.ndarray:
        state, trace = jax.jit(take)(chunk, Carry(list(lanes), loop.empty_trace(_STEPS, _LANES)))
        return np.vstack([state[0], np.asarray(trace[0])[:-1]])

    expected, kernels = results(functools.partial(scan.take_chunk, loop, False)), gpu.compiler(loop)
    takes = [functools.partial(gpu.take_chunk_with, kernels.kernel(x), loop) for x in _LAYOUTS]
    return float(np.abs([results(take) - expected for take in takes]).max())
