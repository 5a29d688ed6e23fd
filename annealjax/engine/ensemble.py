"""An ensemble of replicas at some step: all that is needed to take more steps."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from annealjax import checks, devices, limits, noise
from annealjax.engine import groups, starts
from annealjax.engine.problem import Problem, simulation_of, state_at_rest
from annealjax.engine.record import Record, shaped_state
from annealjax.engine.replica import AnnealingSchedule, Replica, Simulation, body
from annealjax.loops import choice, jitted, operation
from annealjax.loops.cells import PerCell, at_cell, lanes_first, over_lanes, repeated
from annealjax.loops.executors.base import Recording
from annealjax.loops.job import Job
from annealjax.loops.loop import Loop, Operands
from annealjax.methods import Annealer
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
    record: Record = dataclasses.field(metadata={"static": True})
    cells: int = dataclasses.field(metadata={"static": True})
    step: int = dataclasses.field(metadata={"static": True}, default=0)
    end: int = dataclasses.field(metadata={"static": True}, default=0)
    """The step that the run is heading for; beyond `step` only while it is paused."""
    chosen: choice.Choice = dataclasses.field(metadata={"static": True}, default=choice.UNDECIDED)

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
        given = _starts(problem, annealer, layout, record, cells, numbers)

        def begun(results: tuple[Replica, Any]) -> Ensemble:
            kept = record.trace_length(0, 0)
            trace = jax.tree.map(lambda leaf: _first_point(leaf, kept), results[1])
            return cls(given.simulation, results[0], trace, layout, record, cells.size)

        if shapes_only:
            return begun(jitted.shapes(starts.begin, given, cells.size))
        meanwhile = backend and (lambda shapes: begun(shapes)._compile_for(backend))
        ensemble = begun(jitted.call(starts.begin, given, cells.size, meanwhile or None))
        if numbers is None:
            starts.check_started(ensemble.replicas)
        return ensemble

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
        simulation = at_cell(self.simulation, index)
        return dataclasses.replace(
            self, simulation=simulation, replicas=replicas, trace=trace, cells=1
        )

    def advance(
        self, steps: int, backend: str, progress: Progress, seconds: float = math.inf
    ) -> "Ensemble":
        """The ensemble after more steps, or paused on the way there after about so many seconds."""
        self._check_steps(steps)
        self._check_trace(steps)
        span = range(self.step, self.step + steps)
        operands = self._operands(*self._with_tail_before(span.stop))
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
            end=span.stop,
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

    def _check_steps(self, steps: int) -> None:
        limits.check_count("steps", self.step + steps)
        if self.layout.dtype != jax.dtypes.canonicalize_dtype(self.layout.dtype):
            raise ValueError("this run is in float64: resume it with jax_enable_x64 on")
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

    def results(self) -> dict[str, Any]:
        """The fields of a `Run`, with lanes first and without the position's fixed parts."""
        replicas, shaped = lanes_first(self.replicas), self.layout.moving_part
        point, tally = replicas.point, replicas.tally
        total: Any = tally.tail_sum
        averaged = self.layout.dtype.type(max(self.step - (self.record.burn_in or 0), 0) or np.nan)
        accepted, interaction = replicas.accepted, self.simulation.annealer.interaction
        return {
            "position": shaped(point.position),
            "value": point.value,
            "best_position": shaped(replicas.best_position),
            "best_value": replicas.best_value,
            "diverged": replicas.diverged_step >= 0,
            "diverged_step": replicas.diverged_step,
            "state": shaped_state(point.state.dynamics, self.layout),
            "tail_mean": None if total is None else shaped(total / self.record.tail_mean),
            "first_hit": tally.first_hit,
            "trace": lanes_first(self.trace),
            "average": jax.tree.map(lambda leaf: leaf / averaged, tally.total),
            "acceptance_rate": jax.tree.map(
                lambda n: n.astype(np.float32) / max(self.step, 1), accepted
            ),
            **(
                groups.results(interaction, replicas.ledger or {}, self.cells)
                if interaction
                else {}
            ),
        }

    def holds(self, condition: Traced) -> Any:
        """For each lane, whether a function of its snapshot is true now."""
        inputs = self.simulation, self.replicas, condition, np.int32(self.step)
        return jitted.call(_holds, inputs, self.cells)


def _holds(inputs: tuple[Simulation, Replica, Traced, Any], cells: int) -> jax.Array:
    simulation, replicas, condition, step = inputs
    cell_of_lane = jnp.arange(len(replicas.best_value), dtype=np.int32) % cells
    return over_lanes(
        lambda own, replica: condition(own.snapshot(replica, step)),
        simulation,
        cell_of_lane,
        replicas,
    )


def _starts(
    problem: Problem,
    annealer: Annealer,
    layout: Layout,
    record: Record,
    cells: Cells,
    numbers: Sequence[int] | np.ndarray | None,
) -> starts.Starts:
    words = noise.key_words(problem.key)
    replicas = starts.replica_count(layout, problem.init, problem.replicas, annealer.group_size)
    _check_size(layout, cells.size * (replicas if numbers is None else len(numbers)))
    numbers = np.asarray(np.arange(replicas) if numbers is None else numbers, np.uint32)
    position = starts.positions(layout, problem.x0, problem.init, replicas, numbers, words)
    simulation = simulation_of(problem, annealer, layout, record)
    if simulation.walls is not None:
        simulation.walls.check_inside("x0" if problem.init is None else "init", position)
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
