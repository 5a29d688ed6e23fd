"""The fused backend on a CPU: the kernel on all cores, called from Python or from XLA."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

from annealjax import devices
from annealjax.compiler.llvm.cpu import processor
from annealjax.compiler.llvm.cpu.kernel import Binding, CpuKernel, Form
from annealjax.loops import cache, cores, cpu_groups, tiles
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
    form = Form.ROLLED if is_rolled(loop) else Form.UNROLLED
    source = devices.deferred(lambda: loop.source)
    return CpuKernel(loop.signature.buffers, source, form, processor.host(), loop.key)


class Compiled(NamedTuple):
    """All the native code of a loop."""

    loop: Loop
    step: CpuKernel
    groups: cpu_groups.Kernels | None

    @classmethod
    def of(cls, loop: Loop, cells: int) -> "Compiled":
        """That for so many cells."""
        step = kernel(loop)
        return cls(
            loop, step, cpu_groups.kernels(loop, cells, step.width) if loop.body.groups else None
        )


class BoundKernel:
    """A loop's code with the arrays of one run, of which it changes the tiles in place."""

    def __init__(self, compiled: Compiled, lanes: int, cells: int) -> None:
        self._loop, step, groups = compiled
        self._width, self._binding = step.width, Binding(step, -(-lanes // step.width), cells)
        vectors = step.width * self._loop.signature.widest_state / processor.host().vector_bytes
        self._tile_operations = max(1, vectors) * self._loop.cost.operations
        self._groups = (
            cpu_groups.Rounds(self._loop, groups, self._binding, lanes) if groups else None
        )

    def bind(self, number: int, values: np.ndarray) -> None:
        """Give a buffer its array: tiles if it has lanes, and else as `Chunk` has it."""
        is_varied = self._loop.signature.buffers[number].varied
        self._binding.bind(number, tiles.cyclic(values, self._width) if is_varied else values)
        if self._groups:
            self._groups.bind(number, values)

    def run(self, rows: range, slots: np.ndarray, lanes: int) -> None:
        """Take at least the first lanes through the steps in these rows, on all cores."""
        take = partial(self._on_all_cores, slots.tobytes(), -(-lanes // self._width))
        if self._groups:
            self._groups.run(rows, slots.tobytes(), take)
        else:
            take(rows)

    def _on_all_cores(self, slots: bytes, count: int, rows: range) -> None:
        tasks = cores.tasks(count, len(rows) * self._tile_operations)
        cores.share(partial(self._binding.run, rows, slots), tasks)


def inside_xla(
    loop: Loop, cells: int, carry: Carry, repeat: Callable[[TakeChunk, Carry], Carry]
) -> Carry:
    """Have `repeat` take chunks in which the kernel works in place on XLA's own buffers."""
    fields, lanes = len(carry.state), carry.state[0].shape[-1]
    compiled = Compiled.of(loop, cells)

    def on_host(_: ExecutionContext, results: list[Buffer], *buffers: Buffer) -> None:
        *shared, slots, (first, last) = map(np.asarray, buffers[len(results) :])
        changed = list(map(np.asarray, results))
        bound = BoundKernel(compiled, lanes, cells)
        for number, array in enumerate([*changed[:fields], *shared, *changed[fields:]]):
            bound.bind(number, array)
        bound.run(range(first, last), slots, lanes)

    def take(chunk: Chunk, carry: Carry) -> Carry:
        changed, rows = jax.tree.leaves(carry), jax.numpy.stack([chunk.first_row, chunk.last_row])
        in_place = {number: number for number in range(len(changed))}
        call = buffer_callback(on_host, changed, input_output_aliases=in_place)
        return jax.tree.unflatten(
            jax.tree.structure(carry),
            call(*changed, *chunk.constants, *chunk.table, chunk.slots, rows),
        )

    state, trace = repeat(take, _laid_out(carry, partial(tiles.tiled, width=compiled.step.width)))
    return _laid_out(Carry(state, trace), partial(tiles.untiled, lanes=lanes))


def _laid_out(carry: Carry, layout: Callable[..., jax.Array]) -> Carry:
    return Carry(list(map(layout, carry.state)), [layout(x, leading=1) for x in carry.trace])
