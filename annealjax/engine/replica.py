"""One step of one replica: the single function that both backends repeat."""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import noise
from annealjax.engine.divergence import Budget, Move, Point
from annealjax.engine.record import Recorder, Snapshot, Tally
from annealjax.loops.loop import Body, Noise
from annealjax.loops.table import Row
from annealjax.methods import Constant, Logarithmic
from annealjax.methods.annealer import Annealer, AnnealerState, Coefficients
from annealjax.problem.bounds import Walls, bounce
from annealjax.problem.objective import Objective


class Replica(NamedTuple):
    """Everything that one replica carries from step to step."""

    point: Point
    residual: Array
    """What rounding has kept out of the position, and the next step makes up."""
    best_position: Array
    best_value: Array
    diverged_step: Array
    """-1 while the replica is sound."""
    budget: Budget
    key: tuple[Array, Array]
    tally: Tally

    def is_sound(self) -> Array:
        """Whether it has not diverged."""
        return self.diverged_step < 0


class Proposal(NamedTuple):
    """Where a step leads."""

    point: Point
    residual: Array
    move: Move
    is_taken: Array
    """If not, the replica stayed where it was."""


class StepValues(NamedTuple):
    """What all replicas of a cell share at one step."""

    coefficients: Coefficients
    temperature_after: Array | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AnnealingSchedule:
    """Gives those values. It holds no objective, so all objectives share its compiled code."""

    annealer: Annealer
    dimension: int = dataclasses.field(metadata={"static": True})
    for_snapshots: bool = dataclasses.field(metadata={"static": True})

    def at(self, step: Array) -> StepValues:
        """One cell's values at one step."""
        after = self.annealer.temperature(step + 1) if self.for_snapshots else None
        return StepValues(self.annealer.coefficients(step, self.dimension), after)

    def check(self, table: StepValues, used: slice) -> None:
        """A user's schedule can only be checked as its values are computed."""
        if not isinstance(self.annealer.cooling, Logarithmic | Constant):
            [temperatures] = jax.tree.leaves(table.coefficients.temperature)
            self.annealer.check_temperatures(np.asarray(temperatures)[used])


class Simulation(eqx.Module):
    """What stays the same through a run."""

    annealer: Annealer
    objective: Objective
    walls: Walls | None
    recorder: Recorder

    def start(self, key: tuple[Array, Array], position: Array, given: dict[str, Array]) -> Replica:
        """A replica before its first step. One whose start is not finite diverges at step 0."""
        position = position if self.walls is None else self.walls.clip(position)
        value, gradient = self.evaluate(position)
        sound = jnp.isfinite(value) & jnp.isfinite(gradient).all() & jnp.isfinite(position).all()
        # A NaN would win `argmin`, and infinity cannot.
        value = jnp.where(jnp.isfinite(value), value, jnp.inf)
        state = self.annealer.init(position, value)
        point = Point(position, value, gradient, state._replace(dynamics=state.dynamics | given))
        replica = Replica(
            point=point,
            residual=jnp.zeros_like(position),
            best_position=position,
            best_value=value,
            diverged_step=jnp.where(sound, jnp.int32(-1), jnp.int32(0)),
            budget=Budget.at_start(self.annealer, point, self.walls is not None),
            key=key,
            tally=Tally(),
        )
        return replica._replace(tally=self.recorder.start(self.first_snapshot(replica)))

    def random_words(self, row: Row[StepValues], replica: Replica) -> noise.Pairs:
        """The random bits behind the replica's noise at a step."""
        shape = self.annealer.dynamics.noise_shape(replica.point.position.shape)
        return noise.random_words(replica.key, row.step, math.prod(shape))

    def step(self, row: Row[StepValues], replica: Replica, draw: noise.Pairs) -> Replica:
        """Move, evaluate, and keep the new point if it is sound. `draw` is this step's noise."""
        running = replica.is_sound()
        point, residual, move, is_taken = self.propose(row, replica, draw, running)
        temperature, best = row.values.coefficients.temperature, replica.best_value
        budget = replica.budget.after(self.annealer, temperature, move, best)
        sound = is_taken & budget.covers(self.annealer, row.step, move, best)
        better = sound & (point.value < replica.best_value)
        replica = replica._replace(
            # Nothing uses the gradient or the residual of a replica that has stopped.
            point=_where(sound, point, replica.point)._replace(gradient=point.gradient),
            residual=residual,
            best_position=jnp.where(better, point.position, replica.best_position),
            best_value=jnp.where(better, point.value, replica.best_value),
            diverged_step=jnp.where(running & ~sound, row.step + 1, replica.diverged_step),
            budget=budget,
        )
        tally = self.recorder.update(replica.tally, snapshot_after(row, replica))
        return replica._replace(tally=tally)

    def propose(
        self, row: Row[StepValues], replica: Replica, draw: noise.Pairs, running: Array
    ) -> Proposal:
        """The next point."""
        position, value, gradient, state = replica.point
        normals = noise.interleave(draw, self.annealer.dynamics.noise_shape(position.shape))
        displacement, state = self.annealer.step(
            row.values.coefficients, state, value, gradient, normals
        )
        # Kahan's sum, so that steps below the spacing of floats add up.
        owed = displacement + replica.residual
        target = position + owed
        residual = jax.lax.stop_gradient(owed - (target - position))
        # The objective never sees a runaway position, which could be slow or out of bounds.
        is_taken = running & jnp.isfinite(target.sum())
        reached, state = bounce(
            self.walls, self.annealer, jnp.where(is_taken, target, position), state
        )
        point = self._point_at(reached, state, replica.point)
        bounced = None if self.walls is None else reached != target
        move = Move.of(replica.point, point, displacement, bounced)
        return Proposal(point, residual, move, is_taken)

    def _point_at(self, position: Array, state: AnnealerState, last: Point) -> Point:
        value, gradient = self.evaluate(position)
        if self.annealer.landscape is not None:
            # The start is evaluated by other code. Its rounding must not lift a replica that has
            # not moved above its own running minimum, where the force jumps.
            value = jnp.where((position == last.position).all(), last.value, value)
        return Point(position, value, gradient, state)

    def evaluate(self, position: Array) -> tuple[Array, Array]:
        """The value, and the gradient along the coordinates that can move."""
        value, gradient = self.objective.value_and_gradient(position)
        return value, gradient if self.walls is None else self.walls.free(gradient)

    def first_snapshot(self, replica: Replica) -> Snapshot:
        """A replica at step 0."""
        step = jnp.int32(0)
        return _snapshot(replica, step, self.annealer.temperature(step))

    def observe(self, row: Row[StepValues], replica: Replica) -> Any:
        """What the trace keeps of a replica that has just taken this step."""
        observation = self.recorder.observation
        return observation and observation(snapshot_after(row, replica))


def body(dtype: np.dtype) -> Body[Simulation, Replica]:
    """Annealing in this precision, as a loop's body."""
    normals = Noise(Simulation.random_words, dtype)
    return Body(Simulation.step, normals, Simulation.observe, Replica.is_sound)


def snapshot_after(row: Row[StepValues], replica: Replica) -> Snapshot:
    """A replica that has just taken this step, with flat positions."""
    return _snapshot(replica, row.step + 1, row.values.temperature_after)


def _snapshot(replica: Replica, step: Array, temperature: Any) -> Snapshot:
    point = replica.point
    return Snapshot(
        step,
        temperature,
        point.position,
        point.value,
        replica.best_position,
        replica.best_value,
        replica.diverged_step >= 0,
        point.state.dynamics,
    )


def _where(condition: Array, new: Point, old: Point) -> Point:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
