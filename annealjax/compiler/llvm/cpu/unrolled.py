"""An unrolled program for a CPU: one vector instruction for each operation.

When the fast kernel meets a rare case, it puts that tile's state back and flags it in
`needs_exact`, for the exact kernel to redo.
"""

from collections import defaultdict

from annealjax.compiler.ir.buffers import Place, Role
from annealjax.compiler.ir.scalar import Op, Scalar
from annealjax.compiler.ir.unrolled import Scheduled
from annealjax.compiler.llvm.builder import Index
from annealjax.compiler.llvm.cpu.frame import Frame
from annealjax.compiler.llvm.writer import Names
from annealjax.compiler.passes.pipeline import Pipeline

# LLVM's time grows faster than the length of a basic block, and its code gets worse.
_BASIC_BLOCK = 500


class UnrolledWriter(Frame):
    """The fast or the exact kernel of a program."""

    def __init__(self, pipeline: Pipeline, width: int, exact: bool) -> None:
        self.pipeline, self.scheduled = pipeline, pipeline.scheduled
        self.program = self.scheduled.program
        super().__init__(self.program.buffers, width)
        self.needs_exact = None if exact else self.program.needs_exact
        self.exact, self.names = self.needs_exact is None, Names(self)
        self.backups: dict[int, str] = {}

    def place_buffers(self) -> None:
        """Room for the scratch buffers, and for the state that may have to be put back."""
        for number in {place.buffer for place in self.program.updates}:
            allocation = f"alloca i8, i64 {self._bytes(number)}, align 64"
            if self.buffers[number].role == Role.SCRATCH:
                self.pointers[number] = self.value(allocation)
            elif not self.exact:
                self.backups[number] = self.value(allocation)

    def write_steps(self, tile: str) -> None:
        for number, backup in self.backups.items():
            self._copy(number, target=backup, source=self.pointers[number])
        self.names.compute(self.scheduled.setup, self.exact)
        self._look_ahead("%first_step")
        self.names.compute(self.pipeline.ahead, self.exact)
        self.names.store(self.pipeline.handed)
        done, last = self.label(), self.plus("%last_step", -1)
        with self.loop("%first_step", "%last_step") as (step, _):
            self._look_ahead(self.least(self.plus(step, 1), last))
            self.point_at(Role.ROW, step)
            self._write_step()
            if self.needs_exact:
                with self.when(self.any_lane(self.names[self.needs_exact]), True, then=done):
                    self._leave_to_exact(tile)
            if self.program.outputs:
                with self.recording(tile, step):
                    self.names.compute(self.scheduled.observation)
                    self.names.store(self.program.outputs)
        self.enter(done)

    def _look_ahead(self, step: Index) -> None:
        """Load what the work ahead needs of a step's row."""
        self.point_at(Role.ROW, step)
        operands = dict.fromkeys(x for scalar in self.pipeline.ahead for x in scalar.operands)
        self.names.update({x: self.load(*x.place) for x in operands if x.op == Op.NEXT_ROW})

    def _write_step(self) -> None:
        stores, step = _stores(self.scheduled), self.scheduled.step
        for i, scalar in enumerate(step):
            self.names.compute([scalar], self.exact)
            if i % _BASIC_BLOCK == _BASIC_BLOCK - 1:
                self._end_basic_block(i)
            if i in stores:
                self.names.store(stores[i])
        self.names.store(stores[len(step)])

    def _end_basic_block(self, number: int) -> None:
        """A branch that is never taken, though LLVM cannot tell."""
        with self.when(self.indices("icmp eq", "%cells", -number), unlikely=True):
            self.lines.append("store volatile i8 1, ptr %needs_exact")

    def _leave_to_exact(self, tile: str) -> None:
        for number, backup in self.backups.items():
            self._copy(number, target=self.pointers[number], source=backup)
        self.lines.append(f"store i8 1, ptr {self.offset('%needs_exact', 'i8', tile)}")

    def _copy(self, number: int, target: str, source: str) -> None:
        size = "i64", self._bytes(number)
        operands: list[tuple[str, Index]] = [
            ("ptr", target),
            ("ptr", source),
            size,
            ("i1", "false"),
        ]
        self.call("llvm.memcpy.p0.p0.i64", "void", operands)

    def _bytes(self, number: int) -> int:
        return self.buffers[number].size * self.width * self.buffers[number].dtype.itemsize


def _stores(scheduled: Scheduled) -> dict[int, dict[Place, Scalar]]:
    """State lives in memory. Each element is stored once it is computed and its old value spent."""
    position = {scalar: i for i, scalar in enumerate(scheduled.step)}
    last_read = {
        operand.place: i
        for i, scalar in enumerate(scheduled.step)
        for operand in scalar.operands
        if operand.op == Op.INPUT
    }
    stores: dict[int, dict[Place, Scalar]] = defaultdict(dict)
    for place, scalar in scheduled.program.updates.items():
        stores[max(position.get(scalar, len(position)), last_read.get(place, 0))][place] = scalar
    return stores
