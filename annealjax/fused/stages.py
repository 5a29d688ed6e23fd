"""A rolled program: stages that each repeat a scalar expression over the elements of an array.

An expression's inputs are views, which say where in some buffer each element lies. So moving
data costs nothing here either, and the code's size does not depend on the arrays' sizes.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from annealjax.fused import schedule
from annealjax.fused.buffers import Buffer
from annealjax.fused.scalar import Scalar

# An expression with no more operations than this is computed again, and not stored.
_CHEAP = 2


@dataclass(frozen=True, eq=False)
class View:
    """For each element of an array, in row-major order, the element of a buffer that holds it."""

    buffer: int
    elements: np.ndarray
    shifts: tuple[tuple["Repeat", int], ...] = ()
    """How far the view moves at each turn of the loops around it."""


class Total(NamedTuple):
    """A reduction along a stage's inner loop: `running` starts at `start` and becomes `update`."""

    start: Scalar
    running: Scalar
    update: Scalar
    target: View


@dataclass(eq=False)
class Stage:
    """Two nested loops, which visit the elements in the rows and columns of `order`."""

    order: np.ndarray
    stores: list[tuple[Scalar, View]]
    total: Total | None = None
    in_sequence: bool = False
    """Whether an element may read what an earlier one wrote."""
    operations: list[Scalar] = field(default_factory=list)
    loads: dict[Scalar, View] = field(default_factory=dict)
    """Results of earlier stages, which this one reads in place of computing them."""

    @property
    def roots(self) -> list[Scalar]:
        """The scalars that the stage exists to compute."""
        return [scalar for scalar, _ in self.stores] + ([self.total.update] if self.total else [])

    @property
    def sources(self) -> dict[Scalar, View]:
        """The scalars that it reads, and where."""
        used = [*self.roots, *(each for user in self.operations for each in user.operands)]
        return {x: x.detail for x in used if x.operation == "input"} | self.loads

    @property
    def views(self) -> list[View]:
        """All that it reads or writes."""
        targets = [self.total.target] if self.total else []
        return [*self.sources.values(), *(view for _, view in self.stores), *targets]


@dataclass(eq=False)
class Repeat:
    """Stages that run `length` times over."""

    length: int
    body: list["Stage | Repeat"] = field(default_factory=list)


@dataclass
class Memory:
    """The loop's own buffers, then those of role 'scratch' and 'known' that the program adds."""

    buffers: list[Buffer]
    known: dict[int, np.ndarray] = field(default_factory=dict)

    def add(self, role: str, shape: tuple[int, ...], dtype: np.dtype) -> View:
        """The whole of a new buffer."""
        self.buffers.append(Buffer(role, shape, np.dtype(dtype)))
        return self.whole(len(self.buffers) - 1)

    def whole(self, number: int) -> View:
        """Every element of a buffer."""
        return View(number, numbered(self.buffers[number].shape))


def numbered(shape: tuple[int, ...]) -> np.ndarray:
    """Each element's place in row-major order."""
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)


def flattened(body: list[Stage | Repeat]) -> Iterator[Stage]:
    """The stages, in the order of their code."""
    for item in body:
        yield from flattened(item.body) if isinstance(item, Repeat) else [item]


def share_results(body: list[Stage | Repeat], memory: Memory) -> None:
    """Give each stage its operations. What a later stage also needs is stored on the way."""
    stages = list(flattened(body))
    schedule.contracted([root for stage in stages for root in stage.roots])
    computed_in: dict[int, dict[Scalar, Stage]] = defaultdict(dict)
    for stage in stages:
        earlier = computed_in[stage.order.size]
        for source in dict.fromkeys(earlier[x] for x in _borrowed(stage, earlier)):
            _finish_in(source, stage, earlier)
        stage.loads = {x: _stored(x, earlier[x], memory) for x in _borrowed(stage, earlier)}
        stage.operations = schedule.depth_first(stage.roots, done=earlier)
        costs: dict[Scalar, int] = {}
        for scalar in stage.operations:
            inherited = (_CHEAP * (x in earlier) + costs.get(x, 0) for x in set(scalar.operands))
            costs[scalar] = min(1 + sum(inherited), _CHEAP + 1)
        earlier.update({scalar: stage for scalar, cost in costs.items() if cost > _CHEAP})
    for stage in stages:
        stage.operations = schedule.interleaved(stage.operations)


def _borrowed(stage: Stage, earlier: Mapping[Scalar, Stage]) -> list[Scalar]:
    """The results of earlier stages that a stage needs."""
    own = schedule.depth_first(stage.roots, done=earlier)
    used = [*stage.roots, *(each for user in own for each in user.operands)]
    return [scalar for scalar in dict.fromkeys(used) if scalar in earlier]


def _finish_in(source: Stage, stage: Stage, earlier: dict[Scalar, Stage]) -> None:
    """Move to a source what follows from its results alone, if it then has fewer to store.

    A sine, say, is a few operations on six values that its cosine left behind.
    """
    known, moved = set(source.operations), {}
    for scalar in schedule.depth_first(stage.roots, done=earlier):
        if all(x in known or x in moved or x.is_constant for x in scalar.operands):
            moved[scalar] = source
    if len(_borrowed(stage, ChainMap(moved, earlier))) < len(_borrowed(stage, earlier)):
        source.operations += [scalar for scalar in moved if scalar not in known]
        earlier.update(moved)


def _stored(scalar: Scalar, stage: Stage, memory: Memory) -> View:
    """Where a stage leaves one of its results, which it now does if it did not before."""
    for stored, view in stage.stores:
        if stored is scalar and memory.buffers[view.buffer].role == "shared":
            return view
    stage.stores.append((scalar, memory.add("shared", (stage.order.size,), scalar.dtype)))
    return stage.stores[-1][1]
