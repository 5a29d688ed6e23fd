"""An ensemble of replicas at some step: all that is needed to take more steps."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from annealjax import checks, devices, limits, noise
from annealjax.engine import groups, starts, whole_data
from annealjax.engine.problem import Problem, simulation_of, state_at_rest
from annealjax.engine.record import Record
from annealjax.engine.replica import AnnealingSchedule, Replica, Simulation, body
from annealjax.loops import choice, jitted, operation
from annealjax.loops.cells import PerCell, at_cell, over_lanes, repeated
from annealjax.loops.executors.base import Recording
from annealjax.loops.job import Job
from annealjax.loops.loop import Loop, Operands
from annealjax.methods import Annealer
from annealjax.problem import varying
from annealjax.problem.bounds import Walls
from annealjax.problem.objective import Objective
from annealjax.problem.positions import Layout
from annealjax.progress import Progress
from annealjax.tracing import Traced

# A replica holds at least a position, a gradient and a best position, before and after a run.
_LEAST_VECTORS = 6


class Cells(NamedTuple):
    """How many cells an ensemble has, and their noise."""

    size: int = 1
    streams: int | PerCell = 0
    """Cells with equal streams share their noise."""


ONE_CELL = Cells()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ensemble:
    """The lanes of one or more cells, with their trace so far."""

    simulation: Simulation
    replicas: Replica
    trace: Any
    """Leaves of shape (points, ..., lanes)."""
    layout: Layout
    given: Objective
    """The objective before anything was precomputed, for when its arguments change."""
    record: Record = dataclasses.field(metadata={"static": True})
    cells: int = dataclasses.field(metadata={"static": True})
    step: int = dataclasses.field(metadata={"static": True}, default=0)
    end: int = dataclasses.field(metadata={"static": True}, default=0)
    """The step that the run is heading for; beyond `step` only while it is paused."""
    chosen: choice.Choice = dataclasses.field(metadata={"static": True}, default=choice.UNDECIDED)
    first_adjusted: int = dataclasses.field(metadata={"static": True}, default=0)
    """The step from which on Metropolis's rule has held."""

    @classmethod
    def start(
        cls,
        problem: Problem,
        annealer: Annealer,
        cells: Cells = ONE_CELL,
        numbers: Sequence[int] | np.ndarray | None = None,
        shapes_only: bool = False,
        backend: str | None = None,
    ) -> "Ensemble":
        """The replicas at step 0. The annealer and `args` may hold `PerCell`s.

        Args:
            numbers: Start only these replicas, and do not mind if none of them can move.
            shapes_only: Give shapes in place of the replicas' numbers, and compile nothing.
            backend: If it is given, the step compiles for it beside the start.
        """
        layout, record = Layout.of(problem.x0), Record.of(problem.record)
        objective = Objective.of(problem.fun, layout, problem.args)
        given = _starts(problem, objective, annealer, layout, cells, numbers)

        def begun(results: tuple[Replica, Any]) -> Ensemble:
            kept = record.trace_length(0, 0)
            trace = jax.tree.map(lambda leaf: _first_point(leaf, kept), results[1])
            return cls(given.simulation, results[0], trace, layout, objective, record, cells.size)

        if shapes_only:
            return begun(jitted.shapes(starts.begin, given, cells.size))
        meanwhile = backend and (lambda shapes: begun(shapes)._compile_for(backend))
        ensemble = begun(jitted.call(starts.begin, given, cells.size, meanwhile or None))
        if numbers is None:
            starts.check_started(ensemble.replicas)
        return ensemble if objective.whole is None else ensemble._first_checked()

    def _first_checked(self) -> "Ensemble":
        checked, observation = self._checked(0, is_due=True), self.simulation.recorder.observation
        first = observation and checked.of_snapshots(observation)
        trace = jax.tree.map(lambda leaf: _first_point(leaf, self.record.trace_length(0, 0)), first)
        return dataclasses.replace(checked, trace=trace)

    def _checked(self, last: int, is_due: bool) -> "Ensemble":
        """With each lane's value on all the data, under the last step's arguments.

        A check that only the end of the run calls for leaves no mark on a longer run.
        """
        values = self._values(self.replicas.point.position, last)
        replicas = self.replicas._replace(whole_value=values)
        replicas = replicas.shown()._replace(point=replicas.point) if is_due else replicas
        if condition := self.simulation.recorder.condition:
            holds = dataclasses.replace(self, replicas=replicas).of_snapshots(condition)
            mark = self.step if is_due else whole_data.HIT_AT_THE_END
            hits: Any = replicas.tally.first_hit
            hits = jnp.where(hits >= 0, hits, jnp.where(holds & replicas.is_sound(), mark, -1))
            replicas = replicas._replace(tally=replicas.tally._replace(first_hit=hits))
        return dataclasses.replace(self, replicas=replicas)

    def _values(self, positions: Any, step: int) -> Any:
        return whole_data.values(self.simulation, self.replicas, positions, step, self.cells)

    def _compile_for(self, backend: str) -> None:
        job = Job(self.loop, range(0), backend, self._loop_cells)
        job.compile(self.lanes, self._operands(self.simulation, self.replicas).schedule)

    @property
    def lanes(self) -> int:
        """Replicas times cells."""
        return self.replicas.best_value.shape[0]

    @property
    def loop(self) -> Loop:
        """The step, traced once for all ensembles of these shapes."""
        return self._loop_for(self._operands(self.simulation, self.replicas))

    def _loop_for(self, operands: Operands) -> Loop:
        return Loop.of(body(self.layout.dtype, self.simulation.annealer.interaction), operands)

    @property
    def _loop_cells(self) -> int:
        return self.cells * self.simulation.annealer.rungs

    def lane_bytes(self, last_step: int) -> int:
        """The size of one lane's state, and of its trace up to a step."""
        state = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.replicas))
        point = sum(math.prod(x.shape[1:]) * x.dtype.itemsize for x in jax.tree.leaves(self.trace))
        return (state + point * self.record.trace_length(0, last_step)) // self.lanes

    def cell(self, index: int) -> "Ensemble":
        """The replicas of one cell, as an ensemble of their own."""
        replicas, trace = jax.tree.map(
            lambda x: x[..., index :: self.cells], (self.replicas, self.trace)
        )
        simulation, given = at_cell((self.simulation, self.given), index)
        return dataclasses.replace(
            self, simulation=simulation, replicas=replicas, trace=trace, given=given, cells=1
        )

    def advance(
        self, steps: int, backend: str, progress: Progress, seconds: float = math.inf
    ) -> "Ensemble":
        """The ensemble after more steps, or paused on the way there after about so many seconds."""
        self._check_steps(steps)
        self._check_trace(steps)
        span = range(self.step, self.step + steps)
        simulation, replicas = self._with_tail_before(span.stop)
        ready = dataclasses.replace(self, simulation=simulation, replicas=replicas, end=span.stop)
        take = Ensemble._stepped if self.given.whole is None else Ensemble._stepped_and_checked
        return take(ready, span, backend, progress, seconds)

    def _stepped_and_checked(
        self, span: range, backend: str, progress: Progress, seconds: float
    ) -> "Ensemble":
        """A ramp changes the objective, so all points are judged by the last step's arguments."""
        ensemble, arguments = self, varying.found_in(at_cell(self.given.args, 0))
        deadline, due = time.perf_counter() + seconds, whole_data.checks_in(span, arguments)
        if span.start or any(isinstance(each, varying.Ramp) for each in arguments):
            best = self._values(self.replicas.best_position, span.stop)
            ensemble = dataclasses.replace(self, replicas=self.replicas._replace(best_value=best))
        for stop in sorted({*due, span.stop}):
            left = deadline - time.perf_counter()
            ensemble = ensemble._stepped(range(ensemble.step, stop), backend, progress, left)
            if ensemble.step < stop:
                break
            ensemble = ensemble._checked(span.stop, is_due=stop in due)
        return ensemble

    def _stepped(self, span: range, backend: str, progress: Progress, seconds: float) -> "Ensemble":
        operands = self._operands(self.simulation, self.replicas)
        loop = self._loop_for(operands)
        points = self.record.trace_steps(span.start + 1, span.stop)
        recording = Recording(points, self.record.most_points(loop.window(self._loop_cells)))
        job = Job(loop, span, backend, self._loop_cells, recording)
        if traced := checks.is_traced(operands) or checks.is_staging():
            outcome = operation.run_traced(job, operands)
        else:
            outcome = job.run(operands, seconds, lambda done: progress.advance(done * self.lanes))
        new = jax.tree.unflatten(jax.tree.structure(self.trace), outcome.trace)
        trace = jax.tree.map(
            lambda *parts: (jnp if traced else np).concatenate(parts), self.trace, new
        )
        is_as_before = self.chosen.backend == outcome.chosen.backend
        return dataclasses.replace(
            self,
            replicas=outcome.state,
            trace=trace,
            step=outcome.step,
            chosen=self.chosen if is_as_before else outcome.chosen,
        )

    def choose(self, steps: int, backend: str, lanes: int) -> choice.Choice:
        """How runs like this one, but of so many lanes, would take these steps; or an error."""
        self._check_steps(steps)
        return choice.choose(backend, self.loop, lanes)

    def _operands(self, simulation: Simulation, replicas: Replica) -> Operands:
        rung, annealer = None, simulation.annealer
        if annealer.rungs > 1:
            rung = PerCell(groups.rung_of_cell(annealer.rungs, self.cells))
            simulation = repeated(simulation, annealer.rungs)
        for_snapshots = simulation.recorder.takes_snapshots and annealer.interaction is None
        schedule = AnnealingSchedule(
            simulation.annealer, self.layout.dimension, for_snapshots, rung
        )
        return Operands(replicas, simulation, schedule)

    def check_precision(self) -> None:
        """Refuse to go on in a narrower type."""
        if self.layout.dtype != jax.dtypes.canonicalize_dtype(self.layout.dtype):
            raise ValueError("this run is in float64: resume it with jax_enable_x64 on")

    def _check_steps(self, steps: int) -> None:
        limits.check_count("steps", self.step + steps)
        self.check_precision()
        tail = self.record.tail_mean
        if tail is not None and tail > steps and self.step + steps != self.end:
            raise ValueError(f"tail_mean is {tail}, which is more than the {steps} steps to take")

    def _check_trace(self, steps: int) -> None:
        if self.record.trace:
            points = self.record.trace_length(0, self.step + steps)
            what = f"a trace of {points:,} points for {self.lanes:,} replicas"
            # It is held twice as its parts are joined.
            size = 2 * self.lanes * self.lane_bytes(self.step + steps)
            remedy = "thin it with every=, trace less, or lower replicas"
            limits.check_fits(what, size, limits.host_memory(), "memory", remedy)

    def _with_tail_before(self, end: int) -> tuple[Simulation, Replica]:
        """The simulation and the replicas, set to average the positions up to step `end`."""
        if self.record.tail_mean is None:
            return self.simulation, self.replicas
        start = np.asarray(end - self.record.tail_mean, np.int32)
        simulation = eqx.tree_at(lambda s: s.recorder.tail_start, self.simulation, start)
        if end == self.end:
            return simulation, self.replicas
        zeros: Any = np.zeros(self.replicas.best_position.shape, self.layout.dtype)
        tally = self.replicas.tally._replace(tail_sum=zeros, tail_error=zeros)
        return simulation, self.replicas._replace(tally=tally)

    def of_snapshots(self, function: Traced) -> Any:
        """A function of each lane's snapshot now, with lanes last."""
        inputs = self.simulation, self.replicas.shown(), function, np.int32(self.step)
        return jitted.call(_of_snapshots, inputs, self.cells)


def _of_snapshots(inputs: tuple[Simulation, Replica, Traced, Any], cells: int) -> Any:
    simulation, replicas, function, step = inputs
    cell_of_lane = jnp.arange(len(replicas.best_value), dtype=np.int32) % cells
    return over_lanes(
        lambda own, replica: function(own.snapshot(replica, step)),
        simulation,
        cell_of_lane,
        replicas,
    )


def _starts(
    problem: Problem,
    objective: Objective,
    annealer: Annealer,
    layout: Layout,
    cells: Cells,
    numbers: Sequence[int] | np.ndarray | None,
) -> starts.Starts:
    words, init = noise.key_words(problem.key), problem.starts(layout)
    replicas = starts.replica_count(layout, init, problem.replicas, annealer.group_size)
    _check_size(layout, cells.size * (replicas if numbers is None else len(numbers)))
    numbers = np.asarray(np.arange(replicas) if numbers is None else numbers, np.uint32)
    position = starts.positions(layout, problem.x0, init, replicas, numbers, words)
    walls = None if problem.bounds is None else Walls.of(problem.bounds, layout)
    simulation = simulation_of(objective, annealer, walls, layout, Record.of(problem.record))
    if walls is not None:
        walls.check_inside("x0" if init is None else "init", position)
    at_rest = state_at_rest(simulation.annealer, layout) if problem.state else {}
    state = starts.given_state(problem.state, at_rest, layout, replicas, numbers)
    streams = jax.tree.map(np.uint32, cells.streams)
    # Batching along an explicit axis needs the state's types to name the mesh.
    position = devices.on_explicit_mesh(position)
    return starts.Starts(simulation, words, streams, numbers, position, state)


def _check_size(layout: Layout, lanes: int) -> None:
    what = f"{lanes:,} replicas of {layout.dimension:,} coordinates"
    size = _LEAST_VECTORS * lanes * (layout.dimension + 2) * layout.dtype.itemsize
    remedy = "lower replicas, or use sweep, which runs in blocks"
    limits.check_fits(what, size, limits.device_memory(), "memory", remedy)
    limits.check_count("replicas", lanes)


def _first_point(leaf: Any, kept: int) -> Any:
    """What the trace holds at step 0, on the host."""
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct((kept, *leaf.shape), leaf.dtype)
    return (leaf if checks.is_traced(leaf) else np.asarray(leaf))[None][:kept]
