"""One lane's descent to a local minimum: L-BFGS, with one evaluation a step and no line search.

Lanes cannot wait for each other's line searches. A step that fails is dropped, and the next is
kept within a smaller radius.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.loops.loop import Body, Loop, Operands
from annealjax.loops.table import Row
from annealjax.optimize import lanes
from annealjax.optimize.scaled import ScaledObjective, dot

QUIET_STEPS = 4
"""A lane has converged once this many steps in a row have promised less than the tolerance."""

_FIRST_RADIUS = 0.02


class Pair(NamedTuple):
    """What one step showed of the curvature."""

    move: Array
    change: Array
    """How the slope changed."""
    weight: Array
    """1 / (move·change), or 0 if that showed no upward curve."""


class Quench(NamedTuple):
    """What a lane holds. A quench starts at step 0 from `trial`, and ends at `position`."""

    pairs: list[Pair]
    """Newest first."""
    position: Array
    quiet_steps: Array
    radius: Array
    slope: Array
    inverse_curvature: Array
    """Along the directions that the pairs say nothing of."""
    trial: Array
    value: Array


def loop(objective: ScaledObjective) -> Loop:
    """Quenching on an objective."""
    vector: Any = np.empty_like(objective.scale[:, None])
    number, dimension = vector[0], len(vector)
    pairs = [Pair(vector, vector, number)] * (min(dimension + 1, 7) if dimension <= 16 else 3)
    lane = Quench(pairs, vector, number, number, vector, number, vector, number)
    return Loop.of(Body(_step, most_unrolled=lanes.MOST_UNROLLED), Operands(lane, objective))


def _step(objective: ScaledObjective, row: Row, lane: Quench, _normals: object) -> Quench:
    """Evaluate the trial point, keep it if it is lower, learn from it, and propose the next."""
    first = row.step == 0
    value, slope = objective.evaluate(lane.trial)
    unit = 1 / jnp.where(objective.scale > 0, objective.scale, 1)
    move = jnp.where(first, 0, (lane.trial - lane.position) * unit)
    promised, length = -dot(lane.slope, move), jnp.sqrt(dot(move, move))
    lower = first | (value < lane.value)
    eps = jnp.finfo(value.dtype).eps
    small = jnp.abs(promised) <= objective.tolerance + 2 * eps * jnp.abs(lane.value)
    radius = jnp.where(lower, jnp.maximum(lane.radius, 2 * length), length / 4)
    lane = _learn(lane, first, move, slope, trusted=value - lane.value < 10 * promised)._replace(
        position=jnp.where(lower, lane.trial, lane.position),
        value=jnp.where(lower, value, lane.value),
        slope=jnp.where(lower, slope, lane.slope),
        radius=jnp.where(first, _FIRST_RADIUS, radius),
        quiet_steps=jnp.where(~first & (small | (length < eps**0.75)), lane.quiet_steps + 1, 0),
    )
    return lane._replace(trial=_next_trial(objective, lane), pairs=lane.pairs[:-1])


def _learn(lane: Quench, first: Array, move: Array, slope: Array, trusted: Array) -> Quench:
    """The lane with this step's pair first, and with a new inverse curvature."""
    change = jnp.where(move == 0, 0, slope - lane.slope)
    curve, size = dot(move, change), dot(change, change)
    usable = trusted & (curve * curve > 1e-16 * size * dot(move, move)) & (curve > 0) & (size > 0)
    unbent = jnp.where(trusted, 3 * lane.inverse_curvature, lane.inverse_curvature)
    opening = _FIRST_RADIUS / jnp.sqrt(dot(slope, slope))
    pairs = [Pair(move, change, jnp.where(usable, 1 / curve, 0)), *lane.pairs]
    return lane._replace(
        pairs=[pair._replace(weight=jnp.where(first, 0, pair.weight)) for pair in pairs],
        inverse_curvature=jnp.where(first, opening, jnp.where(usable, curve / size, unbent)),
    )


def _next_trial(objective: ScaledObjective, lane: Quench) -> Array:
    position, slope, walls = lane.position, lane.slope, objective.walls
    held: Array | bool = False
    if walls is not None:
        held = jnp.where(slope > 0, position <= walls.lower, position >= walls.upper)
    ascent = jnp.where(held, 0, _inverse_hessian_times(lane, jnp.where(held, 0, slope)))
    length = jnp.sqrt(dot(ascent, ascent))
    share = jnp.where(length > lane.radius, lane.radius / length, 1)
    trial = jnp.where(length < jnp.inf, position - share * ascent * objective.scale, position)
    return trial if walls is None else walls.clip(trial)


def _inverse_hessian_times(lane: Quench, vector: Array) -> Array:
    """The two-loop recursion, from the newest pair to the oldest and back."""
    shares = []
    for move, change, weight in lane.pairs:
        shares.append(weight * dot(move, vector))
        vector = vector - shares[-1] * change
    vector = lane.inverse_curvature * vector
    for (move, change, weight), share in zip(lane.pairs[::-1], shares[::-1], strict=True):
        vector = vector + (share - weight * dot(change, vector)) * move
    return vector
