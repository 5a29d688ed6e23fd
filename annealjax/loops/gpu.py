"""The fused backend on an NVIDIA GPU: one launch for each chunk, in place on XLA's own buffers."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import devices, disk_cache, noise
from annealjax.compiler.llvm.gpu import frame, launch, ptx
from annealjax.compiler.llvm.gpu.kernel import GpuCompiler, GpuKernel
from annealjax.compiler.llvm.gpu.layout import Card
from annealjax.compiler.lower.primitives.elementwise import approximate
from annealjax.loops import cache
from annealjax.loops.loop import Carry, Chunk, Loop

# A kernel's parameters must fit in 4 kB.
_MOST_ARRAYS = 500


def card_of(device: jax.Device) -> Card | None:
    """A device's limits, if it is a card that the kernel runs on."""
    is_nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    if not is_nvidia or float(device.compute_capability) < ptx.OLDEST_CAPABILITY:
        return None
    return Card(device.core_count, device.shared_memory_per_block_optin)


def unsupported_reason(loop: Loop) -> str | None:
    """Why no card could run a loop that the compiler accepts, if none could."""
    if sum(map(len, frame.passed(loop.signature.buffers))) > _MOST_ARRAYS:
        return "it has too many separate arrays for a GPU kernel"
    if loop.cost.has_while:
        return "the GPU kernel has no while loops"
    if ptx.libdevice() is None:
        return "CUDA's libdevice was not found; install annealjax[cuda], or set CUDA_HOME"
    return None


@cache.cached
def compiler(loop: Loop) -> GpuCompiler:
    """The kernels of a loop."""
    source = devices.deferred(lambda: loop.traced(_box_muller))
    return GpuCompiler(source, disk_cache.derived(loop.key, "GPU"))


def take_chunk(loop: Loop, card: Card, chunk: Chunk, carry: Carry) -> Carry:
    """Take one card's lanes through some steps, with the kernel that suits so many."""
    kernels = compiler(loop)
    layout = kernels.choose(len(chunk.cell_of_lane), card)
    return take_chunk_with(kernels.kernel(layout), loop, chunk, carry)


def take_chunk_with(kernel: GpuKernel, loop: Loop, chunk: Chunk, carry: Carry) -> Carry:
    """The same with a given kernel."""
    arrays = [*carry.state, *chunk.constants, *chunk.table, *carry.trace]
    varied = [x for x, buffer in zip(arrays, loop.signature.buffers, strict=True) if buffer.varied]
    lanes, cells = len(chunk.cell_of_lane), varied[0].shape[-1] if varied else 1
    spare_slot = len(carry.trace[0]) - 1 if carry.trace else 0
    sizes = jnp.array([chunk.first_row, chunk.last_row, lanes, cells, spare_slot], np.int32)
    header = [sizes, chunk.slots, chunk.cell_of_lane, np.frombuffer(kernel.tables, np.uint8)]
    (read, changed), blocks = frame.passed(loop.signature.buffers), kernel.thread_blocks(lanes)
    results = [jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype) for i in changed]
    workspace = jax.ShapeDtypeStruct((blocks * kernel.workspace_bytes + 1,), np.uint8)
    aliases = {len(header) + read.index(number): i for i, number in enumerate(changed)}
    operands = [*map(jnp.asarray, header), *(arrays[i] for i in read)]
    new = launch.launch(kernel, blocks, operands, [*results, workspace], aliases)
    for number, array in zip(changed, new, strict=False):
        arrays[number] = array
    return Carry(arrays[: len(carry.state)], arrays[len(loop.inputs) :])


def _box_muller(first: Array, second: Array, dtype: np.dtype) -> noise.Pairs:
    """In float32 the card's own functions serve, and move a draw by about 1e-6."""
    if dtype != np.float32:
        return noise.box_muller(first, second, dtype)
    return noise.box_muller(first, second, dtype, _radius, _on_circle)


def _radius(word: Array, dtype: np.dtype) -> Array:
    # Leaving the last bit in spares a shift, and moves the uniform by 2⁻³³.
    uniform = word.astype(dtype) * 2.0**-32 + 2.0**-33
    # Near 1, the rough logarithm can have either sign.
    return approximate("sqrt", 2 * math.log(2) * abs(approximate("log2", uniform)))


def _on_circle(radius: Array, angle: Array) -> noise.Pairs:
    return radius * approximate("cos", angle), radius * approximate("sin", angle)
