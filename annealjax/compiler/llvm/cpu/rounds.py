"""One native function that takes tiles through many rounds, so that no core waits for Python.

In each round it calls a kernel that decides, copies lanes onto other lanes, and calls the step's
kernel. Tiles are laid out as `frame` describes.
"""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from annealjax.compiler.ir.buffers import Buffer
from annealjax.compiler.llvm.builder import Builder, Index
from annealjax.compiler.llvm.cpu import frame
from annealjax.compiler.llvm.cpu.kernel import Call
from annealjax.compiler.llvm.cpu.processor import Loaded, compile_object, host

_CALL = {
    **dict.fromkeys(("code", *frame.POINTERS), "ptr"),
    **dict.fromkeys(frame.COUNTS[:-2], "i64"),
}
_PARAMETERS = {
    **{f"{kernel}_{name}": kind for kernel in ("decide", "step") for name, kind in _CALL.items()},
    **dict.fromkeys(("fields", "moves", "moved", "spare", "reached"), "ptr"),
    **dict.fromkeys(("first", "last", "first_row", "last_row", "every"), "i64"),
}
_TYPES = {"ptr": ctypes.c_void_p, "i64": ctypes.c_int64}
_MOST_WRITTEN_OUT = 32
_CACHED_LANES = 64

TakeRounds = Callable[[range, int], int]
"""Takes rows that begin a round, in rounds of a length. It gives the first row of its last round,
which is an early one if some tile has met a rare case there."""


class RoundsKernel:
    """The code for tiles of one width, whose lanes copy some fields within each `span` of them."""

    def __init__(self, copied: Sequence[Buffer], width: int, span: int) -> None:
        self._block, writer = span * math.ceil(_CACHED_LANES / span), _Writer(copied, width)
        self._memory = Loaded(compile_object(writer.render(self._block), host()), host())
        signature = ctypes.CFUNCTYPE(None, *(_TYPES[kind] for kind in _PARAMETERS.values()))
        self._run, self._lane_bytes = signature(self._memory.address("rounds")), writer.lane_bytes

    def bound(
        self, decide: Call, step: Call, copied: list[np.ndarray], moves: np.ndarray, lanes: range
    ) -> TakeRounds:
        """For these lanes. Each copies the one that `decide` has put `moves[lane]` further on."""
        fields = (ctypes.c_void_p * len(copied))(*(each.ctypes.data for each in copied))
        room = np.empty(self._block, np.int32), np.empty(self._block * self._lane_bytes, np.uint8)
        arrays, reached = (
            [x.ctypes.data_as(ctypes.c_void_p) for x in (moves, *room)],
            ctypes.c_int64(),
        )
        calls = decide.function, *decide.arguments, step.function, *step.arguments
        given = *calls, fields, *arrays, ctypes.byref(reached), lanes.start, lanes.stop

        def take(rows: range, every: int) -> int:
            self._run(*given, rows.start, rows.stop, every)
            return reached.value

        return take


class _Writer(Builder):
    def __init__(self, buffers: Sequence[Buffer], width: int) -> None:
        super().__init__()
        self.buffers, self.width = buffers, width
        sizes = (each.size * each.dtype.itemsize for each in buffers)
        *self.starts, self.lane_bytes = itertools.accumulate(sizes, initial=0)

    def render(self, block: int) -> str:
        self.begin("entry")
        done = self.label()
        with self._pieces("%first_row", "%last_row", "%every") as (first, last):
            self.lines.append(f"store i64 {first}, ptr %reached")
            self._call("decide", first, self.plus(first, 1))
            self._copy(block)
            with self.when(self.indices("icmp slt", "%step_first_tile", "%step_last_tile")):
                self._call("step", first, last)
                with self.loop("%step_first_tile", "%step_last_tile") as (tile, _):
                    flag = self.value(
                        f"load i8, ptr {self.offset('%step_needs_exact', 'i8', tile)}"
                    )
                    with self.when(self.value(f"icmp ne i8 {flag}, 0"), unlikely=True, then=done):
                        pass
        self.enter(done)
        parameters = ", ".join(f"{kind} %{name}" for name, kind in _PARAMETERS.items())
        return self.module(f"define void @rounds({parameters})")

    @contextmanager
    def _pieces(self, first: str, last: str, length: Index) -> Iterator[tuple[Index, Index]]:
        """A loop over the ends of each piece of a range. The last piece may be short."""
        count = self.indices("udiv", self.plus(self.indices("sub", last, first), -1), length)
        with self.loop(0, self.plus(count, 1)) as (turn, _):
            start = self.plus(first, self.times(turn, length))
            yield start, self.least(self.plus(start, length), last)

    def _call(self, kernel: str, first: Index, last: Index) -> None:
        given = "".join(f"{kind} %{kernel}_{name}, " for name, kind in [*_CALL.items()][1:])
        self.lines.append(f"call void %{kernel}_code({given}i64 {first}, i64 {last})")

    def _copy(self, block: int) -> None:
        with self._pieces("%first", "%last", block) as (first, last):
            count = self._list_moved(first, last)
            with self.when(self.indices("icmp sgt", count, 0)):
                # All sources are read before any lane is written, since two lanes may swap.
                self._transfer_all(count, is_reading=True)
                self._transfer_all(count, is_reading=False)

    def _transfer_all(self, count: str, is_reading: bool) -> None:
        with self.loop(0, count) as (number, _):
            lane = self.read_index("%moved", number)
            spare = self.offset("%spare", "i8", self.times(number, self.lane_bytes))
            own = self.plus(lane, self.read_index("%moves", lane) if is_reading else 0)
            self._transfer(own, spare, is_reading)

    def _list_moved(self, first: Index, last: Index) -> str:
        """With no branch, which would be mispredicted half the time."""
        with self.loop(first, last, "i64", ["0"]) as (lane, counts):
            narrow = self.value(f"trunc i64 {lane} to i32")
            self.lines.append(f"store i32 {narrow}, ptr {self.offset('%moved', 'i32', counts[0])}")
            moves = self.indices("icmp ne", self.read_index("%moves", lane), 0)
            counts[0] = self.indices("add", counts[0], self.value(f"zext i1 {moves} to i64"))
        return counts[0]

    def _transfer(self, lane: Index, spare: str, is_reading: bool) -> None:
        tile, place = (self.indices(name, lane, self.width) for name in ("udiv", "urem"))
        for number, (buffer, start) in enumerate(zip(self.buffers, self.starts, strict=True)):
            kind = f"i{8 * buffer.dtype.itemsize}"
            field = self.value(f"load ptr, ptr {self.offset('%fields', 'ptr', number)}")
            first = self.plus(self.times(tile, buffer.size * self.width), place)
            ends = self.offset(field, kind, first), self.offset(spare, "i8", start)
            if buffer.size <= _MOST_WRITTEN_OUT:
                for element in range(buffer.size):
                    self._move(kind, ends, element, is_reading)
            else:
                with self.repeat(buffer.size) as turn:
                    self._move(kind, ends, turn, is_reading)

    def _move(self, kind: str, ends: tuple[str, str], element: Index, is_reading: bool) -> None:
        own = self.offset(ends[0], kind, self.times(element, self.width))
        spare = self.offset(ends[1], kind, element)
        source, target = (own, spare) if is_reading else (spare, own)
        value = self.value(f"load {kind}, ptr {source}, align 1")
        self.lines.append(f"store {kind} {value}, ptr {target}, align 1")
