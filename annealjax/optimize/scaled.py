"""What every lane of a search shares."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.problem.bounds import Walls
from annealjax.problem.objective import Objective


class ScaledObjective(NamedTuple):
    """The objective, its box, and the units in which lanes measure their steps."""

    unscaled: Objective
    walls: Walls | None
    scale: np.ndarray
    """The length of a unit step along each coordinate; 0 where it is pinned."""
    tolerance: np.floating
    """Changes of the objective below this are not worth a quench's time."""

    def evaluate(self, position: Array) -> tuple[Array, Array]:
        """The value, which is ∞ wherever it is not finite, and the gradient in scaled units.

        A slope that is not finite counts as 0, so that a cusp can still be the best point.
        """
        value, gradient = self.unscaled.value_and_gradient(position)
        slope = gradient * self.scale
        steepest = jnp.sqrt(jnp.finfo(slope.dtype).max) / 2**16
        slope = jnp.where(jnp.abs(slope) < steepest, slope, 0)
        return jnp.where(jnp.isfinite(value), value, jnp.inf), slope


def dot(left: Array, right: Array) -> Array:
    """An inner product that XLA keeps in a loop along the lanes."""
    return (left * right).sum()
