"""A rolled program for a GPU: a team of threads shares out the rows of each stage."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Chains, Rolled, Stages, Total
from annealjax.compiler.llvm.builder import Index
from annealjax.compiler.llvm.gpu.frame import WARP, Frame
from annealjax.compiler.llvm.gpu.layout import RESIDENT_WARPS, Layout, Memory, sharing
from annealjax.compiler.llvm.stages import StageWriter, write_stages


class TeamWriter(Frame):
    """Each thread block takes group after group of lanes, so that few workspaces are needed."""

    def __init__(self, program: Rolled, layout: Layout) -> None:
        super().__init__(program.buffers, layout.threads, RESIDENT_WARPS)
        self.program, self.layout, self.team = program, layout, layout.team
        self.memory = Memory.of(program, self.team)
        self.member: Index = 0
        """The thread's number within its team."""
        self._homes: dict[int, tuple[str, int]] = {}
        """Each buffer's first element, and the distance in elements to the next."""

    @property
    def block_bytes(self) -> int:
        """The memory that a thread block works in."""
        return self.layout.lanes * self.memory.size

    def address(self, number: int, element: Index) -> str:
        if number not in self._homes:
            return super().address(number, element)
        (start, stride), kind = self._homes[number], self.stored_kind(self.buffers[number].dtype)
        return self.offset(start, kind, self.times(element, stride))

    def write_thread(self) -> None:
        thread, block, blocks = map(self.register, ("tid", "ctaid", "nctaid"))
        self.member = self.indices("urem", thread, self.team) if self.team > 1 else 0
        seat = self.indices("udiv", thread, self.team)
        self._place_buffers(block, seat)
        last_group = self.indices("udiv", self.plus("%lanes", -1), self.layout.lanes)
        turns = self.plus(self.indices("udiv", self.indices("sub", last_group, block), blocks), 1)
        with self.loop(0, turns) as (turn, _):
            group = self.plus(self.times(turn, blocks), block)
            self._write_lane(self.plus(self.times(group, self.layout.lanes), seat))

    def barrier(self) -> None:
        """Wait for the team, whose stores are then visible."""
        if self.team > WARP:
            self.call("llvm.nvvm.barrier0", "void")
        elif self.team > 1:
            self.call("llvm.nvvm.bar.warp.sync", "void", [("i32", -1)])

    def exchange(self, value: str, dtype: np.dtype, distance: int) -> str:
        """The value that the thread has whose number differs from this one's in that bit."""
        kind, bits = self.kind(dtype), 1 if dtype.kind == "b" else 8 * dtype.itemsize
        count = -(-bits // 32)
        words, whole = f"<{count} x i32>", self.value(f"bitcast {kind} {value} to i{bits}")
        whole = self.value(f"zext i{bits} {whole} to i32") if bits < 32 else whole
        own = other = self.value(f"bitcast i{32 * count} {whole} to {words}")
        for i in range(count):
            word = self.value(f"extractelement {words} {own}, i32 {i}")
            operands = [("i32", each) for each in ("-1", word, str(distance), str(WARP - 1))]
            word = self.call("llvm.nvvm.shfl.sync.bfly.i32", "i32", operands)
            other = self.value(f"insertelement {words} {other}, i32 {word}, i32 {i}")
        whole = self.value(f"bitcast {words} {other} to i{32 * count}")
        whole = self.value(f"trunc i32 {whole} to i{bits}") if bits < 32 else whole
        return self.value(f"bitcast i{bits} {whole} to {kind}")

    @contextmanager
    def own_share(self, count: int) -> Iterator[Index]:
        """A loop over this thread's share of so many things."""
        with self.repeat(math.ceil(count / self.team)) as turn:
            index = self.plus(self.times(turn, self.team), self.member)
            is_even = count % self.team == 0
            with nullcontext() if is_even else self.when(self.indices("icmp slt", index, count)):
                yield index if count > 1 else 0

    def _place_buffers(self, block: str, seat: str) -> None:
        if self.layout.in_shared:
            self.declarations["shared"] = (
                "@shared = external addrspace(3) global [0 x i8], align 16"
            )
            base = self.value("addrspacecast ptr addrspace(3) @shared to ptr")
        else:
            base = self.value(
                f"getelementptr i8, ptr %workspace, i64 {self.wide_offset(block, self.block_bytes)}"
            )
        for number, start in self.memory.starts.items():
            if self.team == 1:
                # A buffer is (elements, threads), so that a warp reads adjacent words.
                own = self.times(seat, self.buffers[number].dtype.itemsize)
                self._homes[number] = self.offset(base, "i8", self.plus(own, start * WARP)), WARP
            else:
                own = self.times(seat, self.memory.size)
                self._homes[number] = self.offset(base, "i8", self.plus(own, start)), 1
        self._homes |= {i: (self.variable(self.buffers[i]), 1) for i in self.memory.in_registers}
        self._homes |= {i: (self.table(data), 1) for i, data in self.program.literals.items()}

    def _write_lane(self, lane: Index) -> None:
        # Spare teams go through the motions of the last lane, since a barrier takes a whole warp.
        is_real = self.indices("icmp slt", lane, "%lanes")
        self.take_lane(self.least(lane, self.plus("%lanes", -1)))
        self._transfer_state(inwards=True)
        self.barrier()
        with self.loop("%first_step", "%last_step") as (self.step, _):
            self._write_stages(self.program.step)
            if self.program.observation:
                slot = self.read_index("%slots", self.step)
                with self.when(self.indices("icmp sge", slot, 0)):
                    self.slot = self.value(f"select i1 {is_real}, i32 {slot}, i32 %spare_slot")
                    self.forget_addresses()
                    self._write_stages(self.program.observation)
        with self.when(is_real):
            self._transfer_state(inwards=False)
        self.barrier()

    def _write_stages(self, body: Stages) -> None:
        write_stages(self, body, lambda stage, turns: _SharedStage(self, stage, turns), {})

    def _transfer_state(self, inwards: bool) -> None:
        self.forget_addresses()
        for number, buffer in enumerate(self.buffers):
            if buffer.role == Role.STATE and buffer.size:
                with self.own_share(buffer.size) as element:
                    self.transfer(number, element, inwards)


class _SharedStage(StageWriter):
    writer: TeamWriter

    def write(self) -> None:
        if self.stage.total:
            self._write_totals(self.stage.total)
        elif self.stage.chains and self.writer.team > 1:
            self._write_chains(self.stage.chains)
        else:
            with self.writer.own_share(self.height) as row:
                self.write_column(self.at_rows(row), 0)
        self.writer.barrier()

    def _write_chains(self, chains: Chains) -> None:
        writer = self.writer
        with writer.own_share(len(chains.starts) - 1) as chain:
            first, last = (writer.look_up(chains.starts, writer.plus(chain, i)) for i in (0, 1))
            with writer.loop(first, last) as (link, _):
                self.write_column(self.at_rows(writer.look_up(chains.rows, link)), 0)

    def _write_totals(self, total: Total) -> None:
        """Neighbouring threads each sum a part of one row, and then exchange their sums."""
        writer, dtype = self.writer, total.start.dtype
        threads = sharing(self.stage, writer.team)
        at_once = writer.team // threads
        part, own_row = (writer.indices(op, writer.member, threads) for op in ("urem", "udiv"))
        with writer.repeat(math.ceil(self.height / at_once)) as turn:
            wanted = writer.plus(writer.times(turn, at_once), own_row)
            # An exchange takes a whole warp, so threads with no row left repeat the last.
            row = writer.least(wanted, self.height - 1) if self.height % at_once else wanted
            result = self._part_of_total(total, row, part, threads)
            for level in range(threads.bit_length() - 1):
                other = writer.exchange(result, dtype, 2**level)
                result = writer.arithmetic(total.combine, dtype, [result, other])
            with writer.when(writer.indices("icmp eq", part, 0)):
                writer.store(total.target.buffer, row, result)

    def _part_of_total(self, total: Total, row: Index, part: str, threads: int) -> str:
        writer, dtype, located = self.writer, total.start.dtype, self.at_rows(row)
        start = writer.constant(total.start.value, dtype)
        turns: Index = self.length // threads
        if self.length % threads:
            turns = writer.indices(
                "udiv", writer.indices("sub", self.length + threads - 1, part), threads
            )
        with writer.loop(0, turns, writer.kind(dtype), [start]) as (turn, sums):
            sums[:] = self.write_column(
                located, writer.plus(writer.times(turn, threads), part), sums
            )
        return sums[0]
