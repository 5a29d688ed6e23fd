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
from annealjax.engine import groups, metropolis
from annealjax.engine.divergence import Budget, Move, NoisyBudget, Point
from annealjax.engine.record import Recorder, Snapshot, Tally, reads_value
from annealjax.loops.cells import PerCell
from annealjax.loops.loop import Body, Noise
from annealjax.loops.table import Row
from annealjax.methods import Constant, Logarithmic
from annealjax.methods.annealer import Annealer, AnnealerState, Coefficients
from annealjax.methods.interactions import Interaction, Ledger
from annealjax.problem.bounds import Walls, bounce
from annealjax.problem.objective import Objective
from annealjax.problem.varying import Clock


class Replica(NamedTuple):
    """Everything that one replica carries from step to step."""

    point: Point
    residual: Array
    """What rounding has kept out of the position, and the next step makes up."""
    best_position: Array
    best_value: Array
    diverged_step: Array
    """-1 while the replica is sound."""
    budget: Budget | NoisyBudget
    key: tuple[Array, Array]
    tally: Tally
    accepted: Array | None = None
    """How many steps Metropolis's rule has accepted."""
    temperature: Array | None = None
    """Under an interaction, that of the last step which the point took."""
    ledger: Ledger | None = None
    whole_value: Array | None = None
    """If the objective varies, its value on all the data; NaN unless this step was checked."""

    def shown(self) -> "Replica":
        """The replica as users see it, with no value that is a batch's."""
        if self.whole_value is None:
            return self
        is_best = self.whole_value < self.best_value
        return self._replace(
            point=self.point._replace(value=self.whole_value),
            best_position=jnp.where(is_best, self.point.position, self.best_position),
            best_value=jnp.where(is_best, self.whole_value, self.best_value),
        )

    def is_sound(self) -> Array:
        """Whether it has not diverged."""
        return self.diverged_step < 0


class Seed(NamedTuple):
    """What one replica starts from."""

    key: noise.Pairs
    position: Array
    state: dict[str, Array]
    """Those of the dynamics' variables that are not at rest."""
    number: Array
    """Its place among the replicas that start with it."""


class Proposal(NamedTuple):
    """Where a step leads."""

    point: Point
    residual: Array
    move: Move
    is_taken: Array
    """If not, the replica stayed where it was."""
    displacement: Array
    state: AnnealerState
    """Both are as the dynamics gave them, before any bounce."""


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
    rung: PerCell | None = None

    def at(self, step: Array) -> StepValues:
        """One cell's values at one step."""
        after = self.annealer.temperature(step + 1) if self.for_snapshots else None
        return StepValues(self.annealer.coefficients(step, self.dimension, self.rung), after)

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

    def start(self, seed: Seed, step: Array) -> Replica:
        """A replica that sets out at this step. If its start is not finite, it diverges there."""
        (key, position, given, number), is_varying = seed, self.objective.whole is not None
        position = position if self.walls is None else self.walls.clip(position)
        value, gradient = self.evaluate(position, Clock(step, key))
        sound = jnp.isfinite(value) & jnp.isfinite(gradient).all() & jnp.isfinite(position).all()
        # A NaN would win `argmin`, and infinity cannot.
        value = jnp.where(jnp.isfinite(value), value, jnp.inf)
        state = self.annealer.init(position, value)
        point = Point(position, value, gradient, state._replace(dynamics=state.dynamics | given))
        budget = NoisyBudget if is_varying else Budget
        replica = Replica(
            point=point,
            residual=jnp.zeros_like(position),
            best_position=position,
            best_value=jnp.full_like(value, np.inf) if is_varying else value,
            diverged_step=jnp.where(sound, jnp.int32(-1), step),
            budget=budget.at_start(self.annealer, point, self.walls is not None),
            whole_value=_unchecked(value) if is_varying else None,
            key=key,
            tally=Tally(),
            accepted=jnp.int32(0) if self.annealer.dynamics.is_adjusted else None,
        )
        if interaction := self.annealer.interaction:
            member = (number % interaction.size).astype(np.int32)
            temperature = self.annealer.felt_temperature(step - 1, member).astype(value.dtype)
            replica = replica._replace(
                temperature=temperature, ledger=interaction.init(member, value.dtype)
            )
        return replica._replace(tally=self.recorder.start(self.snapshot(replica, step)))

    def random_words(self, row: Row[StepValues], replica: Replica) -> noise.Pairs:
        """The random bits behind the replica's noise at a step."""
        shape = self.annealer.dynamics.noise_shape(replica.point.position.shape)
        return noise.random_words(replica.key, row.step, math.prod(shape))

    def step(self, row: Row[StepValues], replica: Replica, draw: noise.Pairs) -> Replica:
        """Move, evaluate, and keep the new point if it is sound. `draw` is this step's noise."""
        proposal = self.propose(row, replica, draw)
        judge = self._adjusted if self.annealer.dynamics.is_adjusted else self._unless_diverged
        (replica, has_moved), point = judge(row, replica, proposal), proposal.point
        better = has_moved & (point.value < replica.best_value) & (replica.whole_value is None)
        replica = replica._replace(
            best_position=jnp.where(better, point.position, replica.best_position),
            best_value=jnp.where(better, point.value, replica.best_value),
            temperature=row.values.coefficients.temperature if self.annealer.interaction else None,
            whole_value=jax.tree.map(_unchecked, replica.whole_value),
        )
        tally = self.recorder.update(replica.tally, snapshot_after(row, replica))
        return replica._replace(tally=tally)

    def _unless_diverged(
        self, row: Row[StepValues], replica: Replica, proposal: Proposal
    ) -> tuple[Replica, Array]:
        point, move, best = proposal.point, proposal.move, replica.best_value
        temperature = row.values.coefficients.temperature
        budget = replica.budget.after(self.annealer, temperature, move, best)
        sound = proposal.is_taken & budget.covers(self.annealer, row.step, move, best)
        stops = replica.is_sound() & ~sound
        return replica._replace(
            # Nothing uses the gradient or the residual of a replica that has stopped.
            point=_where(sound, point, replica.point)._replace(gradient=point.gradient),
            residual=proposal.residual,
            diverged_step=jnp.where(stops, row.step + 1, replica.diverged_step),
            budget=budget,
        ), sound

    def _adjusted(
        self, row: Row[StepValues], replica: Replica, proposal: Proposal
    ) -> tuple[Replica, Array]:
        """A step that would blow up is rejected like any other."""
        dynamics, origin, end = self.annealer.dynamics, replica.point, proposal.point
        leaving = arriving = proposal.displacement
        if self.walls is not None:
            arriving *= self.walls.reflect(origin.position + (leaving + replica.residual))[1]
        work = metropolis.work(dynamics, origin, end, leaving, arriving)
        uniform = noise.uniform(replica.key, row.step, noise.FOR_ACCEPTING, work.dtype)
        allowed = -row.values.coefficients.temperature * jnp.log(uniform)
        accepts = proposal.is_taken & (work + 0 * work <= allowed)
        point = metropolis.settled(dynamics, origin, end, proposal.state.dynamics, accepts)
        return replica._replace(
            point=point._replace(state=_where(replica.is_sound(), point.state, origin.state)),
            residual=jnp.where(accepts, proposal.residual, replica.residual),
            accepted=jax.tree.map(lambda count: count + accepts, replica.accepted),
        ), accepts

    def propose(self, row: Row[StepValues], replica: Replica, draw: noise.Pairs) -> Proposal:
        """The next point."""
        (position, value, gradient, state), annealer = replica.point, self.annealer
        coefficients = row.values.coefficients
        if replica.temperature is not None:
            state = annealer.reheated(coefficients, state, value, gradient, replica.temperature)
        normals = noise.interleave(draw, annealer.dynamics.noise_shape(position.shape))
        displacement, state = annealer.step(coefficients, state, value, gradient, normals)
        # Kahan's sum, so that steps below the spacing of floats add up.
        owed = displacement + replica.residual
        target = position + owed
        residual = jax.lax.stop_gradient(owed - (target - position))
        # The objective never sees a runaway position, which could be slow or out of bounds.
        is_taken = replica.is_sound() & jnp.isfinite(target.sum())
        reached, arrived = bounce(
            self.walls, annealer, jnp.where(is_taken, target, position), state
        )
        point = self._point_at(reached, arrived, replica.point, Clock(row.step + 1, replica.key))
        bounced = None if self.walls is None else reached != target
        move = Move.of(replica.point, point, displacement, bounced)
        return Proposal(point, residual, move, is_taken, displacement, state)

    def _point_at(self, position: Array, state: AnnealerState, last: Point, clock: Clock) -> Point:
        value, gradient = self.evaluate(position, clock)
        if self.annealer.landscape is not None:
            # The start is evaluated by other code. Its rounding must not lift a replica that has
            # not moved above its own running minimum, where the force jumps.
            value = jnp.where((position == last.position).all(), last.value, value)
        return Point(position, value, gradient, state)

    def evaluate(self, position: Array, clock: Clock) -> tuple[Array, Array]:
        """The value, and the gradient along the coordinates that can move."""
        own = None if self.objective.whole is None else clock
        value, gradient = self.objective.value_and_gradient(position, own)
        return value, gradient if self.walls is None else self.walls.free(gradient)

    def whole_value(self, position: Array, clock: Clock) -> Array:
        """The value on all the data, or infinity if that is not finite."""
        whole = self.objective.whole
        value = self.objective.value(position) if whole is None else whole.value(position, clock)
        return jnp.where(jnp.isfinite(value), value, np.inf)

    def snapshot(self, replica: Replica, step: Array) -> Snapshot:
        """A replica that has taken so many steps."""
        return _snapshot(replica, step, self.annealer.temperature(step))

    def observe(self, row: Row[StepValues], replica: Replica) -> Any:
        """What the trace keeps of a replica that has just taken this step."""
        observation = self.recorder.observation
        if observation and replica.whole_value is not None and reads_value(observation):
            value = self.whole_value(replica.point.position, Clock(row.step + 1, replica.key))
            replica = replica._replace(whole_value=value)
        return observation and observation(snapshot_after(row, replica))


def body(dtype: np.dtype, interaction: Interaction | None) -> Body[Simulation, Replica]:
    """Annealing in this precision, as a loop's body."""
    normals, own = (
        Noise(Simulation.random_words, dtype),
        groups.of(interaction) if interaction else None,
    )
    return Body(Simulation.step, normals, Simulation.observe, Replica.is_sound, groups=own)


def snapshot_after(row: Row[StepValues], replica: Replica) -> Snapshot:
    """A replica that has just taken this step, with flat positions."""
    return _snapshot(replica, row.step + 1, row.values.temperature_after)


def _unchecked(value: Array) -> Array:
    return jnp.full_like(value, np.nan)


def _snapshot(replica: Replica, step: Array, temperature: Any) -> Snapshot:
    point = replica.point
    return Snapshot(
        step,
        temperature if replica.temperature is None else replica.temperature,
        point.position,
        point.value if replica.whole_value is None else replica.whole_value,
        replica.best_position,
        replica.best_value,
        replica.diverged_step >= 0,
        point.state.dynamics,
    )


def _where[Tree](condition: Array, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
