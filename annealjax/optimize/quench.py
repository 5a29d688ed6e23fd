"""One lane's descent to a local minimum: L-BFGS, with one evaluation a step and no line search.

Lanes cannot wait for each other's line searches. A step that fails is dropped, and the next is
kept within a smaller radius.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from annealjax.loops.loop import Body, Loop, Operands
from annealjax.loops.table import Row
from annealjax.optimize import lanes
from annealjax.optimize.scaled import ScaledObjective, dot
from annealjax.problem.bounds import Walls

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


class Units(NamedTuple):
    """What a descent needs of a `ScaledObjective` apart from its values."""

    walls: Walls | None
    scale: np.ndarray
    tolerance: np.floating


def at_start(trial: Any) -> Quench:
    """A lane before its first step."""
    vector: Any = np.zeros_like(trial)
    number, dimension = vector[0], len(vector)
    pairs = [Pair(vector, vector, number)] * (min(dimension + 1, 7) if dimension <= 16 else 3)
    return Quench(pairs, vector, number, number, vector, number, trial, number)


def loop(objective: ScaledObjective) -> Loop:
    """Quenching on an objective."""
    lane = at_start(objective.scale[:, None])
    return Loop.of(Body(_step, most_unrolled=lanes.MOST_UNROLLED), Operands(lane, objective))


def _step(objective: ScaledObjective, row: Row, lane: Quench, _normals: object) -> Quench:
    units = Units(objective.walls, objective.scale, objective.tolerance)
    return advanced(units, row.step == 0, lane, *objective.evaluate(lane.trial))


def advanced(units: Units, first: Any, lane: Quench, value: Any, slope: Any) -> Quench:
    """Keep the trial if it is lower, learn from it, and propose the next, in JAX or NumPy."""
    xp = slope.__array_namespace__()
    unit = 1 / xp.where(units.scale > 0, units.scale, 1)
    move = xp.where(first, 0, (lane.trial - lane.position) * unit)
    promised, length = -dot(lane.slope, move), xp.sqrt(dot(move, move))
    lower = first | (value < lane.value)
    eps = np.finfo(value.dtype).eps
    small = abs(promised) <= units.tolerance + 2 * eps * abs(lane.value)
    radius = xp.where(lower, xp.maximum(lane.radius, 2 * length), length / 4)
    lane = _learn(lane, first, move, slope, trusted=value - lane.value < 10 * promised)._replace(
        position=xp.where(lower, lane.trial, lane.position),
        value=xp.where(lower, value, lane.value),
        slope=xp.where(lower, slope, lane.slope),
        radius=xp.where(first, _FIRST_RADIUS, radius),
        quiet_steps=xp.where(~first & (small | (length < eps**0.75)), lane.quiet_steps + 1, 0),
    )
    return lane._replace(trial=_next_trial(units, lane), pairs=lane.pairs[:-1])


def _learn(lane: Quench, first: Array, move: Array, slope: Array, trusted: Array) -> Quench:
    """The lane with this step's pair first, and with a new inverse curvature."""
    xp: Any = slope.__array_namespace__()
    change = xp.where(move == 0, 0, slope - lane.slope)
    curve, size = dot(move, change), dot(change, change)
    usable = trusted & (curve * curve > 1e-16 * size * dot(move, move)) & (curve > 0) & (size > 0)
    unbent = xp.where(trusted, 3 * lane.inverse_curvature, lane.inverse_curvature)
    opening = _FIRST_RADIUS / xp.sqrt(dot(slope, slope))
    pairs = [Pair(move, change, xp.where(usable, 1 / curve, 0)), *lane.pairs]
    return lane._replace(
        pairs=[pair._replace(weight=xp.where(first, 0, pair.weight)) for pair in pairs],
        inverse_curvature=xp.where(first, opening, xp.where(usable, curve / size, unbent)),
    )


def _next_trial(units: Units, lane: Quench) -> Array:
    position, slope, walls = lane.position, lane.slope, units.walls
    xp: Any = slope.__array_namespace__()
    held: Array | bool = False
    if walls is not None:
        held = xp.where(slope > 0, position <= walls.lower, position >= walls.upper)
    ascent = xp.where(held, 0, _inverse_hessian_times(lane, xp.where(held, 0, slope)))
    length = xp.sqrt(dot(ascent, ascent))
    share = xp.where(length > lane.radius, lane.radius / length, 1)
    trial = xp.where(length < xp.inf, position - share * ascent * units.scale, position)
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
