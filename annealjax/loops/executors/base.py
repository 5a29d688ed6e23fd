"""What every executor shares: tables, chunks and the trace."""

import abc
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from annealjax.compiler.ir.buffers import Role
from annealjax.loops import pacing, table
from annealjax.loops.loop import Loop, Values
from annealjax.loops.table import Schedule

_TRACE_NUMBERS = 2**23

Wait = Callable[[], Sequence[np.ndarray]]
"""Waits for a chunk, and gives each output with shape (at least the slots used, ..., lanes)."""


class Recording(NamedTuple):
    """When to observe the lanes."""

    points: np.ndarray = np.zeros(0, np.int32)
    """The step counts, in rising order."""
    most_points: int = 0
    """The most in any one window. It sets sizes, so it must not depend on the run's length."""


class _Launched(NamedTuple):
    steps: int
    points: slice
    wait: Wait


class Executor[Constants, State](abc.ABC):
    """Takes lanes through steps. Between calls of `advance`, any field may be read or written.

    A field is a leaf of the state, given by its number in `loop.fields`. Lanes come last.
    """

    queued = 0
    """How many chunks may still be running when the next is launched."""

    def __init__(
        self, loop: Loop, lanes: int, cells: int, schedule: Schedule | None, recording: Recording
    ) -> None:
        """The state starts at zero. Constants must be set before the first step."""
        self.loop, self.lanes, self.cells = loop, lanes, cells
        self.points, self.window = recording.points, loop.window(cells)
        self.trace = [
            np.empty((len(self.points), *b.shape, self.lanes), b.dtype) for b in loop.outputs
        ]
        """Each output at each point. It fills up as the points are reached."""
        numbers = self.lanes * sum(buffer.size for buffer in loop.outputs)
        self.capacity = max(1, min(recording.most_points, _TRACE_NUMBERS // max(numbers, 1)))
        self._schedule, self._table_start = schedule, -1
        self._no_slots = np.full(self.window, -1, np.int32)
        self._pacer = pacing.Pacer(self.lanes * loop.cost.operations)
        self._constant_numbers = loop.signature.numbers[Role.CONSTANT]
        self._constants: Sequence[object] = [None] * len(self._constant_numbers)
        self._allocate()

    @abc.abstractmethod
    def read(self, field: int, lanes: int | None = None) -> np.ndarray:
        """A copy of a field of the first lanes, or of all."""

    @abc.abstractmethod
    def write(self, field: int, values: Values) -> None:
        """Set a field of the first lanes. In any other lanes it may change too."""

    @abc.abstractmethod
    def _allocate(self) -> None:
        """Make room for the state."""

    @abc.abstractmethod
    def _share(self, buffer: int, values: Values) -> None:
        """Take the array of a constant, or of a column of the table."""

    @abc.abstractmethod
    def _launch(self, rows: range, slots: np.ndarray, lanes: int) -> Wait:
        """Start the steps in these rows of the table, for at least the first lanes."""

    def _room(self, step: int) -> int:
        """The most steps that one launch can take from here."""
        return self.window

    def _leaves(self) -> Sequence[Values]:
        return [self.read(field) for field in self.loop.signature.numbers[Role.STATE]]

    def state(self) -> State:
        """A copy of the whole state."""
        return jax.tree.unflatten(jax.tree.structure(self.loop.fields), self._leaves())

    def load(self, state: State) -> None:
        """Set the whole state."""
        for field, values in enumerate(jax.tree.leaves(state)):
            self.write(field, values)

    def set_constants(self, constants: Constants) -> None:
        """Give the next steps other constants. Leaves that are the same objects cost nothing."""
        leaves = jax.tree.leaves(constants)
        for number, old, new in zip(self._constant_numbers, self._constants, leaves, strict=True):
            if new is not old:
                self._share(number, new)
        self._constants = leaves

    def advance(
        self,
        steps: range,
        lanes: int | None = None,
        deadline: float = math.inf,
        on_chunk: Callable[[int], None] | None = None,
    ) -> int:
        """Take these steps, or those begun before the `perf_counter` deadline. Returns the next.

        Args:
            lanes: Only so many of the first lanes need move.
            on_chunk: Is told the steps in each chunk, as it ends.
        """
        step, running = steps.start, deque[_Launched]()
        self._pacer.start()
        while step < steps.stop:
            running.append(self._next_chunk(step, steps.stop, lanes or self.lanes))
            step += running[-1].steps
            if len(running) > self.queued:
                self._finish(running.popleft(), on_chunk)
            if time.perf_counter() > deadline:
                break
        for chunk in running:
            self._finish(chunk, on_chunk)
        return step

    def _next_chunk(self, step: int, end: int, lanes: int) -> _Launched:
        """A chunk ends with the window, or when it is long enough, or when its trace is full."""
        first = step - step % self.window
        stop = min(end, first + self.window, step + min(self._pacer.steps, self._room(step)))
        points, slots = slice(0, 0), self._no_slots
        if len(self.points):
            low, high = np.searchsorted(
                self.points, np.array([step, stop], np.int32), "right"
            ).tolist()
            if high - low > self.capacity:
                high, stop = low + self.capacity, int(self.points[low + self.capacity - 1])
            points = slice(low, high)
            slots = np.asarray(table.slots(self.points[points], first + np.arange(self.window)))
        rows = range(step - first, stop - first)
        self._tabulate(first, rows)
        return _Launched(len(rows), points, self._launch(rows, slots, lanes))

    def _tabulate(self, first: int, used: range) -> None:
        if first != self._table_start:
            self._table = table.tabulate(self._schedule, first, self.window, self.cells)
            self._table_start, columns = first, jax.tree.leaves(self._table)
            for number, column in zip(self.loop.signature.numbers[Role.ROW], columns, strict=True):
                self._share(number, column)
        if self._schedule is not None:
            self._schedule.check(self._table.values, slice(used.start, used.stop))

    def _finish(self, chunk: _Launched, on_chunk: Callable[[int], None] | None) -> None:
        for whole, part in zip(self.trace, chunk.wait(), strict=True):
            whole[chunk.points] = part[: chunk.points.stop - chunk.points.start]
        self._pacer.finished(chunk.steps)
        if on_chunk:
            on_chunk(chunk.steps)
