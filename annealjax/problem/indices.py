"""Finding reads past the end of the position, for which JAX would give its last coordinate."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from annealjax import devices, jaxprs, tracing
from annealjax.compiler.lower import folding

Known = np.ndarray | None
"""Integers or booleans that do not depend on the input, or None for any other value."""


def index_beyond(function: tracing.Traced, dimension: int) -> int | None:
    """A fixed index past the end of a vector of this length, if the function reads one."""
    jaxpr, search = function.program.jaxpr, _Search(dimension)
    if search.is_needed_in(jaxpr):
        fixed = function.program.fixed
        with devices.at_compile_time():
            search.run(jaxpr, [*fixed, *[None] * (len(jaxpr.invars) - len(fixed))])
    return min(search.found, default=None)


class _Search:
    """Runs a jaxpr as far as its integers are known."""

    def __init__(self, dimension: int) -> None:
        self.dimension, self.found = dimension, set[int]()

    def is_needed_in(self, jaxpr: core.Jaxpr) -> bool:
        return any(map(self._reads_a_vector, jaxprs.equations(jaxpr)))

    def run(self, jaxpr: core.Jaxpr, inputs: Sequence[Known]) -> list[Known]:
        return jaxprs.interpret(jaxpr, inputs, _known, self._results)

    def _reads_a_vector(self, equation: core.JaxprEqn) -> bool:
        name, mode = equation.primitive.name, equation.params.get("mode")
        # The other modes are asked for by name, so they are meant.
        is_plain_gather = name == "gather" and mode == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
        if name != "dynamic_slice" and not is_plain_gather:
            return False
        source: Any = equation.invars[0].aval
        return source.shape == (self.dimension,)

    def _results(self, equation: core.JaxprEqn, inputs: list[Known]) -> Sequence[Known]:
        name, known = equation.primitive.name, [x for x in inputs if x is not None]
        if len(known) == len(inputs) and all(_is_exact(x.aval) for x in equation.outvars):
            return (
                [None] * len(equation.outvars)
                if equation.effects
                else folding.evaluate(equation, known)
            )
        if name in jaxprs.CALLS:
            return self.run(jaxprs.callee(equation), inputs)
        if name == "scan":
            self._first_turns(equation, inputs)
        elif name in ("cond", "while"):
            for body in equation.params.get("branches") or [equation.params["body_jaxpr"]]:
                self.run(body, [None] * len(body.in_avals))
        elif self._reads_a_vector(equation) and inputs[1] is not None:
            self.found.update(inputs[1][inputs[1] >= self.dimension].tolist())
        return [None] * len(equation.outvars)

    def _first_turns(self, equation: core.JaxprEqn, inputs: list[Known]) -> None:
        """One pair of bounds is the likeliest mistake, and a counter is past it in two turns."""
        body, parts = jaxprs.callee(equation), jaxprs.loop_parts(equation)
        carried = inputs[parts.carried]
        for turn in range(min(equation.params["length"], 2) if self.dimension == 1 else 0):
            rows = [x if x is None else x[turn, ...] for x in inputs[parts.rows]]
            carried = self.run(body, [*inputs[parts.constants], *carried, *rows])
            carried = carried[: parts.carried_count]


def _is_exact(kind: Any) -> bool:
    return isinstance(getattr(kind, "dtype", None), np.dtype) and kind.dtype.kind in "biu"


def _known(value: Any, kind: Any) -> Known:
    return np.asarray(value, kind.dtype) if _is_exact(kind) else None
