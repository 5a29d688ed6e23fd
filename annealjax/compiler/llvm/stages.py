"""What every target shares in writing a rolled program. Each adds its own loops over rows."""

import abc
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from annealjax.compiler.ir.rolled import Stage, Stages, TurnCounter, View
from annealjax.compiler.ir.scalar import Scalar
from annealjax.compiler.llvm.builder import Index
from annealjax.compiler.llvm.writer import Writer

Turns = Mapping[TurnCounter, Index]


class StageWriter(abc.ABC):
    """Writes one stage, within the loops whose `turns` it is given."""

    def __init__(self, writer: Writer, stage: Stage, turns: Turns) -> None:
        self.writer, self.stage, self.turns = writer, stage, turns
        self.height, self.length = stage.order.shape
        self.sources = stage.sources

    @abc.abstractmethod
    def write(self) -> None:
        """The stage's loops."""

    def at_rows(
        self, first: Index, count: int = 1, group: Index | None = None
    ) -> list["LocatedRow"]:
        """Find where some rows start in every view. They may be the `group`-th so many."""
        views = dict.fromkeys([*self.sources.values(), *(view for _, view in self.stage.stores)])
        locators = {view: self._locators(view, first, count, group) for view in views}
        return [{view: locators[view][i] for view in views} for i in range(count)]

    def write_column(
        self, rows: Sequence["LocatedRow"], column: Index, totals: Sequence[str] = ()
    ) -> list[str]:
        """One element of each row, interleaved. Returns the new totals, if the stage has any."""
        writer, stage, total = self.writer, self.stage, self.stage.total
        names = [{total.running: x} for x in totals] if total else [{} for _ in rows]

        def read(row: LocatedRow, own: dict[Scalar, str], scalar: Scalar) -> str:
            if scalar.is_constant:
                return writer.constant(scalar.value, scalar.dtype)
            if scalar not in own:
                view = self.sources[scalar]
                own[scalar] = writer.load(view.buffer, row[view](column))
            return own[scalar]

        for scalar in stage.operations:
            for row, own in zip(rows, names, strict=True):
                own[scalar] = writer.operation(scalar, [read(row, own, x) for x in scalar.operands])
        for row, own in zip(rows, names, strict=True):
            own.update({root: read(row, own, root) for root in stage.roots})
            for scalar, view in stage.stores:
                writer.store(view.buffer, row[view](column), own[scalar])
            if scatter := stage.scatter:
                writer.store_at(
                    scatter.look_up, own[scatter.look_up.operands[0]], own[scatter.value]
                )
        return [own[total.update] for own in names] if total else []

    def _locators(
        self, view: View, first: Index, count: int, group: Index | None
    ) -> list[Callable[[Index], Index]]:
        writer, elements = self.writer, view.elements.reshape(-1)[self.stage.order]
        starts, across = elements[:, 0], elements[0] - elements[0, 0]
        shift: Index = 0
        for counter, stride in view.shifts:
            shift = writer.plus(writer.times(self.turns[counter], stride), shift)

        def along(start: Index, table: np.ndarray, origin: Index = 0) -> Callable[[Index], Index]:
            start = writer.plus(start, shift)
            return cache(
                lambda column: writer.plus(
                    start, writer.look_up(table, writer.plus(origin, column))
                )
            )

        rows = (writer.plus(first, i) for i in range(count))
        if not np.array_equal(elements, elements[:, :1] + across):
            return [along(0, elements.ravel(), writer.times(row, self.length)) for row in rows]
        # Rows at fixed distances share one address, and those at none share their loads.
        gaps = starts[:count] - starts[0]
        if group is not None and (starts.reshape(-1, count) == starts[::count, None] + gaps).all():
            leading = along(writer.look_up(starts[::count], group), across)
        elif len(np.unique(np.diff(starts))) <= 1:
            leading = along(writer.look_up(starts, first), across)
        else:
            return [along(writer.look_up(starts, row), across) for row in rows]
        return [
            partial(lambda gap, column: writer.plus(leading(column), gap), gap)
            for gap in gaps.tolist()
        ]


LocatedRow = Mapping[View, Callable[[Index], Index]]
"""For each view, the element that it has at a column of one row."""


def write_stages(
    writer: Writer, body: Stages, stage_writer: Callable[[Stage, Turns], StageWriter], turns: Turns
) -> None:
    """Stages, and loops of stages."""
    for item in body:
        if isinstance(item, Stage):
            stage_writer(item, turns).write()
        elif view := item.condition:
            with writer.while_(lambda: writer.any_lane(writer.load(view.buffer, 0))):
                write_stages(writer, item.body, stage_writer, turns)
        else:
            with writer.repeat(item.counter.length) as turn:
                write_stages(writer, item.body, stage_writer, {**turns, item.counter: turn})
