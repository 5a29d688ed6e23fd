"""A job as a loop over chunks that XLA runs, with no return to Python between them."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.compiler.llvm.gpu.layout import Card
from annealjax.loops import cpu, gpu, rounds, scan, table
from annealjax.loops.job import Job
from annealjax.loops.loop import Carry, Chunk, Operands, TakeChunk


def on_scan(job: Job, on_cpu: bool, operands: Operands) -> Carry:
    """Loops of static length, which JAX can batch and differentiate."""
    steps, interact = job.steps, _interact(job) if job.loop.body.groups else None

    def take(carry: Carry, first: Array | int, length: int) -> Carry:
        chunk = _chunk(job, operands, first, length)
        return scan.take_chunk(job.loop, on_cpu, chunk, carry, interact)

    length = _chunk_length(len(steps), job.loop.window(job.cells))
    whole, rest = divmod(len(steps), length)
    # Reverse mode keeps only the state between chunks, and computes each chunk again.
    rematerialized = jax.checkpoint(take, static_argnums=(2,), prevent_cse=False)
    carry = lax.fori_loop(
        0,
        whole,
        lambda i, carry: rematerialized(carry, jnp.int32(steps.start + i * length), length),
        _start(job, operands),
    )
    return _end(take(carry, steps.stop - rest, rest) if rest else carry)


def on_kernel(job: Job, card: Card | None, operands: Operands) -> Carry:
    """A call of the kernel for each window, on a card or else on the CPU."""
    repeat, carry = partial(_over_windows, job, operands), _start(job, operands)
    if not card:
        return _end(cpu.inside_xla(job.loop, job.cells, carry, repeat))
    take: TakeChunk = partial(gpu.take_chunk, job.loop, card)
    if groups := job.loop.body.groups:
        count = min(job.loop.window(job.cells), len(job.steps)) // groups.every + 2
        take = rounds.in_rounds(groups.every, count, _interact(job), take)
    return _end(repeat(take, carry))


def _interact(job: Job) -> rounds.Interact:
    return partial(rounds.interacted, job.loop, job.cells)


def _over_windows(job: Job, operands: Operands, take: TakeChunk, carry: Carry) -> Carry:
    """The windows are an executor's, so that each step has the row that it has there."""
    steps, window = job.steps, job.loop.window(job.cells)

    def turn(index: Array, carry: Carry) -> Carry:
        # Hidden from XLA, which would round a table of constants in another way.
        schedule, first = lax.optimization_barrier((operands.schedule, index * window))
        chunk = _chunk(job, operands._replace(schedule=schedule), first, window)
        rows = jnp.maximum(steps.start - first, 0), jnp.minimum(steps.stop - first, window)
        return take(chunk._replace(first_row=rows[0], last_row=rows[1]), carry)

    windows = np.int32(steps.start // window), np.int32(math.ceil(steps.stop / window))
    return lax.fori_loop(*windows, turn, carry)


def _chunk(job: Job, operands: Operands, first: Array | int, length: int) -> Chunk:
    rows = table.tabulate(operands.schedule, first, length, job.cells)
    slots = jnp.asarray(table.slots(job.recording.points, rows.step))
    cell_of_lane = jnp.arange(operands.lanes, dtype=np.int32) % job.cells
    constants, columns = jax.tree.leaves(operands.constants), jax.tree.leaves(rows)
    return Chunk(constants, columns, slots, 0, length, cell_of_lane)


def _start(job: Job, operands: Operands) -> Carry:
    trace = job.loop.empty_trace(len(job.recording.points), operands.lanes)
    return Carry(jax.tree.leaves(operands.state), trace)


def _end(carry: Carry) -> Carry:
    return Carry(carry.state, [output[:-1] for output in carry.trace])


def _chunk_length(steps: int, window: int) -> int:
    """Near √steps, for reverse mode's memory. A divisor spares compiling a last, short chunk."""
    longest = min(window, steps, max(256, math.isqrt(steps)))
    return next((n for n in range(longest, longest // 8, -1) if steps % n == 0), longest)
