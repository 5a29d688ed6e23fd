"""One step of one replica: the single function that both backends repeat."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from annealjax.engine import noise
from annealjax.engine.objective import Objective
from annealjax.engine.record import Recorder, Snapshot, Tally
from annealjax.engine.walls import Walls
from annealjax.methods.annealer import Annealer, AnnealerState, Coefficients

# A replica has diverged when it holds this many times the energy that it could have gained.
_DIVERGENCE_MARGIN = 100


class Point(NamedTuple):
    """Where a replica is. A step that diverges leaves this as it was."""

    position: Array
    value: Array
    gradient: Array
    state: AnnealerState


class Replica(NamedTuple):
    """Everything that one replica carries from step to step."""

    point: Point
    best_position: Array
    best_value: Array
    diverged_step: Array
    """-1 while the replica is sound."""
    start_energy: Array
    hottest: Array
    """The highest temperature that the replica has felt, with the landscape's heat."""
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
        state = state._replace(dynamics=state.dynamics | given)
        rounding = jnp.finfo(value.dtype).eps * jnp.abs(value)
        replica = Replica(
            point=Point(position, value, gradient, state),
            best_position=position,
            best_value=value,
            diverged_step=jnp.where(sound, jnp.int32(-1), jnp.int32(0)),
            start_energy=value + rounding + self.annealer.dynamics.kinetic_energy(state.dynamics),
            hottest=jnp.zeros_like(value),
            key=key,
            tally=Tally(),
        )
        return replica._replace(tally=self.recorder.start(self.first_snapshot(replica)))

    def draw(self, step: Array, replica: Replica) -> noise.Pairs:
        """The replica's standard normals for a step."""
        position = replica.point.position
        shape = self.annealer.dynamics.noise_shape(position.shape)
        return noise.normal_pairs(replica.key, step, math.prod(shape), position.dtype)

    def step(self, row: Row, replica: Replica, draw: noise.Pairs | None = None) -> Replica:
        """Move, evaluate, and keep the new point if it is sound. `draw` is this step's noise."""
        draw = draw or self.draw(row.step, replica)
        running = replica.diverged_step < 0
        point, moved = self.propose(row, replica, draw, running)
        hottest = self.hottest(row, replica)
        # The barrier stops XLA from repeating the test for each array that it guards.
        sound = lax.optimization_barrier(moved & self.is_plausible(row, replica, point, hottest))
        better = sound & (point.value < replica.best_value)
        replica = replica._replace(
            point=_where(sound, point, replica.point),
            best_position=jnp.where(better, point.position, replica.best_position),
            best_value=jnp.where(better, point.value, replica.best_value),
            diverged_step=jnp.where(running & ~sound, row.step + 1, replica.diverged_step),
            hottest=hottest,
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

    def hottest(self, row: Row, replica: Replica) -> Array:
        """The highest temperature felt, up to and including this step."""
        _, value, gradient, state = replica.point
        temperature = row.coefficients.temperature
        force, _ = self.annealer.force(temperature, state.landscape, value, gradient)
        felt = temperature + force.heat
        return jnp.where(felt > replica.hottest, felt, replica.hottest)

    def is_plausible(self, row: Row, replica: Replica, point: Point, hottest: Array) -> Array:
        """Whether the start, the descent and the temperature can account for a point's energy."""
        lowest = jnp.where(point.value < replica.best_value, point.value, replica.best_value)
        kinetic = self.annealer.dynamics.kinetic_energy(point.state.dynamics)
        # Euler's first step gains speed before it has descended at all.
        energy = point.value - lowest + jnp.where(row.step > 0, kinetic, 0)
        variables = sum(leaf.size for leaf in jax.tree.leaves((point.position, point.state)))
        supply = replica.start_energy - lowest + variables * hottest
        # NaN and infinity fail this too. The 1 allows for kinks when a cold run is at a minimum.
        return energy < _DIVERGENCE_MARGIN * supply + 1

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
