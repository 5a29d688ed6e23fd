"""An ensemble of replicas at some step: all that is needed to take more steps."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from annealjax import checks, limits, noise
from annealjax.engine import chunks, starts
from annealjax.engine.backends import choice
from annealjax.engine.plan import Plan, plan_for
from annealjax.engine.problem import Problem, simulation_of, state_at_rest
from annealjax.engine.record import Record, shaped_state
from annealjax.engine.replica import Replica, Simulation
from annealjax.loops import cells
from annealjax.methods import Annealer
from annealjax.problem.positions import Layout
from annealjax.progress import Progress

# A replica holds at least a position, a gradient and a best position, before and after a run.
_LEAST_VECTORS = 6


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
        cls, problem: Problem, annealer: Annealer, count: int = 1, streams: Any = 0
    ) -> "Ensemble":
        """`count` cells at step 0. The annealer, `args` and noise streams may hold `PerCell`s."""
        ensemble = cls.launch(problem, annealer, count, streams)
        starts.check_started(ensemble.replicas)
        return ensemble

    @classmethod
    def launch(
        cls,
        problem: Problem,
        annealer: Annealer,
        count: int,
        streams: Any,
        numbers: Any = None,
        begin: Callable[..., Any] = starts.begin,
    ) -> "Ensemble":
        """The same for the replicas with these numbers, even if none of them can move."""
        layout, words = Layout.of(problem.x0), noise.key_words(problem.key)
        record = Record.of(problem.record)
        replicas = starts.replica_count(layout, problem.init, problem.replicas)
        _check_size(layout, count * (replicas if numbers is None else len(numbers)))
        numbers = np.asarray(np.arange(replicas) if numbers is None else numbers, np.uint32)
        position = starts.positions(layout, problem.x0, problem.init, replicas, numbers, words)
        simulation = simulation_of(problem, annealer, layout, record)
        if simulation.walls is not None:
            simulation.walls.check_inside("x0" if problem.init is None else "init", position)
        at_rest = state_at_rest(simulation.annealer, layout) if problem.state else {}
        state = starts.given_state(problem.state, at_rest, layout, replicas, numbers)
        given, streams = starts.Starts(position, state), jax.tree.map(np.uint32, streams)
        started, observed = begin(simulation, words, streams, given, numbers, count)
        kept = record.trace_length(0, 0)
        trace = jax.tree.map(lambda leaf: _first_point(leaf, kept), observed)
        return cls(simulation, started, trace, layout, record, count)

    @classmethod
    def sketch(cls, problem: Problem, annealer: Annealer, count: int, streams: Any) -> "Ensemble":
        """One replica of each cell, with shapes in place of its numbers. Nothing compiles."""
        return cls.launch(problem, annealer, count, streams, [0], starts.begin.eval_shape)

    @property
    def lanes(self) -> int:
        """Replicas times cells."""
        return len(self.replicas.best_value)

    @property
    def plan(self) -> Plan:
        """What follows from the ensemble's shapes."""
        return plan_for(self.simulation, self.replicas, self.cells)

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
        simulation = cells.at_cell(self.simulation, index)
        return dataclasses.replace(
            self, simulation=simulation, replicas=replicas, trace=trace, cells=1
        )

    def advance(
        self, steps: int, backend: str, progress: Progress, seconds: float = math.inf
    ) -> "Ensemble":
        """The ensemble after more steps, or paused on the way there after about so many seconds."""
        plan, traced = self.plan, self._is_traced()
        self._check_steps(steps)
        self._check_trace(steps)
        chosen = choice.choose(backend, plan, self.lanes, steps, traced)
        span = range(self.step, self.step + steps)
        simulation, replicas = self._with_tail_before(span.stop)
        run = plan, simulation, replicas, span, self.record.trace_steps(span.start + 1, span.stop)
        if traced:
            step, (replicas, observed) = span.stop, chunks.run_traced(*run)
        else:
            kind, most = choice.backend_class(chosen), self.record.most_points(plan.window)
            step, (replicas, observed) = chunks.run_eagerly(kind, *run, most, progress, seconds)
        new = jax.tree.unflatten(jax.tree.structure(self.trace), observed)
        trace = jax.tree.map(
            lambda *parts: (jnp if traced else np).concatenate(parts), self.trace, new
        )
        chosen = self.chosen if self.step else chosen
        return dataclasses.replace(
            self, replicas=replicas, trace=trace, step=step, end=span.stop, chosen=chosen
        )

    def choose(self, steps: int, backend: str, lanes: int, repeats: int = 1) -> choice.Choice:
        """How runs like this one, but of so many lanes, would take these steps; or an error."""
        self._check_steps(steps)
        return choice.choose(backend, self.plan, lanes, steps * repeats, traced=False)

    def _is_traced(self) -> bool:
        return checks.is_traced((self.simulation, self.replicas)) or checks.is_staging()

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
        replicas, shaped = cells.lanes_first(self.replicas), self.layout.moving_part
        point, tally = replicas.point, replicas.tally
        tail = self.record.tail_mean
        return {
            "position": shaped(point.position),
            "value": point.value,
            "best_position": shaped(replicas.best_position),
            "best_value": replicas.best_value,
            "diverged": replicas.diverged_step >= 0,
            "diverged_step": replicas.diverged_step,
            "state": shaped_state(point.state.dynamics, self.layout),
            "tail_mean": tail and shaped(tally.tail_sum / tail),
            "first_hit": tally.first_hit,
            "trace": cells.lanes_first(self.trace),
        }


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
