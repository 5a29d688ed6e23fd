"""A rolled program as an LLVM function, with the arguments and layout of the unrolled kernel."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from annealjax.fused import arena, llvm
from annealjax.fused.buffers import Place
from annealjax.fused.loop import Rolled
from annealjax.fused.scalar import Scalar
from annealjax.fused.stages import Repeat, Stage, View

_CACHE_LINE = 64


class RolledWriter(llvm.Frame):
    """The kernel of a rolled program. It branches on rare cases, so it is never abandoned."""

    def __init__(self, program: Rolled, lanes: int) -> None:
        super().__init__(program.memory.buffers, lanes)
        self.program = program
        self.turns: dict[Repeat, str] = {}

    @contextmanager
    def workspace(self) -> Iterator[None]:
        sizes = {
            number: -(-self.bytes_in(buffer) // _CACHE_LINE) * _CACHE_LINE
            for number, buffer in enumerate(self.buffers)
            if buffer.role in ("scratch", "shared")
        }
        places = arena.packed([*self.program.step, *self.program.observation], sizes)
        size = max([_CACHE_LINE, *(place.stop for place in places.values())])
        start = self.call("aligned_alloc", "ptr", ("i64", str(_CACHE_LINE)), ("i64", str(size)))
        for number, place in places.items():
            self.pointers[number] = self.value(f"getelementptr i8, ptr {start}, i64 {place.start}")
        for number, data in self.program.memory.known.items():
            self.pointers[number] = self.table(data)
        yield
        self.call("free", "void", ("ptr", start))

    def write_steps(self, block: str) -> None:
        with self.counting("%first_step", "%last_step") as step:
            self.point_at("row", step)
            self.write_all(self.program.step)
            with self.recording(block, step):
                self.write_all(self.program.observation)

    def write_all(self, body: list[Stage | Repeat]) -> None:
        """Stages, and loops of stages."""
        for item in body:
            if isinstance(item, Stage):
                _StageWriter(self, item).write()
            else:
                with self.counting("0", str(item.length)) as self.turns[item]:
                    self.write_all(item.body)

    def table(self, data: np.ndarray) -> str:
        """A pointer to some numbers."""
        self.tables.append(np.ascontiguousarray(data))
        return f"inttoptr (i64 {self.tables[-1].ctypes.data} to ptr)"

    def look_up(self, numbers: np.ndarray, index: str) -> str:
        """`numbers[index]`, by arithmetic if they are evenly spaced."""
        stride = int(numbers[1] - numbers[0]) if len(numbers) > 1 else 0
        if (np.diff(numbers) == stride).all():
            return self.plus(str(numbers[0]), self.times(index, stride) if stride else "0")
        table = self.table(numbers.astype(np.int32))
        entry = self.value(
            f"load i32, ptr {self.value(f'getelementptr i32, ptr {table}, i64 {index}')}"
        )
        return self.value(f"sext i32 {entry} to i64")

    def plus(self, left: str, right: str) -> str:
        """A sum of indices."""
        return left if right == "0" else self.value(f"add i64 {left}, {right}")


class _StageWriter:
    """Writes several rows of a stage side by side, so that their chains of waits overlap."""

    def __init__(self, writer: RolledWriter, stage: Stage) -> None:
        self.writer, self.stage = writer, stage
        self.height, self.length = stage.order.shape
        self.copies = _rows_side_by_side(stage)
        self.sources = stage.sources

    def write(self) -> None:
        writer, stage, total = self.writer, self.stage, self.stage.total
        with self.counting(math.ceil(self.height / self.copies)) as turn:
            rows = self.rows(turn)
            views = [*self.sources.values(), *(view for _, view in stage.stores)]
            places = {view: self.locator(view, rows) for view in views}
            if total is None:
                self.write_elements(places, "0", [{} for _ in rows])
                return
            start = writer.constant(total.start.detail, total.start.dtype)
            kind = writer.vector(total.start.dtype)
            with writer.folding("0", str(self.length), kind, [start] * len(rows)) as (column, sums):
                names = [{total.running: name} for name in sums]
                self.write_elements(places, column, names)
                sums[:] = [each[total.update] for each in names]
            for row, name in zip(rows, sums, strict=True):
                writer.store(_place(total.target, row), name)

    @contextmanager
    def counting(self, count: int) -> Iterator[str]:
        with ExitStack() as stack:
            yield stack.enter_context(self.writer.counting("0", str(count))) if count > 1 else "0"

    def rows(self, turn: str) -> list[str]:
        """The rows of one turn. The last turn steps back, and does some rows a second time."""
        writer = self.writer
        first = writer.times(turn, self.copies)
        if self.height % self.copies:
            first = writer.least(first, str(self.height - self.copies))
        return [writer.plus(first, str(copy)) for copy in range(self.copies)]

    def locator(self, view: View, rows: list[str]) -> Any:
        """A function from a copy and a column to their place in a view."""
        writer, elements = self.writer, view.elements.reshape(-1)[self.stage.order]
        across = elements[0] - elements[0, 0]
        is_grid = (elements == elements[:, :1] + across).all()
        shift = "0"
        for repeat, stride in view.shifts:
            shift = writer.plus(writer.times(writer.turns[repeat], stride), shift)
        starts = [writer.look_up(elements[:, 0], row) for row in rows] if is_grid else []

        def place(copy: int, column: str) -> Place:
            if is_grid:
                element = writer.plus(starts[copy], writer.look_up(across, column))
            else:
                index = writer.plus(writer.times(rows[copy], self.length), column)
                element = writer.look_up(elements.ravel(), index)
            return _place(view, writer.plus(element, shift))

        return place

    def write_elements(self, places: Any, column: str, names: list[dict[Scalar, str]]) -> None:
        writer = self.writer

        def read(copy: int, scalar: Scalar) -> str:
            if scalar.is_constant:
                return writer.constant(scalar.detail, scalar.dtype)
            if scalar not in names[copy]:
                names[copy][scalar] = writer.load(places[self.sources[scalar]](copy, column))
            return names[copy][scalar]

        for scalar in self.stage.operations:
            for copy, own in enumerate(names):
                own[scalar] = writer.operation(scalar, [read(copy, x) for x in scalar.operands])
        for copy, own in enumerate(names):
            own.update({root: read(copy, root) for root in self.stage.roots})
            for scalar, view in self.stage.stores:
                writer.store(places[view](copy, column), own[scalar])


def _rows_side_by_side(stage: Stage) -> int:
    """More for longer chains of waits, and of those counts the one that repeats fewest rows."""
    size, height = len(stage.operations), len(stage.order)
    if stage.in_sequence or size >= 200 or (size < 12 and not stage.total):
        return 1
    counts = [count for count in ((8, 7, 6, 5) if size >= 48 else (4, 3)) if count <= height]
    return min(counts, key=lambda count: -height % count, default=height)


def _place(view: View, element: Any) -> Place:
    return Place(view.buffer, element)
