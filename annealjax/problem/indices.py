"""Finding reads past the end of an array, for which JAX would give its last element."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jax.extend import core

from annealjax import checks, devices, jaxprs, tracing
from annealjax.compiler.lower import folding

Known = np.ndarray | None
"""Integers or booleans that do not depend on the position, or None for any other value."""


class _Read(NamedTuple):
    index: int  # type: ignore[assignment]
    length: int
    is_one_of_many: bool


def check(name: str, function: tracing.Traced, inputs: Any) -> None:
    """Refuse a function that reads a fixed index outside an array. Inputs may be mere shapes."""
    program = function.program
    if not _reads_by_index(program.jaxpr):
        return
    pairs = zip(program.fixed, function.data, strict=True)
    values = [*(datum if fixed is None else fixed for fixed, datum in pairs)]
    values += jax.tree.leaves(inputs)
    search = _Search()
    with devices.at_compile_time():
        search.run(program.jaxpr, [_known(x, x) if _is_concrete(x) else None for x in values])
        wrong = [read for read in search.found if not read.is_one_of_many]
        if search.found and (wrong or _bears_on_the_result(program.jaxpr, values)):
            index, length, _ = min(wrong or search.found)
            count = "one coordinate" if length == 1 else f"{length} coordinates"
            raise ValueError(
                f"{name} reads index {index} of x, or of another array, which has no more than "
                f"{count}; count from 0, and give a start or bounds for every coordinate"
            )


def _bears_on_the_result(jaxpr: core.Jaxpr, values: list[Any]) -> bool:
    """Lists of neighbours are often padded with an index past the end, and then masked."""
    if checks.is_traced(values):
        return False
    random = np.random.default_rng(0)
    inputs = [
        x if _is_concrete(x) else random.uniform(1, 2, x.shape).astype(x.dtype) for x in values
    ]

    def filled_with(number: int) -> list[Any]:
        def filling(equation: core.JaxprEqn) -> core.JaxprEqn:
            fill = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": number}
            is_gather = _is_plain_gather(equation)
            return equation.replace(params=equation.params | fill) if is_gather else equation

        return jax.core.eval_jaxpr(jaxprs.rewritten(jaxpr, filling), [], *inputs)

    results = zip(filled_with(0), filled_with(1), strict=True)
    return not all(np.array_equal(first, second, equal_nan=True) for first, second in results)


class _Search:
    """Runs a jaxpr as far as its integers are known."""

    def __init__(self) -> None:
        self.found: set[_Read] = set()

    def run(self, jaxpr: core.Jaxpr, inputs: Sequence[Known]) -> list[Known]:
        return jaxprs.interpret(jaxpr, inputs, _known, self._results)

    def _results(self, equation: core.JaxprEqn, inputs: list[Known]) -> Sequence[Known]:
        name, known = equation.primitive.name, [x for x in inputs if x is not None]
        if name in jaxprs.CALLS:
            return self.run(jaxprs.callee(equation), inputs)
        if _is_read(equation):
            self._note(equation, inputs[1:])
        is_exact = all(_is_exact(x.aval) for x in equation.outvars) and not equation.effects
        if is_exact and len(known) == len(inputs) and not name.endswith("callback"):
            return folding.evaluate(equation, known)
        if name == "scan":
            self._first_turns(equation, inputs)
        elif name == "cond":
            branches = equation.params["branches"]
            for body in branches if inputs[0] is None else [branches[inputs[0]]]:
                self.run(body, inputs[1:])
        elif name == "while":
            body = equation.params["body_jaxpr"]
            self.run(body, [None] * len(body.in_avals))
        return [None] * len(equation.outvars)

    def _note(self, equation: core.JaxprEqn, starts: list[Known]) -> None:
        source: Any = equation.invars[0].aval
        axes = range(source.ndim)
        if equation.primitive.name == "gather":
            axes = equation.params["dimension_numbers"].start_index_map
            starts = [None if starts[0] is None else starts[0][..., i] for i in range(len(axes))]
        for axis, indices in zip(axes, starts, strict=True):
            # A wider window is moved inside on purpose.
            if indices is not None and equation.params["slice_sizes"][axis] == 1:
                length = source.shape[axis]
                for index in indices[(indices >= length) | (indices < 0)][:1].tolist():
                    typed = index - length * (index < 0)
                    self.found.add(_Read(typed, length, indices.size > 1))

    def _first_turns(self, equation: core.JaxprEqn, inputs: list[Known]) -> None:
        """A loop's counter may be masked, so it is followed only where the array has one element.

        One pair of bounds is the likeliest mistake, and a counter is past that in two turns.
        """
        body, parts = jaxprs.callee(equation), jaxprs.loop_parts(equation)
        constants, carried, counted = inputs[parts.constants], inputs[parts.carried], _Search()
        if not equation.params["length"] or not _reads_by_index(jaxprs.opened(body)[0]):
            return
        self.run(body, [*constants, *[None] * (len(inputs) - len(constants))])
        for turn in range(min(equation.params["length"], 2)):
            rows = [x if x is None else x[turn, ...] for x in inputs[parts.rows]]
            carried = counted.run(body, [*constants, *carried, *rows])[: parts.carried_count]
        self.found |= {read for read in counted.found if read.length == 1}


def _reads_by_index(jaxpr: core.Jaxpr) -> bool:
    return any(map(_is_read, jaxprs.equations(jaxpr)))


def _is_read(equation: core.JaxprEqn) -> bool:
    return equation.primitive.name == "dynamic_slice" or _is_plain_gather(equation)


def _is_plain_gather(equation: core.JaxprEqn) -> bool:
    """The other modes are asked for by name, so they are meant."""
    is_gather = equation.primitive.name == "gather"
    return is_gather and equation.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS


def _is_concrete(value: Any) -> bool:
    return eqx.is_array(value) and not checks.is_traced(value)


def _is_exact(kind: Any) -> bool:
    return isinstance(getattr(kind, "dtype", None), np.dtype) and kind.dtype.kind in "biu"


def _known(value: Any, kind: Any) -> Known:
    return np.asarray(value, kind.dtype) if _is_exact(kind) else None
