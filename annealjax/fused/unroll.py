"""Turn a jaxpr into a scalar program, by running it on NumPy arrays of scalars.

A value that is known while compiling, such as an index, stays an ordinary NumPy array.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

from annealjax import jaxprs
from annealjax.fused import elementwise, movement, reductions
from annealjax.fused.scalar import FOLDS, Graph

Array = np.ndarray


def unroll(graph: Graph, jaxpr: Any, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a surveyed jaxpr, as arrays of scalars."""
    unroller = Unroller(graph)
    return [unroller.lift(output) for output in unroller.run(jaxpr, inputs)]


def is_known(value: Any) -> bool:
    """Whether an array holds numbers, and not scalars of the program."""
    return value.dtype != object


def _concrete(value: Any, kind: Any) -> Any:
    """NumPy holds everything but random keys, which only JAX can compute with."""
    is_key = jax.dtypes.issubdtype(kind.dtype, jax.dtypes.prng_key)
    return value if is_key else np.asarray(value, kind.dtype)


class Unroller:
    """Runs equations on arrays of scalars."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def lift(self, value: Array) -> Array:
        """An array of scalars, whether or not the value is known."""
        if not is_known(value):
            return value
        constants = [self.graph.constant(number, value.dtype) for number in value.flat]
        return np.array(constants, object).reshape(value.shape)

    def run(self, closed: Any, inputs: Sequence[Array]) -> list[Array]:
        return jaxprs.interpret(closed, inputs, _concrete, self.results)

    def results(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        if all(map(is_known, inputs)):
            return _evaluate(equation, inputs)
        return jaxprs.listed(equation, self.equation(equation, inputs))

    def equation(self, equation: core.JaxprEqn, inputs: list[Array]) -> Any:
        name = equation.primitive.name
        if name in jaxprs.CALLS:
            return self.run(jaxprs.callee(equation), inputs)
        if name == "scan":
            return self.loop(equation, inputs)
        if name == "cond":
            return self.branch(equation.params["branches"], *inputs)
        if name in elementwise.RULES:
            return self.map(name, inputs, equation.params)
        if name in reductions.RULES:
            return self.reduce(equation, inputs)
        return self.move(equation, inputs)

    def map(self, name: str, inputs: Sequence[Array], parameters: dict[str, Any]) -> Array:
        rule = elementwise.RULES[name]
        extra = [parameters.get(parameter) for parameter in rule.parameters]
        function = np.frompyfunc(lambda *scalars: rule.build(*scalars, *extra), len(inputs), 1)
        with np.errstate(all="ignore"):
            return np.asarray(function(*map(self.lift, inputs)), object)

    def reduce(self, equation: core.JaxprEqn, inputs: list[Array]) -> Array:
        if not all(value.size for value in inputs):
            # With nothing to combine, the result does not depend on the values.
            types: list[Any] = [atom.aval for atom in equation.invars]
            return _evaluate(equation, [np.zeros(each.shape, each.dtype) for each in types])[0]
        return self.combined(equation, inputs)

    def combined(self, equation: core.JaxprEqn, inputs: list[Array]) -> Array:
        rule = reductions.RULES[equation.primitive.name]
        result: Any = equation.outvars[0].aval
        elements = rule(*map(self.lift, inputs), **equation.params)
        return np.array(elements, object).reshape(result.shape)

    def move(self, equation: core.JaxprEqn, inputs: list[Array]) -> Any:
        name = equation.primitive.name
        indices = range(len(inputs))[movement.INDICES.get(name, slice(0))]
        inputs = [value if i in indices else self.lift(value) for i, value in enumerate(inputs)]
        if name == "gather":
            return self.gather(equation, *inputs)
        if name in movement.SCATTERS:
            return _scatter(equation, *inputs)
        return movement.RULES[name](*inputs, **equation.params)

    def gather(self, equation: core.JaxprEqn, source: Array, indices: Array) -> Array:
        fill = movement.gather_fill(equation)
        sources = movement.gather_sources(source.shape, indices, equation.params)
        return np.asarray(np.concatenate([source.ravel(), self.lift(fill)])[sources], object)

    def branch(self, branches: Sequence[Any], index: Array, *inputs: Array) -> list[Array]:
        """Lanes disagree about which branch to take, so all are computed and one is selected."""
        outcomes = [self.run(branch, inputs) for branch in branches]
        return [self.map("select_n", [index, *cases], {}) for cases in zip(*outcomes, strict=True)]

    def loop(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        parts = jaxprs.loop_parts(equation)
        order = slice(None, None, -1 if equation.params["reverse"] else 1)
        carried, outputs = inputs[parts.carried], []
        for i in range(equation.params["length"])[order]:
            rows = [self.row(value, i) for value in inputs[parts.rows]]
            results = self.run(jaxprs.callee(equation), [*inputs[parts.constants], *carried, *rows])
            carried = results[: parts.carried_count]
            outputs.append(results[parts.carried_count :])
        types: list[Any] = [var.aval for var in equation.outvars[parts.carried_count :]]
        columns = [[row[i] for row in outputs[order]] for i in range(len(types))]
        return [*carried, *map(self.stack, columns, types)]

    def row(self, value: Array, index: int) -> Array:
        return value[index, ...]

    def stack(self, rows: list[Array], result: Any) -> Array:
        if all(map(is_known, rows)):
            return np.array(rows, result.dtype).reshape(result.shape)
        return np.stack([self.lift(row) for row in rows])


def _scatter(equation: core.JaxprEqn, target: Array, indices: Array, updates: Array) -> Array:
    operation = equation.primitive.name.partition("-")[2]
    places = movement.scatter_targets(target.shape, indices, updates.shape, equation.params)
    flat = target.flatten()
    for place, update in zip(places.flat, updates.flat, strict=True):
        if place >= 0:
            flat[place] = (
                reductions.COMBINE[operation](flat[place], update) if operation else update
            )
    return flat.reshape(target.shape)


def _evaluate(equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
    """Compute an equation now. NumPy goes first, because JAX compiles each new operation."""
    shortcut = _in_numpy(equation) if all(isinstance(x, np.ndarray) for x in inputs) else None
    with np.errstate(all="ignore"):
        results = jaxprs.listed(equation, shortcut(*inputs)) if shortcut else None
    results = results or jaxprs.bind(equation, *inputs)
    return [_concrete(x, var.aval) for x, var in zip(results, equation.outvars, strict=True)]


def _in_numpy(equation: core.JaxprEqn) -> Callable[..., Any] | None:
    name, parameters = equation.primitive.name, equation.params
    if name in movement.RULES:
        return partial(movement.RULES[name], **parameters)
    if name == "convert_element_type":
        source: Any = equation.invars[0].aval
        return (
            np.asarray if np.can_cast(source.dtype, parameters["new_dtype"], "same_kind") else None
        )
    return None if parameters.get("out_dtype") else FOLDS.get(name)
