"""A loop to fuse: a pure function of one lane, repeated over the rows of a table.

There are many lanes, each with its own state. Constants and table rows are either shared by all
lanes or `varied` over a cycle of cells, so that lane i reads cell i mod cells.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax.fused import schedule
from annealjax.fused.buffers import Buffer, Place
from annealjax.fused.roll import roll
from annealjax.fused.scalar import Graph, Scalar
from annealjax.fused.stages import Memory, Repeat, Stage
from annealjax.fused.survey import Survey, survey
from annealjax.fused.unroll import unroll


class Program(NamedTuple):
    """A loop as scalar operations. An `input` scalar has its `Place` as detail."""

    buffers: list[Buffer]
    setup: list[Scalar]
    """Operations whose results are the same at every step."""
    step: list[Scalar]
    updates: dict[Place, Scalar]
    """The state's new values. Elements that never change are left out."""
    rare: Scalar | None
    """Whether the step met a case, such as a huge angle, that needs the library.

    Branching on each such case would cost a quarter of the speed. So a target first runs a
    hopeful kernel that only notes them, and then a careful one if it must. Both give the same
    bits wherever both apply.
    """
    observation: list[Scalar]
    """Operations on the new state, which run only at steps that are recorded."""
    outputs: dict[Place, Scalar]


class Rolled(NamedTuple):
    """A loop as stages, which stay loops in the kernel."""

    memory: Memory
    step: list[Stage | Repeat]
    observation: list[Stage | Repeat]


@dataclass(frozen=True, eq=False)
class Loop:
    """`step` and `observe` as jaxprs over the flat state, constants and row."""

    buffers: list[Buffer]
    step: Any
    observe: Any

    @classmethod
    def trace(
        cls, step: Callable[..., list], observe: Callable[..., list], inputs: Sequence[Buffer]
    ) -> "Loop":
        """Both functions take every input, state first. `step` returns the new state."""
        examples = [jax.ShapeDtypeStruct(buffer.shape, buffer.dtype) for buffer in inputs]
        stepped, observed = jax.make_jaxpr(step)(*examples), jax.make_jaxpr(observe)(*examples)
        outputs = [Buffer("output", each.shape, each.dtype) for each in observed.out_avals]
        return cls([*inputs, *outputs], stepped, observed)

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        """The buffers that `observe` fills."""
        return tuple(buffer for buffer in self.buffers if buffer.role == "output")

    @property
    def widest_state(self) -> int:
        """The bytes in the widest number of the state, which set how many fit in a register."""
        return max(4, *(each.dtype.itemsize for each in self.buffers if each.role == "state"))

    @cached_property
    def survey(self) -> Survey:
        """The loop's size and any obstacle to fusing it, found without unrolling it."""
        total = survey(self.step)
        total.add(survey(self.observe))
        return total

    def rolled(self) -> Rolled:
        """The loop as stages."""
        memory, inputs = Memory(list(self.buffers)), len(self.buffers) - len(self.outputs)
        step = roll(self.step, memory, inputs, first_result=0)
        return Rolled(memory, step, roll(self.observe, memory, inputs, first_result=inputs))

    def program(self) -> Program:
        """Unroll the loop. Its step is in depth-first order, for a target to schedule."""
        updates = {
            place: _computed(scalar)
            for place, scalar in self._unrolled(self.step, first=0).items()
            if scalar.operation != "input" or scalar.detail != place
        }
        order = schedule.contracted(updates.values())
        cases = list(
            dict.fromkeys(each.operands[0] for each in order if each.operation == "unless")
        )
        rare = reduce(operator.or_, cases) if cases else None
        order += schedule.depth_first([rare] if rare else [], done=set(order))
        changing = set()
        for scalar in order:
            if any(each in changing or self._changes(each, updates) for each in scalar.operands):
                changing.add(scalar)
        setup = [scalar for scalar in order if scalar not in changing]
        step = [scalar for scalar in order if scalar in changing]
        outputs = self._unrolled(self.observe, first=len(self.buffers) - len(self.outputs))
        observation = schedule.contracted(outputs.values())
        return Program(self.buffers, setup, step, updates, rare, observation, outputs)

    def _unrolled(self, jaxpr: Any, first: int) -> dict[Place, Scalar]:
        """The results of a jaxpr, which go to the buffers from `first` on."""
        graph = Graph()
        inputs = [_inputs(graph, i, b) for i, b in enumerate(self.buffers) if b.role != "output"]
        return {
            Place(index, element): scalar
            for index, array in enumerate(unroll(graph, jaxpr, inputs), first)
            for element, scalar in enumerate(array.flat)
        }

    def _changes(self, scalar: Scalar, updates: dict[Place, Scalar]) -> bool:
        if scalar.operation != "input":
            return False
        return scalar.detail in updates or self.buffers[scalar.detail.buffer].role == "row"


def _inputs(graph: Graph, index: int, buffer: Buffer) -> np.ndarray:
    elements = range(int(np.prod(buffer.shape)))
    scalars = [graph.node("input", (), buffer.dtype, Place(index, i)) for i in elements]
    return np.array(scalars, object).reshape(buffer.shape)


def _computed(scalar: Scalar) -> Scalar:
    """An update that is just another input must be read before that input is overwritten."""
    return scalar if scalar.operands else scalar.graph.node("copy", (scalar,), scalar.dtype)
