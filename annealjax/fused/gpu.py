"""A loop as one persistent NVIDIA kernel: each thread keeps one lane's state in registers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas

from annealjax.fused import emulation, mosaic, schedule
from annealjax.fused.loop import Buffer, Loop, Place
from annealjax.fused.mosaic import THREADS
from annealjax.fused.scalar import BOOL, Fragment, Graph

# Up to this many constants stay in registers. More are read at each step, through the cache.
_MOST_HELD_CONSTANTS = 48


class Outcome(NamedTuple):
    """What one launch gives."""

    state: list[Array]
    outputs: list[Array]
    """Each has a leading axis of slots."""
    spoiled: Array
    """For each lane, whether the hopeful kernel met a rare case, so that its results are void."""


class Kernel:
    """A JAX function of arrays whose lanes, a multiple of `THREADS`, are on their last axis."""

    def __init__(self, loop: Loop, careful: bool, interpret: bool = False) -> None:
        program, self.interpret = loop.program(), interpret
        self.program = program._replace(step=schedule.interleaved(program.step))
        self.hopeful = not careful and self.program.rare is not None
        self.buffers, self.outputs = loop.buffers, loop.outputs
        self.changing = sorted({place.buffer for place in self.program.updates})

    def __call__(
        self, arrays: Sequence[Array], slots: Array, rows: Any, cell_of_lane: Array, capacity: int
    ) -> Outcome:
        """Take the lanes through a range of rows, with `capacity` slots for outputs."""
        lanes, states = len(cell_of_lane), [b for b in self.buffers if b.role == "state"]
        written = [Buffer("output", (), BOOL), *(states[i] for i in self.changing)]
        written += [b._replace(shape=(capacity, *b.shape)) for b in self.outputs]
        types = [
            jax.ShapeDtypeStruct((max(math.prod(b.shape), 1), lanes), _stored(b.dtype))
            for b in written
        ]
        run = mosaic.kernel(partial(_Block.run, self), types, lanes // THREADS, self.interpret)
        inputs = map(_as_rows, arrays, self.buffers)
        stored = run(jnp.stack(rows), slots, cell_of_lane[::THREADS], *inputs)
        spoiled, *results = (
            rows[: math.prod(b.shape)].astype(b.dtype).reshape(*b.shape, lanes)
            for rows, b in zip(stored, written, strict=True)
        )
        changed = dict(zip(self.changing, results, strict=False))
        state = [changed.get(i, arrays[i]) for i in range(len(states))]
        return Outcome(state, results[len(changed) :], spoiled)


def _stored(dtype: np.dtype) -> np.dtype:
    """Mosaic moves nothing narrower than 32 bits one value at a time."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.int32)


def _as_rows(array: Array, buffer: Buffer) -> Array:
    """One row for each element: of lanes, of cells repeated cyclically, or of a single value."""
    array = jnp.asarray(array).astype(_stored(buffer.dtype))
    if not array.size:
        return jnp.zeros(1, array.dtype)
    if buffer.varied:
        array = array[..., np.arange(array.shape[-1] + THREADS) % array.shape[-1]]
    has_columns = buffer.varied or buffer.role == "state"
    return array.reshape(-1, array.shape[-1]) if has_columns else array.ravel()


class _Block:
    """The work of one block of threads, on references to the kernel's buffers."""

    def __init__(self, kernel: Kernel, first_cells: Any, references: Sequence[Any]) -> None:
        self.kernel, self.program = kernel, kernel.program
        count = len(kernel.buffers) - len(kernel.outputs)
        numbers = [*kernel.changing, *range(count, len(kernel.buffers))]
        self.sources, self.spoiled = references[:count], references[count]
        self.targets = dict(zip(numbers, references[count + 1 :], strict=True))
        block = lax.axis_index("block")
        self.lanes = pallas.ds(block * THREADS, THREADS)
        self.cells = pallas.ds(first_cells[block], THREADS)

    @classmethod
    def run(cls, kernel: Kernel, rows: Any, slots: Any, first_cells: Any, *references: Any) -> None:
        cls(kernel, first_cells, references).take_steps(rows[0], rows[1], slots)

    def take_steps(self, first: Array, last: Array, slots: Any) -> None:
        program, hopeful = self.program, self.kernel.hopeful
        rare = [program.rare] if hopeful and program.rare else []
        updates = program.updates
        fragment = Fragment([*program.setup, *program.step], [*updates.values(), *rare], hopeful)
        held = self.held_inputs(fragment)

        def step(row: Array, carried: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
            state, spoiled = carried
            results = self.evaluate(fragment, held | dict(zip(updates, state, strict=True)), row)
            if program.outputs:
                after, slot = held | dict(zip(updates, results, strict=False)), slots[row]
                pallas.when(slot >= 0)(partial(self.observe, after, row, slot))
            spoiled = spoiled | results[-1].astype(np.int32) if rare else spoiled
            return results[: len(updates)], spoiled

        start = [self.load(place) for place in updates], self.cleared_flags()
        state, self.spoiled[0, self.lanes] = lax.fori_loop(first, last, step, start)
        final = dict(zip(updates, state, strict=True))
        for number in self.kernel.changing:
            for place in self.places(number):
                self.store(place, final[place] if place in final else self.load(place))

    def cleared_flags(self) -> Array:
        """A zero in each thread's own register."""
        zero = Graph().constant(0, np.dtype(np.int32))
        return self.evaluate(Fragment([], [zero]), {}, 0)[0]

    def held_inputs(self, fragment: Fragment) -> dict[Place, Array]:
        """What is read once, before the loop: unchanging state, and constants if they are few."""
        read = [x.detail for x in fragment.inputs if x.detail not in self.program.updates]
        state, constants = (
            [place for place in read if self.kernel.buffers[place.buffer].role == role]
            for role in ("state", "constant")
        )
        held = state + constants if len(constants) <= _MOST_HELD_CONSTANTS else state
        return {place: self.load(place) for place in held}

    def observe(self, known: dict[Place, Array], row: Array, slot: Array) -> None:
        outputs = self.program.outputs
        fragment = Fragment(self.program.observation, list(outputs.values()))
        for place, value in zip(outputs, self.evaluate(fragment, known, row), strict=True):
            self.store(place, value, slot)

    def evaluate(self, fragment: Fragment, known: dict[Place, Array], row: Any) -> list[Array]:
        inputs = {
            x: known[x.detail] if x.detail in known else self.load(x.detail, row)
            for x in fragment.inputs
        }
        if self.kernel.interpret:
            return emulation.evaluate(fragment, inputs, THREADS)
        return mosaic.evaluate(fragment, inputs)

    def places(self, number: int) -> list[Place]:
        return [Place(number, i) for i in range(math.prod(self.kernel.buffers[number].shape))]

    def load(self, place: Place, row: Any = 0) -> Array:
        buffer, source = self.kernel.buffers[place.buffer], self.sources[place.buffer]
        index = place.element + (row * math.prod(buffer.shape) if buffer.role == "row" else 0)
        if buffer.role == "state":
            value = source[index, self.lanes]
        else:
            value = source[index, self.cells] if buffer.varied else source[index]
        return value != 0 if buffer.dtype == BOOL else value.astype(buffer.dtype)

    def store(self, place: Place, value: Array, slot: Any = 0) -> None:
        buffer = self.kernel.buffers[place.buffer]
        index = slot * math.prod(buffer.shape) + place.element
        self.targets[place.buffer][index, self.lanes] = value.astype(_stored(buffer.dtype))
