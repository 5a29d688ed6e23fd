"""One lane's descent under constraints, by the augmented Lagrangian.

The lane descends on the objective plus springs that pull violations back. Each time it comes to
rest, it shifts the springs by their stretch and stiffens them, until no violation is left.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.loops.table import Row
from annealjax.optimize import quench
from annealjax.optimize.quench import Quench
from annealjax.optimize.scaled import FIRST_STIFFNESS, ScaledObjective, dot

_STIFFENING, _MOST_STIFFNESS = 4, 1e10


class Lagrangian(NamedTuple):
    """What a lane holds. The value of its `descent` includes the springs."""

    descent: Quench
    shift: Array
    """The multipliers over the stiffness."""
    stiffness: Array
    age: Array
    """Steps since the springs last changed."""
    stretch: Array
    value: Array
    """The penalised value at the descent's position."""


def at_start(trial: np.ndarray, components: int) -> Lagrangian:
    """A lane before its first step."""
    vector: Any = np.zeros((components, *trial.shape[1:]), trial.dtype)
    descent = quench.at_start(trial, is_stiff=True)
    return Lagrangian(descent, vector, vector[0], vector[0], vector, vector[0])


def step(objective: ScaledObjective, row: Row, lane: Lagrangian, _normals: object) -> Lagrangian:
    """One evaluation, and new springs if the lane has come to rest."""
    assert objective.constraints is not None
    first, before, price = row.step == 0, lane.descent, objective.constraints.price
    shift = jnp.where(first, 0, lane.shift)
    stiffness = jnp.where(first, FIRST_STIFFNESS, lane.stiffness)
    sprung = objective.with_springs(before.trial, shift, stiffness)
    is_lower = first | (sprung.value < before.value)
    stretch = jnp.where(is_lower, sprung.stretch, lane.stretch)
    residual = dot(stretch - shift, stretch - shift)
    # Springs that are about to change are not worth an exact descent.
    slack = jnp.minimum(objective.tolerance, price * 1e-9) + 1e-4 * price * stiffness * residual
    units = quench.Units(objective.walls, objective.scale, slack)
    descent = quench.advanced(units, first, before, sprung.value, sprung.slope)
    age = jnp.where(first, 0, lane.age + 1)
    value = jnp.where(is_lower, sprung.penalised, lane.value)
    lane = Lagrangian(descent, shift, stiffness, age, stretch, value)
    has_rested = (descent.quiet_steps >= 2) | (age > 20 + 4 * len(descent.position))
    exact = jnp.maximum(np.finfo(value.dtype).eps ** 0.7, objective.tolerance / price * 1e-3)
    is_due = has_rested & (residual > exact**2) & (stiffness < _MOST_STIFFNESS)
    return jax.tree.map(lambda new, old: _either(is_due, new, old), _renewed(lane), lane)


def _renewed(lane: Lagrangian) -> Lagrangian:
    return lane._replace(
        descent=quench.resumed(lane.descent),
        shift=lane.stretch / _STIFFENING,
        stiffness=lane.stiffness * _STIFFENING,
        age=jnp.zeros_like(lane.age),
    )


def _either(is_due: Array, new: Array, old: Array) -> Array:
    return old if new is old else jnp.where(is_due, new, old)
