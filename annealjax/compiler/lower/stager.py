"""Arrays of a rolled program, and the stages that store them.

An array is one scalar expression, held as a NumPy array that repeats it. It is stored only when
it is reduced or moved, so chains of elementwise operations fuse.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Memory, Repeat, Scatter, Stage, Total, View, numbered
from annealjax.compiler.ir.scalar import LOOK_UPS, Graph, Op, Scalar, depth_first
from annealjax.compiler.lower.primitives import reductions
from annealjax.compiler.lower.unroll import is_known

Array = np.ndarray

# A longer sum is taken in levels, with parts of about these lengths, to keep its rounding small.
LONGEST_SUM = 128
_PARTS = sorted(range(12, 49), key=lambda length: abs(length - 24))


def repeated(scalar: Scalar, shape: tuple[int, ...]) -> Array:
    """The array whose elements an expression gives."""
    return np.broadcast_to(np.array(scalar, object), shape)


def expression(value: Array) -> Scalar:
    """The expression of an array."""
    return value.flat[0]  # type: ignore[return-value]


def selected(view: View, elements: Array) -> View:
    """The view of some of a view's elements."""
    return dataclasses.replace(view, elements=np.asarray(view.elements.reshape(-1)[elements]))


def _reads(scalar: Scalar) -> set[Scalar]:
    """The loads and look-ups of an expression."""
    used = [scalar, *(x for each in depth_first([scalar]) for x in each.operands)]
    return {x for x in used if x.op in (Op.LOAD, *LOOK_UPS)}


def _part_of_a_sum(rows: int, length: int, is_outer: bool) -> int:
    """How many terms of each of some rows to add in one chain. Some may be left over."""
    if length > (max(_PARTS) if is_outer else LONGEST_SUM):
        return next((part for part in _PARTS if length % part == 0), _PARTS[0])
    # A lone sum waits for each of its additions, where its parts can run side by side.
    counts = [n for n in (4, 5, 6, 3, 7, 2) if length % n == 0 and n * n <= length]
    return length // counts[0] if counts and rows < 3 and length >= 16 else length


class Stager:
    """Collects stages in `body`."""

    def __init__(self, memory: Memory) -> None:
        self.graph, self.memory = Graph(), memory
        self.body: list[Stage | Repeat] = []
        self._views: dict[Hashable, View] = {}
        self._alike: set[int] = set()
        """The scratch buffers that hold the same in all lanes."""
        self._homes: dict[tuple[Scalar, int], View] = {}

    def read(self, view: View, share: bool = True) -> Array:
        """The array that a view holds. Equal views are one input, unless the buffer will change."""
        shape, dtype = view.elements.shape, self.memory.buffers[view.buffer].dtype
        if not view.elements.size:
            return np.zeros(shape, dtype)
        if share:
            view = self._views.setdefault((view.buffer, view.shifts, view.elements.tobytes()), view)
        return repeated(self.graph.load(view, dtype), shape)

    def write(self, target: View, value: Array, in_sequence: bool = False) -> None:
        """Add the stage that computes an array into a view."""
        if value.size:
            stores = [(expression(self.lift(value)), target)]
            self.body.append(Stage(numbered((value.size, 1)), stores, in_sequence=in_sequence))

    def copy(self, value: Array) -> View:
        """A new buffer that holds an array."""
        dtype = value.dtype if is_known(value) else expression(value).dtype
        view = self.memory.add(Role.SCRATCH, value.shape, dtype)
        self.write(view, value)
        return view

    def home(self, value: Array) -> View:
        """Where an array is stored, which it now is if it was not before."""
        scalar = expression(self.lift(value))
        if scalar.op != Op.LOAD and (scalar, value.size) not in self._homes:
            self._homes[scalar, value.size] = stored = self.copy(value)
            self._alike.update([stored.buffer] * self._is_alike(scalar))
        view = scalar.view if scalar.op == Op.LOAD else self._homes[scalar, value.size]
        return dataclasses.replace(view, elements=view.elements.reshape(value.shape))

    def assign(self, targets: Sequence[View], values: Sequence[Array]) -> None:
        """Write arrays into buffers whose old contents they may all depend on."""
        buffers, by_size = {target.buffer for target in targets}, defaultdict(list)
        for target, value in zip(targets, map(self.lift, values), strict=True):
            if value.size and expression(value) is not expression(self.read(target)):
                if self._reads_elsewhere(expression(value), buffers):
                    value = self.read(self.copy(value))
                by_size[value.size].append((expression(value), target))
        # One stage reads an element of all its buffers before it writes any.
        for size, stores in by_size.items():
            self.body.append(Stage(numbered((size, 1)), stores, in_sequence=True))

    def _reads_elsewhere(self, scalar: Scalar, buffers: set[int]) -> bool:
        """Whether an element of an array depends on other elements of these buffers."""
        inputs = [x for x in _reads(scalar) if x.view.buffer in buffers]
        return any(x is not expression(self.read(self.memory.whole(x.view.buffer))) for x in inputs)

    def _is_alike(self, scalar: Scalar) -> bool:
        """Whether an expression has one value in all lanes."""
        buffers = {x.view.buffer for x in _reads(scalar)} - self._alike
        return not any(
            x.is_per_lane or x.varied for x in map(self.memory.buffers.__getitem__, buffers)
        )

    def look_up(self, source: View, places: Array) -> Scalar:
        """The expression for the elements of a whole buffer, or of a stretch, at some places."""
        place, dtype = expression(self.lift(places)), self.memory.buffers[source.buffer].dtype
        op = Op.LOOK_UP_ALIKE if self._is_alike(place) else Op.LOOK_UP
        return self.graph.load(source, dtype, op, (place,))

    def adjacent(self, value: Array) -> View:
        """A view of an array whose elements follow each other, and that does not move."""
        view = self.home(value)
        is_adjacent = not view.shifts and (np.diff(view.elements.ravel()) == 1).all()
        return view if is_adjacent else self.copy(value)

    def combine_at(self, operation: str, target: View, places: Array, new: Array) -> None:
        """`combine`, at places that are known only at run time."""
        old, value = self.look_up(target, places), expression(self.lift(new))
        value = reductions.COMBINE[operation](old, value) if operation else value
        order = numbered((new.size, 1))
        self.body.append(Stage(order, [], in_sequence=True, scatter=Scatter(value, old)))

    def lift(self, value: Array) -> Array:
        """An array as an expression, whether or not it is known."""
        if not is_known(value) or not value.size:
            return value
        data = np.ascontiguousarray(value)
        if data.tobytes() == data.flat[0].tobytes() * data.size:
            return repeated(self.graph.constant(data.flat[0], data.dtype), value.shape)
        view = self.memory.add(Role.LITERAL, value.shape, value.dtype)
        self.memory.literals[view.buffer] = data
        return self.read(view)

    def moved(self, value: Array, rule: Callable[[Array], Array]) -> Array:
        """An array with its elements rearranged, repeated or dropped."""
        if is_known(value):
            return rule(value)
        sources = rule(numbered(value.shape))
        if not sources.size:
            return np.zeros(sources.shape, expression(value).dtype)
        in_order = sources.size == value.size and (np.diff(sources.ravel()) == 1).all()
        if in_order or expression(value).is_constant:
            return repeated(expression(value), sources.shape)
        return self.read(selected(self.home(value), sources))

    def joined(self, parts: Sequence[Array], rule: Callable[..., Array]) -> Array:
        """An array whose elements come from several."""
        starts = np.cumsum([0, *(part.size for part in parts)])
        sources = rule(
            *(numbered(part.shape) + start for part, start in zip(parts, starts, strict=False))
        )
        dtype = next(expression(self.lift(part)).dtype for part in parts if part.size)
        result = self.memory.add(Role.SCRATCH, sources.shape, dtype)
        for part, start in zip(parts, starts, strict=False):
            places = np.flatnonzero((sources >= start) & (sources < start + part.size))
            taken = self.moved(part, partial(np.take, indices=sources.flat[places] - start))
            self.write(selected(result, places), taken)
        return self.read(result)

    def combine(self, operation: str, target: View, source: View, new: Array) -> None:
        """Element after element, write `new`, combined with `source` if there is an operation."""
        if operation and new.size:
            old = expression(self.read(source, share=False))
            new = repeated(
                reductions.COMBINE[operation](old, expression(self.lift(new))), new.shape
            )
        self.write(target, new, in_sequence=True)

    def total(
        self, operation: str, term: Scalar, order: Array, shape: tuple, is_outer: bool = False
    ) -> Array:
        """The terms in each row of `order`, combined. Those of an outer total are totals."""
        length, part = order.shape[1], _part_of_a_sum(len(order), order.shape[1], is_outer)
        if rest := length % part:
            head, tail = (
                self.total(operation, *self._some(term, order, columns), shape, is_outer)
                for columns in (slice(-rest), slice(-rest, None))
            )
            both = reductions.COMBINE[operation](expression(head), expression(tail))
            return repeated(both, shape)
        if part == length:
            return self.chain(operation, term, order, shape)
        parts = self.total(operation, term, order.reshape(-1, part), (*shape, length // part))
        order = numbered((len(order), length // part))
        return self.total(operation, expression(parts), order, shape, is_outer=True)

    def _some(self, term: Scalar, order: Array, columns: slice) -> tuple[Scalar, Array]:
        """The terms in some columns of `order` as an array of their own, and its order."""
        if any(operand.operands for operand in term.operands):
            term = expression(self.read(self.home(repeated(term, (order.size,)))))

        def restricted(x: Scalar) -> Scalar:
            if x.op == Op.LOAD:
                return expression(self.read(selected(x.view, order[:, columns]), share=False))
            return self.graph.like(x, tuple(map(restricted, x.operands)))

        return restricted(term), numbered(order[:, columns].shape)

    def chain(
        self, operation: str, term: Scalar, order: Array, shape: tuple, tile: int = 0
    ) -> Array:
        """The same, with each row's terms combined one after another."""
        target = self.memory.add(Role.SCRATCH, shape, term.dtype)
        start = self.graph.constant(reductions.identity(operation, term.dtype), term.dtype)
        running = self.graph.load(target, term.dtype, Op.RUNNING)
        update = reductions.COMBINE[operation](running, term)
        combine = reductions.COMBINE[operation](running, running).op
        self.body.append(Stage(order, [], Total(start, running, update, combine), tile=tile))
        return self.read(target)

    def evenly_stored(self, value: Array) -> View:
        """A view whose rows lie at equal distances."""
        if value.size:
            view = self.home(value)
            if len(np.unique(np.diff(view.elements, axis=0))) <= 1:
                return view
        return self.copy(value)
