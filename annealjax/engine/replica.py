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
from annealjax.engine.divergence import Budget, Point
from annealjax.engine.record import Recorder, Snapshot, Tally
from annealjax.loops.loop import Body, Noise
from annealjax.loops.table import Row
from annealjax.methods import Constant, Logarithmic
from annealjax.methods.annealer import Annealer, Coefficients
from annealjax.problem.bounds import Walls, bounce
from annealjax.problem.objective import Objective


class Replica(NamedTuple):
    """Everything that one replica carries from step to step."""

    point: Point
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
            best_position=position,
            best_value=value,
            diverged_step=jnp.where(sound, jnp.int32(-1), jnp.int32(0)),
            budget=Budget.at_start(self.annealer, point),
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
        point, moved = self.propose(row, replica, draw, running)
        temperature = row.values.coefficients.temperature
        budget = replica.budget.heated(
            self.annealer, temperature, replica.point, replica.best_value
        )
        plausible = budget.covers(self.annealer, row.step, point, replica.best_value)
        sound = moved & plausible
        better = sound & (point.value < replica.best_value)
        replica = replica._replace(
            point=_where(sound, point, replica.point),
            best_position=jnp.where(better, point.position, replica.best_position),
            best_value=jnp.where(better, point.value, replica.best_value),
            diverged_step=jnp.where(running & ~sound, row.step + 1, replica.diverged_step),
            budget=budget,
        )
        tally = self.recorder.update(replica.tally, snapshot_after(row, replica))
        return replica._replace(tally=tally)

    def propose(
        self, row: Row[StepValues], replica: Replica, draw: noise.Pairs, running: Array
    ) -> tuple[Point, Array]:
        """The next point, and whether the replica could move to it."""
        position, value, gradient, state = replica.point
        normals = noise.interleave(draw, self.annealer.dynamics.noise_shape(position.shape))
        displacement, state = self.annealer.step(
            row.values.coefficients, state, value, gradient, normals
        )
        # The objective never sees a runaway position, which could be slow or out of bounds.
        target = position + displacement
        moves = running & jnp.isfinite(target.sum())
        position, state = bounce(
            self.walls, self.annealer, jnp.where(moves, target, position), state
        )
        return Point(position, *self.evaluate(position), state), moves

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
