"""Lowers a source to stages, for steps that are too large to unroll."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from annealjax import jaxprs
from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Memory, Repeat, Rolled, Stages, TurnCounter, View, numbered
from annealjax.compiler.ir.scalar import convert
from annealjax.compiler.lower import cost
from annealjax.compiler.lower.primitives import movement, reductions
from annealjax.compiler.lower.stager import LONGEST_SUM, Stager, expression, repeated, selected
from annealjax.compiler.lower.unroll import Unroller, is_known
from annealjax.compiler.source import Source

Array = np.ndarray


def roll(source: Source, for_teams: bool = False) -> Rolled:
    """The source as stages. `for_teams` does more work where that lets threads share it."""
    memory, inputs = Memory(list(source.buffers)), len(source.inputs)

    def stages(jaxpr: core.ClosedJaxpr, first_buffer: int) -> Stages:
        roller = _Roller(memory, for_teams)
        results = roller.run(jaxpr, [roller.read(memory.whole(i)) for i in range(inputs)])
        roller.assign([memory.whole(first_buffer + i) for i in range(len(results))], results)
        return roller.body

    step, observation = stages(source.step, 0), stages(source.observe, inputs)
    return Rolled(tuple(memory.buffers), memory.literals, step, observation)


class _Roller(Stager, Unroller):
    """The unroller's walk over equations, with each rule giving stages."""

    def __init__(self, memory: Memory, for_teams: bool) -> None:
        super().__init__(memory)
        self.for_teams = for_teams

    def results(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        types: list[Any] = [var.aval for var in equation.outvars]
        if not any(each.size for each in types):
            return [np.zeros(each.shape, each.dtype) for each in types]
        return super().results(equation, inputs)

    def map(self, name: str, inputs: Sequence[Array], parameters: dict[str, Any]) -> Array:
        shape = np.broadcast_shapes(*(value.shape for value in inputs))
        spread = [self.moved(value, partial(np.broadcast_to, shape=shape)) for value in inputs]
        scalars = [np.array(expression(self.lift(value)), object) for value in spread]
        return repeated(super().map(name, scalars, parameters).item(), shape)

    def move(self, equation: core.JaxprEqn, inputs: list[Array]) -> Any:
        name = equation.primitive.name
        if name == "gather":
            return self.gather(equation, *inputs)
        if name in movement.SCATTERS:
            return self.scatter(equation, *inputs)
        count = movement.INDICES.get(name, slice(len(inputs), None)).start

        def rule(*data: Array) -> Any:
            return movement.RULES[name](*data, *inputs[count:], **equation.params)

        if name in ("optimization_barrier", "device_put"):
            return inputs
        if equation.primitive.multiple_results:
            pieces = rule(numbered(inputs[0].shape))
            return [self.moved(inputs[0], partial(np.take, indices=each)) for each in pieces]
        return self.moved(inputs[0], rule) if count == 1 else self.joined(inputs[:count], rule)

    def gather(self, equation: core.JaxprEqn, source: Array, indices: Array) -> Array:
        sources = movement.gather_sources(source.shape, indices, equation.params)
        if (sources >= 0).all():
            return self.moved(source, partial(np.take, indices=sources))
        parts = [source, movement.gather_fill(equation)]
        return self.joined(parts, lambda *numbers: np.append(*numbers)[sources])

    def scatter(self, equation: core.JaxprEqn, into: Array, indices: Array, new: Array) -> Array:
        places = movement.scatter_targets(into.shape, indices, new.shape, equation.params).ravel()
        kept = np.flatnonzero(places >= 0)
        result, new = self.copy(into), self.moved(new, partial(np.take, indices=kept))
        touched = selected(result, places[kept])
        self.combine(equation.primitive.name.partition("-")[2], touched, touched, new)
        return self.read(result)

    def row(self, value: Array, index: int) -> Array:
        return self.moved(value, lambda array: array[index, ...])

    def stack(self, rows: list[Array], result: Any) -> Array:
        if all(map(is_known, rows)):
            return super().stack(rows, result)
        return self.joined(rows, lambda *numbers: np.stack(numbers))

    def combined(self, equation: core.JaxprEqn, inputs: list[Array]) -> Array:
        name, parameters, value = equation.primitive.name, equation.params, inputs[0]
        result: Any = equation.outvars[0].aval
        if name == "dot_general":
            return self.dot(value, inputs[1], parameters["dimension_numbers"], result)
        if name.startswith("arg"):
            locate = partial(_locate, name[3:], parameters["axes"][0], result.dtype)
            return self.run(jax.make_jaxpr(locate)(equation.invars[0].aval), inputs)[0]
        if name.startswith("cum"):
            return self.accumulate(name[3:], value, parameters["axis"], parameters["reverse"])
        order = reductions.reduced_rows(numbered(value.shape), parameters["axes"])
        return self.total(name.removeprefix("reduce_"), expression(value), order, result.shape)

    def dot(self, left: Array, right: Array, dimensions: Any, result: Any) -> Array:
        views = self.home(left), self.home(right)
        rows, columns = map(reductions.matrices, (v.elements for v in views), *dimensions)
        spread = np.broadcast_arrays(rows[:, :, None], columns[:, None])
        first, second = (
            expression(self.read(dataclasses.replace(view, elements=elements), share=False))
            for view, elements in zip(views, spread, strict=True)
        )
        first, second = convert(first, result.dtype), convert(second, result.dtype)
        operation, term = (
            ("or", first & second) if result.dtype == bool else ("sum", first * second)
        )
        return self.total(operation, term, numbered((result.size, rows.shape[-1])), result.shape)

    def accumulate(self, operation: str, value: Array, axis: int, reverse: bool) -> Array:
        result = self.copy(value)
        rows = np.moveaxis(result.elements, axis, 0)[:: -1 if reverse else 1]
        for sources, targets in _accumulation(len(rows), self.for_teams or len(rows) > LONGEST_SUM):
            earlier, later = View(result.buffer, rows[sources]), View(result.buffer, rows[targets])
            self.combine(operation, later, earlier, self.read(later, share=False))
        return self.read(result)

    def loop(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        if not cost.stays_rolled(equation, list(map(is_known, inputs))):
            return super().loop(equation, inputs)
        parts, counter = jaxprs.loop_parts(equation), TurnCounter(equation.params["length"])
        turn = partial(_turning, counter, equation.params["reverse"])
        constants = [x if is_known(x) else self.read(self.home(x)) for x in inputs[parts.constants]]
        carried = list(map(self.copy, inputs[parts.carried]))
        rows = [self.read(turn(self.evenly_stored(value))) for value in inputs[parts.rows]]
        types: list[Any] = [var.aval for var in equation.outvars[parts.carried_count :]]
        stacks = [self.memory.add(Role.SCRATCH, each.shape, each.dtype) for each in types]
        outside, self.body = self.body, []
        results = self.run(jaxprs.callee(equation), [*constants, *map(self.read, carried), *rows])
        for stack, row in zip(stacks, results[parts.carried_count :], strict=True):
            self.write(turn(stack), row)
        self.assign(carried, results[: parts.carried_count])
        self.body = [*outside, Repeat(counter, self.body)]
        # Copies, so that nothing computed from the last turn's inputs is taken for a result.
        return [
            *(self.read(self.copy(self.read(view))) for view in carried),
            *map(self.read, stacks),
        ]


def _accumulation(length: int, in_parts: bool) -> list[tuple[Array, Array]]:
    """Rounds of a running sum. In each, some elements in turn are added into some others.

    In parts, it runs within each part, then along the parts' ends, and then carries those in.
    """
    index, part = np.arange(length), math.isqrt(length)
    if not in_parts or part < 4:
        return [(index[:-1], index[1:])]
    inner, ends = index[index % part > 0], index[2 * part - 1 :: part]
    rest = index[(index >= part) & (index % part < part - 1)]
    return [(inner - 1, inner), (ends - part, ends), (rest - rest % part - 1, rest)]


def _turning(counter: TurnCounter, reverse: bool, view: View) -> View:
    """The row of a view that a loop has reached."""
    rows = view.elements[:: -1 if reverse else 1]
    stride = int(np.diff(rows[:2], axis=0).flat[0]) if rows[1:].size else 0
    return View(view.buffer, rows[0, ...], (*view.shifts, (counter, stride)))


def _locate(extreme: str, axis: int, dtype: np.dtype, x: Any) -> Any:
    """`argmax` or `argmin` as plain reductions. NaN is the most extreme of all."""
    wins = (x == getattr(jnp, extreme)(x, axis, keepdims=True)) | (x != x)
    index = jax.lax.broadcasted_iota(dtype, x.shape, axis)
    return jnp.where(wins, index, x.shape[axis]).min(axis)
