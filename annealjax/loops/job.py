"""Some steps of a loop, and running them from Python."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from annealjax import devices
from annealjax.loops import choice, cpu, gpu, table
from annealjax.loops.choice import Choice
from annealjax.loops.executors.base import Executor, Recording
from annealjax.loops.executors.sharded import GpuExecutor, ShardedScanExecutor
from annealjax.loops.executors.tiled import CpuExecutor, TiledScanExecutor
from annealjax.loops.loop import Loop, Operands
from annealjax.loops.table import Schedule


class Outcome[State](NamedTuple):
    """Where a job got to."""

    step: int
    state: State
    trace: list[np.ndarray] | list[Array]
    """Each output at each point that was reached, with lanes last."""
    chosen: Choice


class Job(NamedTuple):
    """All that is static about a run."""

    loop: Loop
    steps: range
    backend: str = "auto"
    cells: int = 1
    recording: Recording = Recording()

    def choose(self, lanes: int) -> Choice:
        """The backend for so many lanes."""
        return choice.choose(self.backend, self.loop, lanes)

    def compile(self, lanes: int, schedule: Schedule | None) -> None:
        """Begin on the code that a plain call on a CPU will need."""
        if self.choose(lanes).backend == "fused":
            cpu.Compiled.of(self.loop, self.cells)
        table.tabulate(schedule, 0, self.loop.window(self.cells), self.cells)

    def executor(self, lanes: int, schedule: Schedule | None = None) -> Executor:
        """An executor that suits this job."""
        kind: type[Executor] = ShardedScanExecutor
        if self.choose(lanes).backend == "fused":
            kind = GpuExecutor if gpu.card_of(devices.local()[0]) else CpuExecutor
        elif (
            devices.platform() == "cpu" and len(devices.local()) == 1 and not self.loop.body.groups
        ):
            kind = TiledScanExecutor
        return kind(self.loop, lanes, self.cells, schedule, self.recording)

    def run(
        self,
        operands: Operands,
        seconds: float = math.inf,
        on_chunk: Callable[[int], None] | None = None,
    ) -> Outcome:
        """Take the steps, or pause after about so many seconds."""
        deadline, lanes = time.perf_counter() + seconds, operands.lanes
        executor = self.executor(lanes, operands.schedule)
        executor.load(operands.state)
        executor.set_constants(operands.constants)
        step = executor.advance(self.steps, deadline=deadline, on_chunk=on_chunk)
        reached = np.count_nonzero(self.recording.points <= step)
        trace = [output[:reached] for output in executor.trace]
        return Outcome(step, executor.state(), trace, self.choose(lanes))
