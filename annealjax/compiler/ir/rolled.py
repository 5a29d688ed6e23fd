"""A rolled program: stages that each repeat a scalar expression over the elements of an array.

An expression's inputs are views, which say where in some buffer each element lies. So moving
data costs nothing here either, and the code's size does not depend on the arrays' sizes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from annealjax.compiler.ir.buffers import Buffer, Role
from annealjax.compiler.ir.scalar import LOOK_UPS, Op, Scalar


@dataclass(frozen=True, eq=False)
class TurnCounter:
    """Counts the turns of a loop of stages."""

    length: int


@dataclass(frozen=True, eq=False)
class View:
    """For each element of an array, in row-major order, the element of a buffer that holds it."""

    buffer: int
    elements: np.ndarray
    shifts: tuple[tuple[TurnCounter, int], ...] = ()
    """How far the view moves at each turn of the loops around it."""


class Total(NamedTuple):
    """A reduction along a stage's inner loop: `running` starts at `start` and becomes `update`."""

    start: Scalar
    running: Scalar
    update: Scalar
    combine: Op
    """What joins the totals of two parts of a row."""

    @property
    def target(self) -> View:
        """Where each row's total goes."""
        return self.running.view


class Scatter(NamedTuple):
    """A store at a place that is known only at run time."""

    value: Scalar
    look_up: Scalar
    """What is at that place before."""


class Chains(NamedTuple):
    """Chain i is `rows[starts[i] : starts[i + 1]]`. Only rows of one chain must run in order."""

    rows: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True, eq=False)
class Stage:
    """Two nested loops, which visit the elements in the rows and columns of `order`."""

    order: np.ndarray
    stores: Sequence[tuple[Scalar, View]]
    total: Total | None = None
    in_sequence: bool = False
    """Whether an element may read what an earlier one wrote."""
    operations: Sequence[Scalar] = ()
    """What it computes, in order. Lowering leaves this to a pass."""
    loads: Mapping[Scalar, View] = field(default_factory=dict)
    """Results of earlier stages, which this one reads in place of computing them."""
    chains: "Chains | None" = None
    """Which rows wait for each other, if a pass has looked and any do."""
    scatter: Scatter | None = None
    tile: int = 0
    """How many neighbouring rows share their loads, if some do."""

    @property
    def roots(self) -> list[Scalar]:
        """The scalars that the stage exists to compute."""
        stored = [scalar for scalar, _ in self.stores] + ([self.total.update] if self.total else [])
        return stored + (
            [self.scatter.value, *self.scatter.look_up.operands] if self.scatter else []
        )

    @property
    def targets(self) -> list[View]:
        """What it writes."""
        stored = [view for _, view in self.stores] + ([self.total.target] if self.total else [])
        return stored + ([self.scatter.look_up.view] if self.scatter else [])

    @property
    def sources(self) -> dict[Scalar, View]:
        """The scalars that it reads, and where."""
        used = [*self.roots, *(each for user in self.operations for each in user.operands)]
        return {x: x.view for x in used if x.op == Op.LOAD} | dict(self.loads)

    @property
    def views(self) -> list[View]:
        """All that it reads or writes."""
        tables = [scalar.view for scalar in self.operations if scalar.op in LOOK_UPS]
        return [*self.sources.values(), *tables, *self.targets]


class Repeat(NamedTuple):
    """Stages that run several times over."""

    counter: TurnCounter
    body: "Stages"
    condition: View | None = None
    """If given, they run while this holds in any lane, and the counter's length is a guess."""


Stages = Sequence[Stage | Repeat]


class Rolled(NamedTuple):
    """A step, and its observation, as stages that stay loops in the kernel."""

    buffers: tuple[Buffer, ...]
    """The caller's buffers, and then the program's own."""
    literals: Mapping[int, np.ndarray]
    """The contents of the LITERAL buffers."""
    step: Stages
    observation: Stages


@dataclass
class Memory:
    """The buffers of a program that is being built."""

    buffers: list[Buffer]
    literals: dict[int, np.ndarray] = field(default_factory=dict)

    def add(self, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> View:
        """The whole of a new buffer."""
        self.buffers.append(Buffer(role, shape, np.dtype(dtype)))
        return self.whole(len(self.buffers) - 1)

    def whole(self, number: int) -> View:
        """Every element of a buffer."""
        return View(number, numbered(self.buffers[number].shape))


def numbered(shape: tuple[int, ...]) -> np.ndarray:
    """Each element's place in row-major order."""
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)


def flattened(body: Stages) -> Iterator[Stage]:
    """The stages, in the order of their code."""
    for item in body:
        yield from flattened(item.body) if isinstance(item, Repeat) else [item]


def mapped(body: Stages, change: Callable[[Stage], Stage]) -> Stages:
    """The same loops around other stages. Those that are left with nothing to do are dropped."""
    items = (
        item._replace(body=mapped(item.body, change)) if isinstance(item, Repeat) else change(item)
        for item in body
    )
    return [item for item in items if (item.body if isinstance(item, Repeat) else item.roots)]
