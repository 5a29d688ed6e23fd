"""What the compiler takes: one lane's step and its observation, as jaxprs over flat buffers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
from jax import Array
from jax.extend import core

from annealjax.compiler.ir.buffers import Buffer, Role

FlatFunction = Callable[[list[Array]], list[Array]]


@dataclass(frozen=True, eq=False)
class Source:
    """Both jaxprs take every buffer but the outputs."""

    buffers: tuple[Buffer, ...]
    step: core.ClosedJaxpr
    """Gives the new state."""
    observe: core.ClosedJaxpr
    """Gives the outputs, from the new state."""
    unsupported_reason: str | None = None
    """Why it could not be put in the compiler's terms, if it could not."""

    @classmethod
    def trace(cls, step: FlatFunction, observe: FlatFunction, inputs: Sequence[Buffer]) -> "Source":
        """Trace two functions of a list of the inputs."""
        examples = [jax.ShapeDtypeStruct(buffer.shape, buffer.dtype) for buffer in inputs]
        stepped, observed = jax.make_jaxpr(step)(examples), jax.make_jaxpr(observe)(examples)
        outputs = [Buffer(Role.OUTPUT, each.shape, each.dtype) for each in observed.out_avals]
        return cls((*inputs, *outputs), stepped, observed)

    @cached_property
    def numbers(self) -> dict[Role, list[int]]:
        """Which buffers have each role."""
        roles = [buffer.role for buffer in self.buffers]
        return {role: [i for i, each in enumerate(roles) if each == role] for role in Role}

    def with_role(self, role: Role) -> list[Buffer]:
        """The buffers that have a role."""
        return [self.buffers[number] for number in self.numbers[role]]

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        """The state, the constants and the row."""
        return self.buffers[: len(self.step.in_avals)]

    @cached_property
    def state_size(self) -> int:
        """How many numbers a lane carries."""
        return sum(buffer.size for buffer in self.with_role(Role.STATE))

    @cached_property
    def widest_state(self) -> int:
        """The bytes in the widest number of the state, which set how many fit in a register."""
        return max(4, *(buffer.dtype.itemsize for buffer in self.with_role(Role.STATE)))
