"""A scalar program as an LLVM function: one vector instruction for each operation.

When the hopeful kernel meets a rare case, it puts that block's state back and flags it in
`abandoned`, for the careful kernel to redo.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from annealjax.fused import llvm
from annealjax.fused.buffers import Place
from annealjax.fused.loop import Program
from annealjax.fused.pipeline import Pipeline
from annealjax.fused.scalar import Scalar

# LLVM's time grows faster than the length of a basic block, and its code gets worse.
_BASIC_BLOCK = 500


class UnrolledWriter(llvm.Frame):
    """The hopeful or the careful kernel of a program."""

    def __init__(self, pipeline: Pipeline, lanes: int, careful: bool) -> None:
        self.pipeline, self.program = pipeline, pipeline.program
        super().__init__(self.program.buffers, lanes)
        self.hopeful = not careful and self.program.rare is not None
        self.names: dict[Scalar, str] = {}
        self.backups: dict[int, tuple[str, int]] = {}

    @contextmanager
    def workspace(self) -> Iterator[None]:
        """Room for the scratch buffers, and for the state that may have to be put back."""
        for number in {place.buffer for place in self.program.updates}:
            size = self.bytes_in(self.buffers[number])
            allocation = f"alloca i8, i64 {size}, align 64"
            if self.buffers[number].role == "scratch":
                self.pointers[number] = self.value(allocation)
            elif self.hopeful:
                self.backups[number] = self.value(allocation), size
        yield

    def write_steps(self, block: str) -> None:
        for number, (backup, size) in self.backups.items():
            self.copy(backup, self.pointers[number], size)
        self.write(self.program.setup, self.hopeful)
        self.fill_pipeline()
        done, last = self.label(), self.value("sub i64 %last_step, 1")
        with self.counting("%first_step", "%last_step") as step:
            self.look_ahead(self.least(self.value(f"add i64 {step}, 1"), last))
            self.point_at("row", step)
            self.write_step()
            if self.hopeful and self.program.rare:
                with self.when(
                    self.any_lane(self.read(self.program.rare)), unlikely=True, then=done
                ):
                    self.abandon(block)
            if self.program.outputs:
                self.write_observation(block, step)
        self.lines.append(f"br label %{done}")
        self.begin(done)

    def fill_pipeline(self) -> None:
        """Do the first step's share of the work ahead."""
        self.look_ahead("%first_step")
        self.write(self.pipeline.ahead, self.hopeful)
        for place, scalar in self.pipeline.handed.items():
            self.store(place, self.read(scalar))

    def look_ahead(self, step: str) -> None:
        """Load what the work ahead needs of a step's row."""
        self.point_at("row", step)
        self.names.update({scalar: self.load(scalar.detail) for scalar in self.pipeline.upcoming})

    def write_step(self) -> None:
        stores = _stores(self.program)
        for i, scalar in enumerate(self.program.step):
            self.write([scalar], self.hopeful)
            if i % _BASIC_BLOCK == _BASIC_BLOCK - 1:
                self.end_basic_block(i)
            for place in stores.pop(i, []):
                self.store(place, self.read(self.program.updates[place]))
        for place in stores[len(self.program.step)]:
            self.store(place, self.read(self.program.updates[place]))

    def end_basic_block(self, number: int) -> None:
        """A branch that is never taken, though LLVM cannot tell."""
        with self.when(self.value(f"icmp eq i64 %cells, {-number}"), unlikely=True):
            self.lines.append("store volatile i8 1, ptr %abandoned")

    def abandon(self, block: str) -> None:
        for number, (backup, size) in self.backups.items():
            self.copy(self.pointers[number], backup, size)
        flag = self.value(f"getelementptr i8, ptr %abandoned, i64 {block}")
        self.lines.append(f"store i8 1, ptr {flag}")

    def copy(self, target: str, source: str, size: int) -> None:
        arguments = ("ptr", target), ("ptr", source), ("i64", str(size)), ("i1", "false")
        self.call("llvm.memcpy.p0.p0.i64", "void", *arguments)

    def write_observation(self, block: str, step: str) -> None:
        with self.recording(block, step):
            self.write(self.program.observation)
            for place, scalar in self.program.outputs.items():
                self.store(place, self.read(scalar))

    def write(self, scalars: list[Scalar], hopeful: bool = False) -> None:
        for scalar in scalars:
            if hopeful and scalar.operation == "unless":
                self.names[scalar] = self.read(scalar.operands[1])
            else:
                self.names[scalar] = self.operation(scalar, list(map(self.read, scalar.operands)))

    def read(self, scalar: Scalar) -> str:
        if scalar.is_constant:
            return self.constant(scalar.detail, scalar.dtype)
        # Loading an input again at each use is cheaper than holding it in a register.
        return self.load(scalar.detail) if scalar.operation == "input" else self.names[scalar]


def _stores(program: Program) -> dict[int, list[Place]]:
    """State lives in memory. Each element is stored once it is computed and its old value spent."""
    position = {scalar: i for i, scalar in enumerate(program.step)}
    last_read = {
        operand.detail: i
        for i, scalar in enumerate(program.step)
        for operand in scalar.operands
        if operand.operation == "input"
    }
    stores = defaultdict(list)
    for place, scalar in program.updates.items():
        stores[max(position.get(scalar, len(position)), last_read.get(place, 0))].append(place)
    return stores
