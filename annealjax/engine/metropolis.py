"""Metropolis's rule for a step of Verlet's, which MALA's proposal also is."""

import jax
import jax.numpy as jnp
from jax import Array

from annealjax.engine.divergence import Point
from annealjax.methods import Dynamics
from annealjax.methods.landscape import State


def work(dynamics: Dynamics, origin: Point, end: Point, leaving: Array, arriving: Array) -> Array:
    """The energy that a step has gained, from its displacement before and after any bounce."""
    # Grouped by coordinate, since the terms nearly cancel.
    trapezoid = (leaving * origin.gradient + arriving * end.gradient) / 2
    # A length comes first, since the square of a force may not fit a float.
    lag = dynamics.diffusion_time / 4 * (end.gradient - origin.gradient)
    return end.value - origin.value + jnp.sum(lag * (end.gradient + origin.gradient) - trapezoid)


def settled(dynamics: Dynamics, origin: Point, end: Point, left: State, accepts: Array) -> Point:
    """Where a replica ends. If it stays, the state that it `left` with turns round."""
    turned = dynamics.reflect(left, -jnp.ones_like(origin.position))
    origin = origin._replace(state=origin.state._replace(dynamics=turned))
    point = jax.tree.map(lambda new, old: jnp.where(accepts, new, old), end, origin)
    closed = dynamics.closed(point.state.dynamics, point.gradient)
    return point._replace(state=point.state._replace(dynamics=closed))
