"""Lanes that interact: a round is what their groups decide, and then the steps up to the next."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.compiler.ir.buffers import Role
from annealjax.loops import cells
from annealjax.loops.loop import Carry, Chunk, Groups, Loop, TakeChunk, Values

Interact = Callable[[Chunk, Array, Array, list[Array]], list[Array]]
"""The state once its groups have met before a row of a chunk, if a flag says that they are due."""


def groups_of(loop: Loop) -> Groups:
    """The groups of a loop that is known to have them."""
    assert loop.body.groups is not None
    return loop.body.groups


def copied_fields(loop: Loop) -> list[int]:
    """The fields that one lane takes from another."""
    return jax.tree.leaves(groups_of(loop).copied(loop.fields))


def deciding_fields(loop: Loop) -> list[int]:
    """The fields that a decision may read."""
    return [i for i in loop.signature.numbers[Role.STATE] if not loop.inputs[i].shape]


def ledger_fields(loop: Loop) -> list[int]:
    """The fields that a decision sets."""
    return jax.tree.leaves(groups_of(loop).ledger(loop.fields))


def decided(
    loop: Loop, cell_count: int, state: Sequence[Values], shared: Sequence[Values]
) -> tuple[Array, list[Array]]:
    """How far from each lane the one that it copies is, and the new ledger.

    Args:
        state: The `deciding_fields`.
        shared: The constants and a row.
    """
    given = dict(zip(deciding_fields(loop), state, strict=True))
    fields = [given.get(field) for field in loop.signature.numbers[Role.STATE]]
    groups, (members, constants, row) = groups_of(loop), loop.tree([*fields, *shared])
    own_cells = cell_count // groups.rungs

    def one_group(cell: Array, members: object) -> tuple[Array, object]:
        return groups.decide(*cells.at_cell((constants, row), cell), members)

    def grouped(leaf: Values) -> Array:
        return jnp.reshape(leaf, (-1, groups.size, own_cells))

    def all_cells(members: object) -> tuple[Array, object]:
        return cells.vmap_last(one_group)(jnp.arange(own_cells), members)

    sources, ledger = jax.vmap(all_cells)(jax.tree.map(grouped, members))
    moves = own_cells * (sources - np.arange(groups.size, dtype=np.int32)[:, None])
    return moves.ravel(), [leaf.ravel() for leaf in jax.tree.leaves(ledger)]


def interacted(
    loop: Loop, cell_count: int, chunk: Chunk, row: Array, is_due: Array, state: list[Array]
) -> list[Array]:
    """An `Interact` for arrays with lanes last."""
    shared = [*chunk.constants, *(jnp.asarray(column)[row] for column in chunk.table)]
    moves, ledger = decided(loop, cell_count, [state[i] for i in deciding_fields(loop)], shared)
    sources, state = jnp.arange(len(moves), dtype=np.int32) + moves * is_due, list(state)
    for field in copied_fields(loop):
        state[field] = state[field].at[..., sources].get(mode="promise_in_bounds")
    for field, new in zip(ledger_fields(loop), ledger, strict=True):
        state[field] = jnp.where(is_due, new, state[field])
    return state


def in_rounds(every: int, count: int, interact: Interact, take: TakeChunk) -> TakeChunk:
    """Take a chunk that reaches into at most `count` rounds.

    A GPU would ask the host about any branch, or any loop whose length is not fixed.
    """

    def take_rounds(chunk: Chunk, carry: Carry) -> Carry:
        first, last = jnp.int32(chunk.first_row), jnp.int32(chunk.last_row)
        begun = first - (chunk.table[0][0] + first) % every

        def one_round(number: Array, carry: Carry) -> Carry:
            start = begun + jnp.int32(number) * every
            rows = jnp.clip(start, first, last), jnp.clip(start + every, first, last)
            is_due = (first <= start) & (start < last)
            state = interact(chunk, jnp.minimum(rows[0], last - 1), is_due, carry.state)
            own = chunk._replace(first_row=rows[0], last_row=rows[1])
            return take(own, carry._replace(state=state))

        return lax.fori_loop(0, count, one_round, carry)

    return take_rounds
