"""What the compiler takes: one lane's step and its observation, as jaxprs over flat buffers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
from jax import Array
from jax.extend import core

from annealjax.compiler.ir.buffers import Buffer, Role, Signature

FlatFunction = Callable[[list[Array]], list[Array]]


@dataclass(frozen=True, eq=False)
class Source(Signature):
    """Both jaxprs take every buffer but the outputs."""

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
    def inputs(self) -> tuple[Buffer, ...]:
        """The state, the constants and the row."""
        return self.buffers[: len(self.step.in_avals)]
