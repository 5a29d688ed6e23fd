"""The scan backend: `vmap` over lanes inside a loop over steps, for XLA to compile."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from annealjax import noise, precision
from annealjax.loops import cells, lanewise, masked_jvp
from annealjax.loops.loop import Body, Carry, Chunk, Loop, Values
from annealjax.loops.rounds import Interact, groups_of
from annealjax.loops.table import Row

# The fewest lanes that XLA's CPU loops vectorise well.
VECTOR = 32


class _Step(NamedTuple):
    """The arguments of a body's step, for one lane or for all."""

    constants: Any
    row: Row
    state: Any
    normals: Any = ()


def take_chunk(
    loop: Loop, on_cpu: bool, chunk: Chunk, carry: Carry, interact: Interact | None = None
) -> Carry:
    """Take the lanes of one device or tile through some steps. They interact only if told how."""
    lanes = _Batched(loop.body, chunk.cell_of_lane, on_cpu)

    def turn(index: Array, carry: Carry) -> Carry:
        fields, columns = carry.state, [column[index] for column in chunk.table]
        if interact:
            is_due = columns[0] % groups_of(loop).every == 0
            fields = lax.cond(is_due, partial(interact, chunk, index, is_due), list, fields)
        state, constants, row = loop.tree([*fields, *chunk.constants, *columns])
        after = _Step(constants, row, lanes.step(_Step(constants, row, state)))
        trace = carry.trace and lanes.record(after, carry.trace, jnp.asarray(chunk.slots)[index])
        return Carry(jax.tree.leaves(after.state), trace)

    return lax.fori_loop(chunk.first_row, chunk.last_row, turn, carry)


class _Batched(NamedTuple):
    """A body's functions, on all lanes at once."""

    body: Body
    cell_of_lane: Values
    on_cpu: bool

    def step(self, now: _Step) -> object:
        body = self.body

        guarded = one_lane = self._precise(lambda own: body.step(*own))
        if body.is_sound:
            guarded = masked_jvp.masked(one_lane, body.is_sound, old_state=lambda own: own.state)
        twin = partial(self._mapped, guarded, vmap=cells.vmap_last)
        step = masked_jvp.differentiated_as(lambda now: self._mapped(one_lane, now), twin)
        return step(now._replace(normals=self._normals(now)))

    def record(self, after: _Step, trace: list[Array], slot: Array) -> list[Array]:
        observe: Any = self.body.observe
        observed = lax.cond(
            slot >= 0,
            lambda: jax.tree.leaves(
                self._mapped(self._precise(lambda own: observe(*own[:3])), after)
            ),
            lambda: [jnp.zeros_like(leaf[0]) for leaf in trace],
        )
        return [leaf.at[slot].set(new) for leaf, new in zip(trace, observed, strict=True)]

    def _normals(self, now: _Step) -> noise.Pairs | tuple[()]:
        """Stored, since XLA would otherwise compute them again for each of their users."""
        if (source := self.body.noise) is None:
            return ()
        first, second = lax.optimization_barrier(
            self._mapped(lambda own: source.words(*own[:3]), now)
        )
        return lax.optimization_barrier(noise.box_muller(first, second, source.dtype))

    def _precise(self, function: Callable[[_Step], object]) -> Callable[[_Step], object]:
        return function if self.on_cpu else precision.full(function)

    def _mapped(
        self, function: Callable[[_Step], Any], now: _Step, vmap: cells.Vmap | None = None
    ) -> Any:
        fills_vectors = self.on_cpu and len(self.cell_of_lane) >= VECTOR
        vmap = vmap or (lanewise.vmap_last if fills_vectors else cells.vmap_last)
        return cells.over_lanes(
            lambda shared, own: function(_Step(*shared, *own)),
            now[:2],
            self.cell_of_lane,
            now[2:],
            vmap,
        )
