"""One lane's burst of kinetic Langevin dynamics, at a speed that follows the curvature.

The lane feels U/T at temperature 1. So all lanes share one set of coefficients, whatever their
temperatures, and a lane's speed is the length of its typical step.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import methods, noise
from annealjax.loops.loop import Body, Loop, Noise, Operands
from annealjax.loops.table import Row
from annealjax.methods.annealer import AnnealerState
from annealjax.optimize import lanes
from annealjax.optimize.scaled import ScaledObjective, dot
from annealjax.problem.bounds import bounce

_ANNEALER = methods.ksa(step_size=1.0, temperature=1.0, friction=0.02, damping="constant")
# The angle through which a step turns the vibrations that it feels. At 2 they would blow up.
_ANGLE = 0.6
_ACCELERATION = 1.3


class Burst(NamedTuple):
    """What a lane holds. A burst starts at step 0 from `trial`, and ends at `position`."""

    top_speed: Array
    key: Array
    last_move: Array
    """Its length."""
    position: Array
    slope: Array
    speed: Array
    temperature: Array
    trial: Array
    velocity: Array


def loop(objective: ScaledObjective) -> Loop:
    """Bursts on an objective."""
    vector: Any = np.empty_like(objective.scale[:, None])
    key: Any = np.empty((2, 1), np.uint32)
    number, normals = vector[0], Noise(_random_words, np.dtype(np.float32))
    lane = Burst(number, key, number, vector, vector, number, number, vector, vector)
    return Loop.of(
        Body(_step, normals, most_unrolled=lanes.MOST_UNROLLED), Operands(lane, objective)
    )


def _random_words(_objective: ScaledObjective, row: Row, lane: Burst) -> noise.Pairs:
    return noise.random_words((lane.key[0], lane.key[1]), row.step, len(lane.position))


def _step(objective: ScaledObjective, row: Row, lane: Burst, normals: noise.Pairs) -> Burst:
    """Evaluate the trial point and step on from it, or turn back if it is not finite."""
    value, slope = objective.evaluate(lane.trial)
    sound = (row.step == 0) | (value < jnp.inf)
    position = jnp.where(sound, lane.trial, lane.position)
    slope = jnp.where(sound, slope, lane.slope)
    speed = jnp.where(row.step == 0, lane.speed, _fitting_speed(lane, slope, sound))
    annealer = _ANNEALER.prepared(value.dtype).with_leaves(speed=speed)
    displacement, state = annealer.step(
        annealer.coefficients(np.int32(1), len(position)),
        AnnealerState({"velocity": jnp.where(sound, lane.velocity, -lane.velocity)}, {}),
        value,
        slope * (1 / lane.temperature),
        noise.interleave(normals, position.shape).astype(value.dtype),
    )
    moved = jnp.sqrt(dot(displacement, displacement))
    target = jnp.where(moved < jnp.inf, position + displacement * objective.scale, position)
    trial, state = bounce(objective.walls, annealer, target, state)
    return lane._replace(
        trial=trial, position=position, slope=slope, speed=speed, last_move=moved, **state.dynamics
    )


def _fitting_speed(lane: Burst, slope: Array, sound: Array) -> Array:
    change = slope - lane.slope
    curvature = jnp.sqrt(dot(change, change)) / (lane.last_move * lane.temperature)
    stable = _ANGLE / jnp.sqrt(curvature)
    wanted = jnp.minimum(lane.speed * jnp.where(sound, _ACCELERATION, 0.5), lane.top_speed)
    return jnp.where(stable < wanted, stable, wanted)
