"""One step of one replica: the single function that both backends repeat."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from annealjax import noise
from annealjax.engine.divergence import Budget, Point
from annealjax.engine.record import Recorder, Snapshot, Tally
from annealjax.methods.annealer import Annealer, Coefficients
from annealjax.problem.bounds import Walls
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


class Row(NamedTuple):
    """What all replicas of a cell share at one step."""

    step: Array
    coefficients: Coefficients
    temperature_after: Array | None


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

    def random_words(self, step: Array, replica: Replica) -> noise.Pairs:
        """The random bits behind the replica's noise at a step."""
        shape = self.annealer.dynamics.noise_shape(replica.point.position.shape)
        return noise.random_words(replica.key, step, math.prod(shape))

    def step(self, row: Row, replica: Replica, draw: noise.Pairs | None = None) -> Replica:
        """Move, evaluate, and keep the new point if it is sound. `draw` is this step's noise."""
        dtype = replica.best_value.dtype
        draw = draw or noise.box_muller(*self.random_words(row.step, replica), dtype)
        running = replica.diverged_step < 0
        point, moved = self.propose(row, replica, draw, running)
        temperature = row.coefficients.temperature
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
        self, row: Row, replica: Replica, draw: noise.Pairs, running: Array
    ) -> tuple[Point, Array]:
        """The next point, and whether the replica could move to it."""
        position, value, gradient, state = replica.point
        normals = noise.interleave(draw, self.annealer.dynamics.noise_shape(position.shape))
        displacement, state = self.annealer.step(row.coefficients, state, value, gradient, normals)
        # The objective never sees a runaway position, which could be slow or out of bounds.
        target = position + displacement
        moves = running & jnp.isfinite(target.sum())
        position = jnp.where(moves, target, position)
        if self.walls is not None:
            position, signs = self.walls.reflect(position)
            state = state._replace(dynamics=self.annealer.dynamics.reflect(state.dynamics, signs))
        return Point(position, *self.evaluate(position), state), moves

    def evaluate(self, position: Array) -> tuple[Array, Array]:
        """The value, and the gradient along the coordinates that can move."""
        value, gradient = self.objective.value_and_gradient(position)
        return value, gradient if self.walls is None else self.walls.free(gradient)

    def first_snapshot(self, replica: Replica) -> Snapshot:
        """A replica at step 0."""
        step = jnp.int32(0)
        return _snapshot(replica, step, self.annealer.temperature(step))

    def observe(self, row: Row, replica: Replica) -> Any:
        """What the trace keeps of a replica that has just taken this step."""
        observation = self.recorder.observation
        return observation and observation(snapshot_after(row, replica))


def snapshot_after(row: Row, replica: Replica) -> Snapshot:
    """A replica that has just taken this step, with flat positions."""
    return _snapshot(replica, row.step + 1, row.temperature_after)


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


def _where(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
