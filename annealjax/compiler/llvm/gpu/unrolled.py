"""An unrolled program for a GPU: each thread keeps one lane in its registers.

A thread that meets a rare case does that one step again in exact code, so the fast code has a
single branch.
"""

import itertools
from collections.abc import Sequence

from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.scalar import Op, Scalar
from annealjax.compiler.ir.unrolled import Scheduled
from annealjax.compiler.llvm.builder import Index
from annealjax.compiler.llvm.gpu.frame import WARP, Frame
from annealjax.compiler.llvm.gpu.layout import RESIDENT_UNROLLED_WARPS
from annealjax.compiler.llvm.writer import Names


def registers(scheduled: Scheduled) -> int:
    """About how many 32-bit registers the step needs at its fullest."""
    last_use = {x: i for i, scalar in enumerate(scheduled.step) for x in scalar.operands}
    changes = [0] * (len(scheduled.step) + 1)
    roots = set(scheduled.program.roots)
    for i, scalar in enumerate(scheduled.step):
        changes[i] += _words([scalar])
        changes[-1 if scalar in roots else last_use[scalar]] -= _words([scalar])
    setup, buffers = set(scheduled.setup), scheduled.program.buffers
    held = [
        x
        for x in last_use
        if x in setup or (x.op == Op.INPUT and buffers[x.place.buffer].role != Role.ROW)
    ]
    return max(itertools.accumulate(changes)) + _words(held)


def _words(scalars: Sequence[Scalar]) -> int:
    return sum(max(1, x.dtype.itemsize // 4) for x in scalars if x.dtype.kind != "b")


class UnrolledWriter(Frame):
    """A thread block is one warp, so that a small ensemble spreads over the whole card."""

    def __init__(self, scheduled: Scheduled) -> None:
        self.scheduled, self.program = scheduled, scheduled.program
        super().__init__(self.program.buffers, WARP, RESIDENT_UNROLLED_WARPS)
        self.names = Names(self)
        stored = {place.buffer for values in self.program.stores.values() for place in values}
        held = [
            i for i, each in enumerate(self.buffers) if each.role == Role.STATE and i not in stored
        ]
        self.state = {number: self.variable(self.buffers[number]) for number in held}

    def address(self, number: int, element: Index) -> str:
        if number not in self.state:
            return super().address(number, element)
        return self.offset(
            self.state[number], self.stored_kind(self.buffers[number].dtype), element
        )

    def write_thread(self) -> None:
        lane = self.plus(self.times(self.register("ctaid"), WARP), self.register("tid"))
        with self.when(self.indices("icmp slt", lane, "%lanes")):
            self.take_lane(lane)
            for number in self.state:
                for element in range(self.buffers[number].size):
                    self.transfer(number, element, inwards=True)
            self.names.compute(self.scheduled.setup)
            with self.loop("%first_step", "%last_step") as (self.step, _):
                self._write_step()
                if self.program.outputs:
                    self._write_observation()
            self._save_state()

    def _write_step(self) -> None:
        done, needs_exact = self.label(), self.program.needs_exact
        self.names.compute(self.scheduled.step, exact=False)
        if needs_exact:
            with self.when(self.names[needs_exact], unlikely=True, then=done):
                self._write_exact_step()
        self._commit(self.names)
        self.enter(done)

    def _write_exact_step(self) -> None:
        """On the state in memory, which leaves the registers to the library."""
        self._save_state()
        self.forget_addresses()
        variables, self.state, names = self.state, {}, self.names.copy()
        names.compute(self.scheduled.step)
        self.state = variables
        self._commit(names)

    def _commit(self, names: Names) -> None:
        for condition, values in self.program.stores.items():
            with self.when(names[condition], unlikely=True):
                self.forget_addresses()
                names.store(values)
        names.store(self.program.updates)

    def _save_state(self) -> None:
        self.forget_addresses()
        for place in self.program.updates:
            self.transfer(*place, inwards=False)

    def _write_observation(self) -> None:
        self.slot = self.read_index("%slots", self.step)
        with self.when(self.indices("icmp sge", self.slot, 0)):
            self.forget_addresses()
            self.names.compute(self.scheduled.observation)
            self.names.store(self.program.outputs)
