"""Telling a blow-up from a hot run. Checking for infinities alone misses many blow-ups."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from annealjax.methods.annealer import Annealer, AnnealerState

# A replica has diverged when it holds this many times the energy that it could have gained.
_MARGIN = 100


class Point(NamedTuple):
    """Where a replica is. A step that diverges leaves this as it was."""

    position: Array
    value: Array
    gradient: Array
    state: AnnealerState


class Budget(NamedTuple):
    """What the start, the descent and the temperature can have given a replica."""

    start_energy: Array
    overshoot: Array
    """How high a stable run that starts in a kink may rattle, with no descent to pay for it."""
    hottest: Array
    """The highest temperature that the replica has felt, with the landscape's heat."""

    @classmethod
    def at_start(cls, annealer: Annealer, point: Point) -> "Budget":
        """The budget before the first step."""
        dynamics, value = annealer.dynamics, point.value
        rounding = jnp.finfo(value.dtype).eps * jnp.abs(value)
        energy = value + rounding + dynamics.kinetic_energy(point.state.dynamics)
        overshoot = 10 * dynamics.descent_time * jnp.sum(point.gradient**2)
        return cls(energy, overshoot, jnp.zeros_like(value))

    def heated(self, annealer: Annealer, temperature: Array, point: Point, best: Array) -> "Budget":
        """The budget once a step has been taken from this point at this temperature."""
        felt = temperature
        if annealer.landscape is not None:
            force, _ = annealer.force(
                temperature, point.state.landscape, point.value, point.gradient
            )
            # Far up, an unbounded f would raise the limit as fast as a blow-up climbs.
            reach = _MARGIN * (self._supply(point, best, temperature) + 1)
            felt += jnp.where(point.value - best < reach, force.heat, 0)
        return self._replace(hottest=_larger(felt, self.hottest))

    def covers(self, annealer: Annealer, step: Array, point: Point, best: Array) -> Array:
        """Whether the point that a step reached is plausible. NaN and infinity are not."""
        lowest = _smaller(point.value, best)
        height = point.value - lowest
        # Euler's first step gains speed before it has descended at all.
        kinetic = jnp.where(step > 0, annealer.dynamics.kinetic_energy(point.state.dynamics), 0)
        energy = height + kinetic - _smaller(_MARGIN * height, self.overshoot)
        # The 1 allows for rounding in an objective that cancels to zero at its minimum.
        limit = _MARGIN * self._supply(point, lowest, self.hottest) + 1
        # XLA computes a quotient once, where it would repeat a comparison for each array it guards.
        return energy / limit < 1

    def _supply(self, point: Point, lowest: Array, temperature: Array) -> Array:
        variables = sum(leaf.size for leaf in jax.tree.leaves((point.position, point.state)))
        return self.start_energy - lowest + variables * temperature


# One instruction each, where `jnp.minimum` takes several to treat NaN symmetrically.
def _smaller(x: Array, y: Array) -> Array:
    return jnp.where(x < y, x, y)


def _larger(x: Array, y: Array) -> Array:
    return jnp.where(x > y, x, y)
