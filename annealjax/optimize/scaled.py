"""What every lane of a search shares."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.optimize.constraints import Constraints
from annealjax.problem.bounds import Walls
from annealjax.problem.objective import Objective

FIRST_STIFFNESS = 100.0
"""Of the springs that stand for constraints, in typical changes of those and of the objective."""


class Sprung(NamedTuple):
    """The objective at a point, with a spring for each component of the constraints."""

    value: Array
    slope: Array
    stretch: Array
    penalised: Array


class ScaledObjective(NamedTuple):
    """The objective, its box, and the units in which lanes measure their steps."""

    unscaled: Objective
    walls: Walls | None
    scale: np.ndarray
    """The length of a unit step along each coordinate; 0 where lanes must not move it."""
    tolerance: np.floating
    """Changes of the objective below this are not worth a quench's time."""
    constraints: Constraints | None = None

    def value(self, position: Array) -> Array:
        """What points are ranked by, which is ∞ wherever it is not finite."""
        cost = self.unscaled.value(position)
        if self.constraints is None:
            return _finite(cost)
        values = jnp.concatenate(self.constraints.function(position))
        return self.constraints.penalised(cost, values)

    def evaluate(self, position: Array) -> tuple[Array, Array]:
        """What lanes move on: its value, and its gradient in scaled units."""
        if self.constraints is not None:
            return self.with_springs(position, 0.0, FIRST_STIFFNESS)[:2]
        value, gradient = self.unscaled.value_and_gradient(position)
        return _finite(value), self._slope(gradient)

    def with_springs(
        self, position: Array, shift: Array | float, stiffness: Array | float
    ) -> Sprung:
        """The augmented Lagrangian."""
        constraints = self.constraints
        assert constraints is not None and constraints.weighted is not None
        cost, gradient = self.unscaled.value_and_gradient(position)
        values, units = jnp.concatenate(constraints.function(position)), constraints.units
        stretch = constraints.beyond(values + shift * units) * (1 / units)
        forces = constraints.price * stiffness * stretch
        weighted = constraints.weighted.with_inputs((forces * (1 / units),))
        slope = self._slope(gradient + weighted.value_and_gradient(position)[1])
        value = _finite(cost + dot(forces, stretch) / 2)
        return Sprung(value, slope, stretch, constraints.penalised(cost, values))

    def in_units(self, scale: np.ndarray) -> "ScaledObjective":
        """With another scale."""
        return self._replace(scale=scale.astype(self.scale.dtype))

    def without_fines(self) -> "ScaledObjective":
        """The user's objective alone, in the same kernel."""
        return self._replace(constraints=self.constraints and self.constraints.lifted())

    def _slope(self, gradient: Array) -> Array:
        """A slope that is not finite counts as 0, so that a cusp can still be the best point."""
        slope = gradient * self.scale
        steepest = jnp.sqrt(jnp.finfo(slope.dtype).max) / 2**16
        return jnp.where(jnp.abs(slope) < steepest, slope, 0)


def _finite(value: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, jnp.inf)


def dot(left: Array, right: Array) -> Array:
    """An inner product that XLA keeps in a loop along the lanes."""
    return (left * right).sum()
