"""A rolled program for a CPU, with the arguments and layout of the unrolled kernel."""

import math
from functools import partial

from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Rolled, Stage, Total
from annealjax.compiler.llvm.builder import Index
from annealjax.compiler.llvm.cpu.frame import CACHE_LINE, Frame
from annealjax.compiler.llvm.stages import LocatedRow, StageWriter, write_stages
from annealjax.compiler.passes import arena


class RolledWriter(Frame):
    """The kernel of a rolled program. It branches on rare cases, so it is always exact."""

    def __init__(self, program: Rolled, width: int) -> None:
        super().__init__(program.buffers, width)
        self.program = program

    def place_buffers(self) -> None:
        places = arena.packed(self.program, self.width, CACHE_LINE)
        self.workspace_bytes = max([0, *(place.stop for place in places.values())])
        self.pointers |= {i: self.offset("%workspace", "i8", x.start) for i, x in places.items()}
        self.pointers |= {i: self.table(data) for i, data in self.program.literals.items()}

    def write_steps(self, tile: str) -> None:
        with self.loop("%first_step", "%last_step") as (step, _):
            self.point_at(Role.ROW, step)
            write_stages(self, self.program.step, partial(_SideBySide, self), {})
            if self.program.observation:
                with self.recording(tile, step):
                    write_stages(self, self.program.observation, partial(_SideBySide, self), {})


class _SideBySide(StageWriter):
    """Writes several rows of a stage side by side, so that their chains of waits overlap."""

    def write(self) -> None:
        writer, copies = self.writer, _rows_side_by_side(self.stage)
        with writer.repeat(math.ceil(self.height / copies)) as turn:
            first = writer.times(turn, copies)
            if self.height % copies:
                # The last turn steps back, and does some rows a second time.
                first = writer.least(first, self.height - copies)
            rows = self.at_rows(first, copies, None if self.height % copies else turn)
            if self.stage.total:
                self._write_totals(self.stage.total, first, rows)
            else:
                self.write_column(rows, 0)

    def _write_totals(self, total: Total, first: Index, rows: list[LocatedRow]) -> None:
        writer, dtype = self.writer, total.start.dtype
        starts = [writer.constant(total.start.value, dtype)] * len(rows)
        with writer.loop(0, self.length, writer.kind(dtype), starts) as (column, sums):
            sums[:] = self.write_column(rows, column, sums)
        for row, name in enumerate(sums):
            writer.store(total.target.buffer, writer.plus(first, row), name)


def _rows_side_by_side(stage: Stage) -> int:
    """More for longer chains of waits, and of those counts the one that repeats fewest rows."""
    size, height = len(stage.operations), len(stage.order)
    if stage.tile:
        return stage.tile
    if stage.in_sequence or size >= 600 or (size < 12 and not stage.total):
        return 1
    counts = [count for count in ((8, 7, 6, 5) if 48 <= size < 200 else (4, 3)) if count <= height]
    return min(counts, key=lambda count: -height % count, default=height)
