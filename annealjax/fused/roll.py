"""Turn a jaxpr into stages, for steps that are too large to unroll.

An array is one scalar expression, held as a NumPy array that repeats it. It is stored only when
it is reduced or moved, so chains of elementwise operations fuse.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from annealjax.fused import jaxprs, movement, reductions, stages, survey
from annealjax.fused.scalar import Graph, Scalar, convert
from annealjax.fused.stages import Memory, Repeat, Stage, Total, View, numbered
from annealjax.fused.unroll import Unroller, is_known

Array = np.ndarray

# A longer sum is taken in two levels, which keeps its rounding small.
_LONGEST_SUM = 128


def roll(jaxpr: Any, memory: Memory, inputs: int, first_result: int) -> list[Stage | Repeat]:
    """Stages that read the first `inputs` buffers, and write those from `first_result` on."""
    roller = _Roller(memory)
    arguments = [roller.read(memory.whole(number)) for number in range(inputs)]
    results = roller.run(jaxpr, arguments)
    roller.assign([memory.whole(first_result + i) for i in range(len(results))], results)
    stages.share_results(roller.body, memory)
    return roller.body


def _repeated(scalar: Scalar, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(np.array(scalar, object), shape)


def _scalar(value: Array) -> Scalar:
    return value.flat[0]  # type: ignore[return-value]


def _select(view: View, elements: Any) -> View:
    """The view of some of a view's elements."""
    return dataclasses.replace(view, elements=np.asarray(view.elements.reshape(-1)[elements]))


class _Roller(Unroller):
    def __init__(self, memory: Memory) -> None:
        super().__init__(Graph())
        self.memory = memory
        self.body: list[Stage | Repeat] = []
        self._views: dict[Any, View] = {}
        self._homes: dict[tuple[Scalar, int], View] = {}

    def read(self, view: View, share: bool = True) -> Array:
        """The array that a view holds. Equal views are one input, unless the buffer will change."""
        shape, dtype = view.elements.shape, self.memory.buffers[view.buffer].dtype
        if not view.elements.size:
            return np.zeros(shape, dtype)
        if share:
            view = self._views.setdefault((view.buffer, view.shifts, view.elements.tobytes()), view)
        return _repeated(self.graph.node("input", (), dtype, view), shape)

    def write(self, target: View, value: Array, in_sequence: bool = False) -> None:
        """Add the stage that computes an array into a view."""
        if value.size:
            stores = [(_scalar(self.lift(value)), target)]
            self.body.append(Stage(numbered((value.size, 1)), stores, in_sequence=in_sequence))

    def copy(self, value: Array) -> View:
        """A new buffer that holds an array."""
        dtype = value.dtype if is_known(value) else _scalar(value).dtype
        view = self.memory.add("scratch", value.shape, dtype)
        self.write(view, value)
        return view

    def home(self, value: Array) -> View:
        """Where an array is stored, which it now is if it was not before."""
        scalar = _scalar(self.lift(value))
        if scalar.operation != "input" and (scalar, value.size) not in self._homes:
            self._homes[scalar, value.size] = self.copy(value)
        view = self._homes.get((scalar, value.size), scalar.detail)
        return dataclasses.replace(view, elements=view.elements.reshape(value.shape))

    def assign(self, targets: Sequence[View], values: Sequence[Array]) -> None:
        """Write arrays into buffers whose old contents they may all depend on."""
        changed = [
            (target, value if is_known(value) else self.read(self.copy(value)))
            for target, value in zip(targets, values, strict=True)
            if value.size and (is_known(value) or _scalar(value) is not _scalar(self.read(target)))
        ]
        for target, value in changed:
            self.write(target, value)

    def lift(self, value: Array) -> Array:
        if not is_known(value) or not value.size:
            return value
        data = np.ascontiguousarray(value)
        if data.tobytes() == data.flat[0].tobytes() * data.size:
            return _repeated(self.graph.constant(data.flat[0], data.dtype), value.shape)
        view = self.memory.add("known", value.shape, value.dtype)
        self.memory.known[view.buffer] = data
        return self.read(view)

    def results(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        types: list[Any] = [var.aval for var in equation.outvars]
        if not any(each.size for each in types):
            return [np.zeros(each.shape, each.dtype) for each in types]
        return super().results(equation, inputs)

    def map(self, name: str, inputs: Sequence[Array], parameters: dict[str, Any]) -> Array:
        shape = np.broadcast_shapes(*(value.shape for value in inputs))
        spread = [self.moved(value, partial(np.broadcast_to, shape=shape)) for value in inputs]
        scalars = [np.array(_scalar(self.lift(value)), object) for value in spread]
        return _repeated(super().map(name, scalars, parameters).item(), shape)

    def moved(self, value: Array, rule: Callable[[Array], Array]) -> Array:
        """An array with its elements rearranged, repeated or dropped."""
        if is_known(value):
            return rule(value)
        sources = rule(numbered(value.shape))
        if not sources.size:
            return np.zeros(sources.shape, _scalar(value).dtype)
        in_order = sources.size == value.size and (np.diff(sources.ravel()) == 1).all()
        if in_order or _scalar(value).is_constant:
            return _repeated(_scalar(value), sources.shape)
        return self.read(_select(self.home(value), sources))

    def joined(self, parts: Sequence[Array], rule: Callable[..., Array]) -> Array:
        """An array whose elements come from several."""
        starts = np.cumsum([0, *(part.size for part in parts)])
        sources = rule(
            *(numbered(part.shape) + start for part, start in zip(parts, starts, strict=False))
        )
        dtype = next(_scalar(self.lift(part)).dtype for part in parts if part.size)
        result = self.memory.add("scratch", sources.shape, dtype)
        for part, start in zip(parts, starts, strict=False):
            places = np.flatnonzero((sources >= start) & (sources < start + part.size))
            taken = self.moved(part, partial(np.take, indices=sources.flat[places] - start))
            self.write(_select(result, places), taken)
        return self.read(result)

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
        touched = _select(result, places[kept])
        self.combine(equation.primitive.name.partition("-")[2], touched, touched, new)
        return self.read(result)

    def combine(self, operation: str, target: View, source: View, new: Array) -> None:
        """Element after element, write `new`, combined with `source` if there is an operation."""
        if operation and new.size:
            old = _scalar(self.read(source, share=False))
            new = _repeated(reductions.COMBINE[operation](old, _scalar(self.lift(new))), new.shape)
        self.write(target, new, in_sequence=True)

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
        return self.total(name.removeprefix("reduce_"), _scalar(value), order, result.shape)

    def total(self, operation: str, term: Scalar, order: Array, shape: tuple[int, ...]) -> Array:
        """The terms in each row of `order`, combined."""
        length = order.shape[1]
        parts = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
        if length > _LONGEST_SUM and parts > 1:
            sums = self.total(operation, term, order.reshape(-1, length // parts), (*shape, parts))
            return self.total(operation, _scalar(sums), numbered((len(order), parts)), shape)
        target = self.memory.add("scratch", shape, term.dtype)
        start = self.graph.constant(reductions.identity(operation, term.dtype), term.dtype)
        running = self.graph.node("running", (), term.dtype, target)
        update = reductions.COMBINE[operation](running, term)
        self.body.append(Stage(order, [], Total(start, running, update, target)))
        return self.read(target)

    def dot(self, left: Array, right: Array, dimensions: Any, result: Any) -> Array:
        views = self.home(left), self.home(right)
        rows, columns = map(reductions.matrices, (v.elements for v in views), *dimensions)
        spread = np.broadcast_arrays(rows[:, :, None], columns[:, None])
        first, second = (
            _scalar(self.read(dataclasses.replace(view, elements=elements), share=False))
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
        earlier, later = View(result.buffer, rows[:-1]), View(result.buffer, rows[1:])
        self.combine(operation, later, earlier, self.read(later, share=False))
        return self.read(result)

    def loop(self, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
        if not survey.stays_rolled(equation, list(map(is_known, inputs))):
            return super().loop(equation, inputs)
        parts, repeat = jaxprs.loop_parts(equation), Repeat(equation.params["length"])
        turn = partial(_turning, repeat, equation.params["reverse"])
        constants = [x if is_known(x) else self.read(self.home(x)) for x in inputs[parts.constants]]
        carried = list(map(self.copy, inputs[parts.carried]))
        rows = [self.read(turn(self.evenly_stored(value))) for value in inputs[parts.rows]]
        types: list[Any] = [var.aval for var in equation.outvars[parts.carried_count :]]
        stacks = [self.memory.add("scratch", each.shape, each.dtype) for each in types]
        outside, self.body = self.body, repeat.body
        results = self.run(jaxprs.callee(equation), [*constants, *map(self.read, carried), *rows])
        for stack, row in zip(stacks, results[parts.carried_count :], strict=True):
            self.write(turn(stack), row)
        self.assign(carried, results[: parts.carried_count])
        self.body = [*outside, repeat]
        # Copies, so that nothing computed from the last turn's inputs is taken for a result.
        return [
            *(self.read(self.copy(self.read(view))) for view in carried),
            *map(self.read, stacks),
        ]

    def evenly_stored(self, value: Array) -> View:
        """A view whose rows lie at equal distances."""
        if value.size:
            view = self.home(value)
            if len(np.unique(np.diff(view.elements, axis=0))) <= 1:
                return view
        return self.copy(value)


def _turning(repeat: Repeat, reverse: bool, view: View) -> View:
    """The row of a view that a loop has reached."""
    rows = view.elements[:: -1 if reverse else 1]
    stride = int(np.diff(rows[:2], axis=0).flat[0]) if rows[1:].size else 0
    return View(view.buffer, rows[0, ...], (*view.shifts, (repeat, stride)))


def _locate(extreme: str, axis: int, dtype: np.dtype, x: Any) -> Any:
    """`argmax` or `argmin` as plain reductions. NaN is the most extreme of all."""
    wins = (x == getattr(jnp, extreme)(x, axis, keepdims=True)) | (x != x)
    index = jax.lax.broadcasted_iota(dtype, x.shape, axis)
    return jnp.where(wins, index, x.shape[axis]).min(axis)
