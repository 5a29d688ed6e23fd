"""The fused backend on a CPU: the kernel on all cores, called from Python or from XLA."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

from annealjax import devices, disk_cache
from annealjax.compiler.llvm.cpu import processor
from annealjax.compiler.llvm.cpu.kernel import Binding, CpuKernel
from annealjax.compiler.source import Source
from annealjax.loops import cache, cores, tiles
from annealjax.loops.loop import Carry, Chunk, Loop, TakeChunk

# Beyond this, the state so far outgrows the registers that unrolling gains nothing.
_MOST_UNROLLED_STATE = 300


def is_rolled(loop: Loop) -> bool:
    """Whether a loop's arrays stay in loops. It sets the rounding, so no run's size bears on it."""
    cost = loop.cost
    is_long = cost.operations > loop.body.most_unrolled
    is_large = is_long or loop.signature.state_size > _MOST_UNROLLED_STATE
    return cost.needs_memory or (is_large and cost.operations > 2 * cost.instructions)


@cache.cached
def kernel(loop: Loop) -> CpuKernel:
    """The kernel of a loop."""
    x64, rolled = jax.enable_x64.value, is_rolled(loop)

    def source() -> Source:
        # A worker thread may be the first to need it, and each thread has its own settings.
        with jax.enable_x64(x64), devices.at_compile_time():
            return loop.source

    key = disk_cache.derived(loop.key, ("CPU", rolled))
    return CpuKernel(loop.signature.buffers, source, rolled, processor.host(), key)


def run_on_all_cores(
    loop: Loop, binding: Binding, rows: range, slots: np.ndarray, count: int
) -> None:
    """Take the first `count` tiles through the steps in these rows."""
    tasks = cores.tasks(count, len(rows) * loop.cost.operations)
    cores.share(partial(binding.run, rows, slots.tobytes()), tasks)


def inside_xla(
    loop: Loop, cells: int, carry: Carry, repeat: Callable[[TakeChunk, Carry], Carry]
) -> Carry:
    """Have `repeat` take chunks in which the kernel works in place on XLA's own buffers."""
    code, fields, lanes = kernel(loop), len(carry.state), carry.state[0].shape[-1]

    def on_host(_: ExecutionContext, results: list[Buffer], *buffers: Buffer) -> None:
        *shared, slots, (first, last) = map(np.asarray, buffers[len(results) :])
        changed = list(map(np.asarray, results))
        binding = Binding(code, len(changed[0]), cells)
        for number, array in enumerate([*changed[:fields], *shared, *changed[fields:]]):
            binding.bind(number, array)
        run_on_all_cores(loop, binding, range(first, last), slots, binding.tiles)

    def take(chunk: Chunk, carry: Carry) -> Carry:
        pairs = zip([*chunk.constants, *chunk.table], loop.inputs[len(carry.state) :], strict=True)
        shared = [tiles.cyclic(x, code.width) if buffer.varied else x for x, buffer in pairs]
        changed, rows = jax.tree.leaves(carry), jax.numpy.stack([chunk.first_row, chunk.last_row])
        in_place = {number: number for number in range(len(changed))}
        call = buffer_callback(on_host, changed, input_output_aliases=in_place)
        return jax.tree.unflatten(
            jax.tree.structure(carry), call(*changed, *shared, chunk.slots, rows)
        )

    state, trace = repeat(take, _laid_out(carry, partial(tiles.tiled, width=code.width)))
    return _laid_out(Carry(state, trace), partial(tiles.untiled, lanes=lanes))


def _laid_out(carry: Carry, layout: Callable[..., jax.Array]) -> Carry:
    return Carry(list(map(layout, carry.state)), [layout(x, leading=1) for x in carry.trace])
