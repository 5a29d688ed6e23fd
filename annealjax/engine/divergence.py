"""Telling a blow-up from a hot run. Checking for infinities alone misses many blow-ups.

Energies are only compared with each other, so the objective's units do not matter.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from annealjax.methods.annealer import Annealer, AnnealerState
from annealjax.methods.dynamics import Dynamics
from annealjax.methods.landscape import Force

# A replica has diverged when it holds this many times the energy that it could have gained.
_MARGIN = 100
# Each climb counts this much more, and each descent less, so that going to and fro earns nothing.
_TOLL = 0.1
# Or when it has bounced so often on steps that felt more curvature than they can follow.
_MOST_UNSTABLE_BOUNCES = 20
# A batch that holds an outlier can be far above the mean of all the data.
_NOISY_MARGIN = 1e6


class Point(NamedTuple):
    """Where a replica is. A step that diverges leaves this as it was."""

    position: Array
    value: Array
    gradient: Array
    state: AnnealerState


class Move(NamedTuple):
    """One step, before it is known to be sound."""

    origin: Point
    end: Point
    climb: Array
    """The rise that the gradient at the end shows. It sees neither a jump nor rounding in U."""
    has_bounced: Array | None
    """None if there are no walls."""

    @classmethod
    def of(cls, origin: Point, end: Point, displacement: Array, bounced: Array | None) -> "Move":
        """From the displacement that the dynamics gave, and the coordinates that met a wall."""
        if bounced is None:
            return cls(origin, end, jnp.sum(end.gradient * displacement), None)
        way = jnp.where(bounced, end.position - origin.position, displacement)
        return cls(origin, end, jnp.sum(end.gradient * way), bounced.any())


class Budget(NamedTuple):
    """What the start, the descent and the temperature can have given a replica."""

    start_energy: Array
    """It grows with the descent that the gradient shows, which the value may round away."""
    climbed: Array
    """How far the gradient shows the replica to be above the lowest point of that descent."""
    overshoot: Array
    """How high a stable run that starts in a kink may rattle, with no descent to pay for it."""
    hottest: Array
    """The highest temperature that the replica has felt, with the landscape's heat."""
    unstable_bounces: Array | None
    """Walls fold a blow-up back before it gains much energy, so there its steps are counted."""

    @classmethod
    def at_start(cls, annealer: Annealer, point: Point, has_walls: bool) -> "Budget":
        """The budget before the first step."""
        dynamics, value, zero = annealer.dynamics, point.value, jnp.zeros_like(point.value)
        rounding = jnp.finfo(value.dtype).eps * jnp.abs(value)
        energy = value + rounding + dynamics.kinetic_energy(point.state.dynamics)
        overshoot = 100 * jnp.sum(dynamics.descent_time * point.gradient * point.gradient)
        counts = has_walls and dynamics.stiffness_ratio(zero) is not None
        return cls(energy, zero, overshoot, zero, zero if counts else None)

    def after(self, annealer: Annealer, temperature: Array, move: Move, best: Array) -> "Budget":
        """The budget once a step has been taken at this temperature."""
        origin, climb = move.origin, move.climb
        force, _ = annealer.force(
            temperature, origin.state.landscape, origin.value, origin.gradient
        )
        felt = temperature
        if annealer.landscape is not None:
            # Far up, an unbounded f would raise the limit as fast as a blow-up climbs.
            most = _MARGIN * (self._supply(origin, best, temperature) + annealer.landscape.lift)
            felt += _smaller(most, force.heat)
        climbed = self.climbed + (climb + _TOLL * jnp.abs(climb))
        descended = _smaller(climbed, 0)
        return self._replace(
            start_energy=self.start_energy - descended,
            climbed=climbed - descended,
            hottest=_larger(felt, self.hottest),
            unstable_bounces=_counted(self.unstable_bounces, annealer.dynamics, force, move),
        )

    def covers(self, annealer: Annealer, step: Array, move: Move, best: Array) -> Array:
        """Whether the point that a step reached is plausible. NaN and infinity are not."""
        point = move.end
        lowest = _smaller(point.value, best)
        height = point.value - lowest
        # A blow-up climbs most of its height in each step, and a jump of U shows no climb at all.
        gained = _smaller(4 * move.climb, height)
        # Euler's first step gains speed before it has descended at all.
        kinetic = jnp.where(step > 0, annealer.dynamics.kinetic_energy(point.state.dynamics), 0)
        rattle = _smaller(_MARGIN * (height + self.climbed), self.overshoot)
        energy = gained + kinetic - rattle + 0 * height
        limit = _MARGIN * self._supply(point, lowest, self.hottest) + jnp.finfo(height.dtype).tiny
        # XLA computes a quotient once, where it would repeat a comparison for each array it guards.
        return _unless_bouncing(energy / limit < 1, self.unstable_bounces)

    def _supply(self, point: Point, lowest: Array, temperature: Array) -> Array:
        variables = sum(leaf.size for leaf in jax.tree.leaves((point.position, point.state)))
        # A point that came from another replica may lie above both its start and this one's best.
        return _larger(self.start_energy - lowest, 0) + variables * temperature


class NoisyBudget(NamedTuple):
    """The same where the objective differs from step to step, so that values cannot be compared.

    A blow-up overshoots, and so ends its steps on ever steeper climbs.
    """

    scale: Array
    """The largest of its first descent, its heat, and the size of its best whole value."""
    unstable_bounces: Array | None

    @classmethod
    def at_start(cls, annealer: Annealer, point: Point, has_walls: bool) -> "NoisyBudget":
        """The budget before the first step."""
        dynamics, zero = annealer.dynamics, jnp.zeros_like(point.value)
        descent = jnp.sum(dynamics.descent_time * point.gradient * point.gradient)
        counts = has_walls and dynamics.stiffness_ratio(zero) is not None
        return cls(
            descent + dynamics.kinetic_energy(point.state.dynamics), zero if counts else None
        )

    def after(
        self, annealer: Annealer, temperature: Array, move: Move, best: Array
    ) -> "NoisyBudget":
        """The budget once a step has been taken at this temperature."""
        origin, usual = move.origin, jnp.abs(best) + move.end.position.size * temperature
        force, _ = annealer.force(
            temperature, origin.state.landscape, origin.value, origin.gradient
        )
        count = _counted(self.unstable_bounces, annealer.dynamics, force, move)
        if count is not None and self.unstable_bounces is not None:
            # The change from batch to batch also looks like curvature, but climbs little.
            count = jnp.where(move.climb > usual, count, _smaller(count, self.unstable_bounces))
        scale = _larger(usual, self.scale)
        # A replica at rest on flat ground has no scale until something moves it.
        return NoisyBudget(jnp.where(scale > 0, scale, jnp.abs(move.climb)), count)

    def covers(self, _annealer: Annealer, _step: Array, move: Move, _best: Array) -> Array:
        """Whether the point that a step reached is plausible. NaN and infinity are not."""
        is_covered = move.climb / _NOISY_MARGIN + 0 * (move.end.value + move.climb) <= self.scale
        return _unless_bouncing(is_covered, self.unstable_bounces)


def _counted(count: Array | None, dynamics: Dynamics, force: Force, move: Move) -> Array | None:
    """The bounces in the present spell of unstable steps."""
    factor = jnp.asarray(force.factor, move.end.value.dtype)
    ratio = None if count is None else dynamics.stiffness_ratio(factor)
    if count is None or ratio is None or move.has_bounced is None:
        return None
    way = move.end.position - move.origin.position
    bending = jnp.sum((move.end.gradient - move.origin.gradient) * way)
    # Rattling in a kink is exactly at the limit.
    is_unstable = bending * ratio > 1.005 * jnp.sum(way * way)
    return jnp.where(is_unstable, count + move.has_bounced, _larger(count - 1, 0))


def _unless_bouncing(is_covered: Array, count: Array | None) -> Array:
    return is_covered if count is None else is_covered & (count < _MOST_UNSTABLE_BOUNCES)


# One instruction each, where `jnp.minimum` takes several to treat NaN symmetrically.
def _smaller(x: Array, y: Array | float) -> Array:
    return jnp.where(x < y, x, y)


def _larger(x: Array, y: Array | float) -> Array:
    return jnp.where(x > y, x, y)
