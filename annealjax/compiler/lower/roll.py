"""Lowers a source to stages, for steps that are too large to unroll."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from annealjax import jaxprs
from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Memory, Repeat, Rolled, Stages, TurnCounter, View, numbered
from annealjax.compiler.ir.scalar import Scalar
from annealjax.compiler.lower import cost, products
from annealjax.compiler.lower.primitives import movement, reductions
from annealjax.compiler.lower.stager import LONGEST_SUM, Stager, expression, repeated, selected
from annealjax.compiler.lower.unroll import Unroller, is_known
from annealjax.compiler.source import Source

Array = np.ndarray

_GATHERED = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}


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
        new, operation = (
            self.moved(new, partial(np.take, indices=kept)),
            equation.primitive.name[8:],
        )
        if operation in _GATHERED and len(np.unique(places[kept])) < len(kept):
            totals = self.gathered(_GATHERED[operation], places[kept], new, into.shape)
            return repeated(
                reductions.COMBINE[operation](expression(self.lift(into)), totals), into.shape
            )
        result = self.copy(into)
        touched = selected(result, places[kept])
        self.combine(operation, touched, touched, new)
        return self.read(result)

    def gathered(self, operation: str, places: Array, new: Array, shape: tuple[int, ...]) -> Scalar:
        """What a scatter brings to each place, as sums that read and never wait for each other."""
        dtype = expression(self.lift(new)).dtype
        neutral = np.array([reductions.identity(operation, dtype)], dtype)
        padded = self.home(self.joined([new, neutral], np.append))
        result = self.memory.add(Role.SCRATCH, shape, dtype)
        for targets, sources in _by_count(places, math.prod(shape)):
            terms = expression(self.read(selected(padded, sources), share=False))
            self.write(
                selected(result, targets),
                self.total(operation, terms, numbered(sources.shape), targets.shape),
            )
        return expression(self.read(result))

    def indexed(self, equation: core.JaxprEqn, inputs: list[Array]) -> Array:
        vector, places, *new = inputs
        if not new:
            return repeated(self.look_up(self.adjacent(vector), places), places.shape)
        result = self.copy(vector)
        self.combine_at(equation.params["operation"], result, places, new[0])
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
            return products.product(self, value, inputs[1], parameters["dimension_numbers"], result)
        if name.startswith("arg"):
            locate = partial(_locate, name[3:], parameters["axes"][0], result.dtype)
            return self.run(jax.make_jaxpr(locate)(equation.invars[0].aval), inputs)[0]
        if name.startswith("cum"):
            return self.accumulate(name[3:], value, parameters["axis"], parameters["reverse"])
        order = reductions.reduced_rows(numbered(value.shape), parameters["axes"])
        return self.total(name.removeprefix("reduce_"), expression(value), order, result.shape)

    def accumulate(self, operation: str, value: Array, axis: int, reverse: bool) -> Array:
        result = self.copy(value)
        rows = np.moveaxis(result.elements, axis, 0)[:: -1 if reverse else 1]
        # Short parts keep the digits of a long sum, and give each thread of a team its own.
        is_cut = self.for_teams or (
            len(rows) > LONGEST_SUM and self.memory.buffers[result.buffer].dtype.kind == "f"
        )
        part = min(math.isqrt(len(rows)), 32) if is_cut else 0
        for sources, targets in _accumulation(np.arange(len(rows)), part):
            earlier, later = View(result.buffer, rows[sources]), View(result.buffer, rows[targets])
            self.combine(operation, later, earlier, self.read(later, share=False))
        return self.read(result)

    def loop(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        if not cost.stays_rolled(equation, list(map(is_known, inputs))):
            return super().loop(equation, inputs)
        parts, counter = jaxprs.loop_parts(equation), TurnCounter(equation.params["length"])
        turn = partial(_turning, counter, equation.params["reverse"])
        constants = self.stored(inputs[parts.constants])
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
        return [*self.after_a_loop(carried), *map(self.read, stacks)]

    def loop_while(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        """It runs until the last lane has finished, and the others keep what they have."""
        *constants, starts = jaxprs.while_parts(equation, inputs)
        (for_test, for_body), carried = map(self.stored, constants), list(map(self.copy, starts))
        test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
        goes_on = self.copy(self.run(test, [*for_test, *starts])[0])
        outside, self.body, old = self.body, [], list(map(self.read, carried))
        new = [
            self.map("select_n", [self.read(goes_on), *both], {}) if both[0].size else both[0]
            for both in zip(old, self.run(body, [*for_body, *old]), strict=True)
        ]
        self.assign([*carried, goes_on], [*new, *self.run(test, [*for_test, *new])])
        self.body = [*outside, Repeat(TurnCounter(cost.USUAL_TURNS), self.body, goes_on)]
        return self.after_a_loop(carried)

    def stored(self, constants: list[Array]) -> list[Array]:
        """A loop's constants, computed before it."""
        return [x if is_known(x) else self.read(self.home(x)) for x in constants]

    def after_a_loop(self, carried: list[View]) -> list[Array]:
        """Copies, so that nothing computed from the last turn's inputs is taken for a result."""
        return [self.read(self.copy(self.read(view))) for view in carried]


def _by_count(places: Array, size: int) -> Iterator[tuple[Array, Array]]:
    """Groups of places that get about equally many updates, and which those are.

    Rows are filled up with the number after the last update's.
    """
    counts, order = np.bincount(places, minlength=size), np.argsort(places, kind="stable")
    groups, firsts = np.ceil(2 * np.log2(np.maximum(counts, 2))), np.cumsum(counts) - counts
    if size * counts.max() <= 1.5 * len(places):
        groups[:] = 0
    for group in np.unique(groups):
        targets = np.flatnonzero(groups == group)
        ranks = np.arange(counts[targets].max(initial=1))
        sources = order.take(firsts[targets, None] + ranks, mode="clip")
        yield targets, np.where(ranks < counts[targets, None], sources, len(places))


def _accumulation(index: Array, part: int) -> list[tuple[Array, Array]]:
    """Rounds of a running sum. In each, some elements in turn are added into some others.

    In parts, it runs within each part, then along the parts' ends, and then carries those in.
    """
    if not 4 <= part < len(index) - 1:
        return [(index[:-1], index[1:])]
    place = np.arange(len(index))
    inner, rest = place[place % part > 0], place[(place >= part) & (place % part < part - 1)]
    along_ends = _accumulation(index[part - 1 :: part], part)
    carried = index[rest - rest % part - 1], index[rest]
    return [(index[inner - 1], index[inner]), *along_ends, carried]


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
