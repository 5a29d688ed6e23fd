"""Lowers a source to scalars, by running its jaxprs on NumPy arrays of scalars.

A value that is known while compiling, such as an index, stays an ordinary NumPy array.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.extend import core

from annealjax import jaxprs
from annealjax.compiler.ir.buffers import Buffer, Place
from annealjax.compiler.ir.scalar import Graph, Op, Scalar, depth_first
from annealjax.compiler.ir.unrolled import Unrolled
from annealjax.compiler.lower import expansions, folding
from annealjax.compiler.lower.primitives import elementwise, indexed, movement, reductions
from annealjax.compiler.source import Source

Array = np.ndarray


def unroll(source: Source) -> Unrolled:
    """The source as scalar operations."""
    updates = {
        place: _computed(scalar)
        for place, scalar in _results(source, source.step, first_buffer=0).items()
        if scalar.op != Op.INPUT or scalar.place != place
    }
    operations = depth_first(updates.values())
    cases = dict.fromkeys(each.operands[0] for each in operations if each.op == Op.FALLBACK)
    needs_exact = reduce(operator.or_, cases) if cases else None
    outputs = _results(source, source.observe, first_buffer=len(source.inputs))
    return Unrolled(source.buffers, updates, needs_exact, outputs)


def _results(source: Source, jaxpr: core.ClosedJaxpr, first_buffer: int) -> dict[Place, Scalar]:
    """The results of a jaxpr, which go to the buffers from `first_buffer` on."""
    unroller = Unroller(Graph())
    inputs = [_inputs(unroller.graph, number, each) for number, each in enumerate(source.inputs)]
    return {
        Place(number, element): scalar
        for number, array in enumerate(unroller.run(jaxpr, inputs), first_buffer)
        for element, scalar in enumerate(unroller.lift(array).flat)
    }


def _inputs(graph: Graph, number: int, buffer: Buffer) -> Array:
    scalars = [graph.input(Place(number, i), buffer.dtype) for i in range(buffer.size)]
    return np.array(scalars, object).reshape(buffer.shape)


def _computed(scalar: Scalar) -> Scalar:
    """An update that is just another input must be read before that input is overwritten."""
    return scalar if scalar.operands else scalar.graph.node(Op.COPY, (scalar,), scalar.dtype)


def _type(atom: Any) -> Any:
    return atom.aval


def is_known(value: Any) -> bool:
    """Whether an array holds numbers, and not scalars of the program."""
    return value.dtype != object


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
        return jaxprs.interpret(closed, inputs, folding.concrete, self.results)

    def results(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        known, types = list(map(is_known, inputs)), [_type(var) for var in equation.outvars]
        if all(known):
            return folding.evaluate(equation, inputs)
        if not any(each.size for each in types):
            return [np.zeros(each.shape, each.dtype) for each in types]
        if expansions.is_expanded(equation, known):
            return self.run(expansions.expansion(equation), inputs)
        return jaxprs.listed(equation, self.equation(equation, inputs))

    def equation(self, equation: core.JaxprEqn, inputs: list[Array]) -> Any:
        name = equation.primitive.name
        if name in jaxprs.CALLS:
            return self.run(jaxprs.callee(equation), inputs)
        if name == "scan":
            return self.loop(equation, inputs)
        if name == "cond":
            return self.branch(equation.params["branches"], *inputs)
        if name == "while":
            return self.loop_while(equation, inputs)
        if name in indexed.NAMES:
            return self.indexed(equation, inputs)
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
            return folding.evaluate(equation, [np.zeros(each.shape, each.dtype) for each in types])[
                0
            ]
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
        if is_known(index):
            return self.run(branches[min(max(int(index), 0), len(branches) - 1)], inputs)

        def chosen(cases: Sequence[Array]) -> Array:
            is_settled = all(is_known(x) and x.tobytes() == cases[0].tobytes() for x in cases)
            return (
                cases[0]
                if is_settled or not cases[0].size
                else self.map("select_n", [index, *cases], {})
            )

        return list(map(chosen, zip(*(self.run(each, inputs) for each in branches), strict=True)))

    def loop_while(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        raise NotImplementedError("a while loop cannot be unrolled")

    def indexed(self, equation: core.JaxprEqn, inputs: list[Array]) -> Array:
        vector, places, *new = map(self.lift, inputs)
        if not new:
            return np.asarray(
                np.frompyfunc(partial(indexed.selected, vector), 1, 1)(places), object
            )
        for place, number in zip(places, new[0], strict=True):
            vector = indexed.combined(equation.params["operation"], vector, place, number)
        return vector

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
