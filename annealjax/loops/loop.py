"""A loop: a pure function of one lane, repeated over the rows of a table.

Each lane has its own state. Constants and rows are shared by all lanes, or by those of a cell.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from annealjax import disk_cache, noise
from annealjax.compiler.ir.buffers import Buffer, Role, Signature
from annealjax.compiler.lower import complexes
from annealjax.compiler.lower.cost import Cost, cost_of
from annealjax.compiler.source import Source
from annealjax.loops import cache, cells, jitted, keys, table
from annealjax.loops.table import Row, Schedule

Values = np.ndarray | Array

_TABLE_NUMBERS = 2**20
_LONGEST_WINDOW = 4096


class Noise[Constants, State](NamedTuple):
    """A step's normals. Each backend makes them from random words in the way that suits it."""

    words: Callable[[Constants, Row, State], noise.Pairs]
    dtype: np.dtype


class Groups[Constants, State](NamedTuple):
    """Before every `every`-th step, some lanes take over the state of others in their group.

    A group is `size` neighbouring lanes of one cell, or of `rungs` cells that take turns.
    """

    size: int
    every: int
    rungs: int
    decide: Callable[[Constants, Row, State], tuple[Array, object]]
    """From those fields of a group that are single numbers: whom each copies, and their ledger."""
    copied: Callable[[State], object]
    """The part of the state that is copied."""
    ledger: Callable[[State], object]
    """The part that only `decide` changes."""

    def span(self, cells: int) -> int:
        """The fewest neighbouring lanes that hold only whole groups."""
        return self.size * cells // self.rungs


class Body[Constants, State](NamedTuple):
    """What one lane does. Loops of equal bodies and shapes share their compiled code."""

    step: Callable[[Constants, Row, State, noise.Pairs], State]
    """Its last argument is the step's normals, or () if it has no `noise`."""
    noise: Noise[Constants, State] | None = None
    observe: Callable[[Constants, Row, State], object] | None = None
    """What a trace keeps of a lane that has just taken this step."""
    is_sound: Callable[[State], Array] | None = None
    """Derivatives pass by a step after which this is false."""
    most_unrolled: int = 15_000
    """How many operations its runs are long enough to repay unrolling."""
    groups: Groups[Constants, State] | None = None


class Operands[Constants, State](NamedTuple):
    """The numbers of a run. Leaves of the last two may be `PerCell`."""

    state: State
    """Each leaf has a last axis of lanes."""
    constants: Constants
    schedule: Schedule | None = None

    @property
    def lanes(self) -> int:
        """How many lanes there are."""
        return jax.tree.leaves(self.state)[0].shape[-1]


class Chunk(NamedTuple):
    """The arrays that some steps read."""

    constants: list[Array]
    table: list[Array]
    slots: Values
    """For each row of the table, where its outputs go in the trace, or -1."""
    first_row: Array | np.int32 | int
    last_row: Array | np.int32 | int
    """The row before which to stop."""
    cell_of_lane: Values


class Carry(NamedTuple):
    """The arrays that they change, with lanes last."""

    state: list[Array]
    trace: list[Array]
    """Each output at each slot. There is one slot to spare, for the steps that have none."""


TakeChunk = Callable[[Chunk, Carry], Carry]


class Loop[Constants, State]:
    """A body with the shapes of its operands, apart from the counts of lanes and cells."""

    def __init__(
        self, body: Body[Constants, State], structure: PyTreeDef, buffers: tuple[Buffer, ...]
    ) -> None:
        self.body, self._operands, self._buffers = body, structure, buffers
        self.key = keys.key(body, structure, buffers)
        """Its name in the disk cache, if it can have one."""

    @cached_property
    def _examples(self) -> tuple[State, Constants, Row]:
        examples = list(map(_example, self._buffers))
        state, constants, schedule = jax.tree.unflatten(self._operands, examples)
        return state, constants, jitted.shapes(table.example_row, schedule)

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        """The state, the constants and the row."""
        own = [buffer for buffer in self._buffers if buffer.role != Role.ROW]
        return (*own, *_buffers(Role.ROW, self._examples[2]))

    @cached_property
    def _structure(self) -> PyTreeDef:
        return jax.tree.structure(self._examples, is_leaf=cells.is_per_cell)

    @staticmethod
    def of(
        body: Body[Constants, State], operands: Operands[Constants, State]
    ) -> "Loop[Constants, State]":
        """The loop of a run, shared with every run that differs only in its numbers."""
        buffers = (
            *(Buffer(Role.STATE, x.shape[:-1], x.dtype) for x in jax.tree.leaves(operands.state)),
            *_buffers(Role.CONSTANT, operands.constants),
            *_buffers(Role.ROW, operands.schedule),
        )
        return _loop(body, jax.tree.structure(operands, is_leaf=cells.is_per_cell), buffers)

    def unflatten(self, leaves: Sequence[object]) -> tuple[State, Constants, Row]:
        """The state, the constants and the row that have a leaf for each of the `inputs`."""
        return jax.tree.unflatten(self._structure, leaves)

    def tree(self, leaves: Sequence[object]) -> tuple[State, Constants, Row]:
        """The same for all cells at once: what varies over them is `PerCell`."""
        pairs = zip(leaves, self.inputs, strict=True)
        return self.unflatten([cells.PerCell(x) if b.varied else x for x, b in pairs])  # type: ignore[arg-type]

    @cached_property
    def fields(self) -> State:
        """The state with each leaf's number in its place, by which an executor reads it."""
        return self.unflatten(range(len(self.inputs)))[0]

    @cached_property
    def source(self) -> Source:
        """The body as jaxprs, with the noise that `scan` has."""
        return self.traced(noise.box_muller)

    def traced(self, box_muller: Callable[[Array, Array, np.dtype], noise.Pairs]) -> Source:
        """The body as jaxprs, with normals from this function."""
        body = self.body

        def step(leaves: list[Array]) -> list[Array]:
            state, constants, row = self.unflatten(leaves)
            normals: Any = ()
            if body.noise:
                normals = box_muller(*body.noise.words(constants, row, state), body.noise.dtype)
            return jax.tree.leaves(body.step(constants, row, state, normals))

        def observe(leaves: list[Array]) -> list[Array]:
            state, constants, row = self.unflatten(leaves)
            return jax.tree.leaves(body.observe and body.observe(constants, row, state))

        return complexes.in_real_numbers(Source.trace(step, observe, self.inputs))

    @cached_property
    def _outline(self) -> tuple[Signature, Cost]:
        """What running needs of the source, which a later process then need not trace."""
        key = disk_cache.derived(self.key, "outline")
        if entry := disk_cache.read(key):
            types = entry.facts["outputs"]
            outputs = [Buffer(Role.OUTPUT, tuple(shape), np.dtype(x)) for shape, x in types]
            return Signature((*self.inputs, *outputs)), Cost(**entry.facts["cost"])
        cost, outputs = cost_of(self.source), self.source.with_role(Role.OUTPUT)
        if not cost.unsupported_reason:
            types = [(each.shape, each.dtype.name) for each in outputs]
            disk_cache.write(key, disk_cache.Entry({"outputs": types, "cost": vars(cost)}))
        return Signature(self.source.buffers), cost

    @property
    def signature(self) -> Signature:
        """The `inputs` and the `outputs`."""
        return self._outline[0]

    @cached_property
    def outputs(self) -> list[Buffer]:
        """The buffers that `observe` fills."""
        return self.signature.with_role(Role.OUTPUT)

    @property
    def cost(self) -> Cost:
        """A step's size, and why the kernel cannot run it if it cannot."""
        return self._outline[1]

    def window(self, cell_count: int) -> int:
        """Steps in one table. Tables start at its multiples, so resuming cannot change a row."""
        rows = self.signature.with_role(Role.ROW)
        size = sum(buffer.size * (cell_count if buffer.varied else 1) for buffer in rows)
        most = max(1, min(_LONGEST_WINDOW, _TABLE_NUMBERS // size))
        # XLA rounds what is left over from its vectors in another way.
        return most - most % 64 or most

    def chunk(
        self, arrays: Mapping[int, Array], slots: np.ndarray, rows: range, cell_of_lane: Values
    ) -> Chunk:
        """A chunk of these rows, given the arrays of the constants and the table by number."""
        constants, table = (
            [arrays[number] for number in self.signature.numbers[role]]
            for role in (Role.CONSTANT, Role.ROW)
        )
        return Chunk(
            constants, table, slots, np.int32(rows.start), np.int32(rows.stop), cell_of_lane
        )

    def empty_trace(self, slots: int, lanes: int) -> list[Array]:
        """A `Carry.trace` with room for so many points."""
        return [jax.numpy.zeros((slots + 1, *b.shape, lanes), b.dtype) for b in self.outputs]


@cache.cached
def _loop(body: Body, structure: PyTreeDef, buffers: tuple[Buffer, ...]) -> Loop:
    return Loop(body, structure, buffers)


def _buffers(role: Role, tree: object) -> list[Buffer]:
    def buffer(node: Any) -> Buffer:
        varied = cells.is_per_cell(node)
        array = node.values if varied else node
        dtype: Any = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
        return Buffer(role, array.shape[:-1] if varied else array.shape, dtype, varied)

    return list(map(buffer, jax.tree.leaves(tree, is_leaf=cells.is_per_cell)))


def _example(buffer: Buffer) -> object:
    shaped: Any = jax.ShapeDtypeStruct(buffer.shape + (1,) * buffer.varied, buffer.dtype)
    return cells.PerCell(shaped) if buffer.varied else shaped
