"""One lane's descent to a local minimum: BFGS, with one evaluation a step and no line search.

Lanes cannot wait for each other's line searches. A step that fails is dropped, and the next is
kept within a smaller radius.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from annealjax.loops.table import Row
from annealjax.optimize import curvature
from annealjax.optimize.curvature import Bfgs, LimitedBfgs, Pair
from annealjax.optimize.scaled import ScaledObjective, dot
from annealjax.problem.bounds import Walls

QUIET_STEPS = 4
"""A lane has converged once this many steps in a row have promised less than the tolerance."""

_FIRST_RADIUS = 0.02


class Quench(NamedTuple):
    """What a lane holds. A quench starts at step 0 from `trial`, and ends at `position`."""

    inverse_hessian: Bfgs | LimitedBfgs
    position: Array
    quiet_steps: Array
    radius: Array
    slope: Array
    inverse_curvature: Array
    """Along the last step that showed any."""
    trial: Array
    value: Array


class Units(NamedTuple):
    """What a descent needs of a `ScaledObjective` apart from its values."""

    walls: Walls | None
    scale: np.ndarray
    tolerance: np.floating | Array


def at_start(trial: Any, is_stiff: bool = False) -> Quench:
    """A lane before its first step."""
    vector: Any = np.zeros_like(trial)
    number = vector[0]
    unknown = curvature.unknown(vector, is_stiff)
    return Quench(unknown, vector, number, number, vector, number, trial, number)


def resumed(lane: Quench) -> Quench:
    """The lane about to go on from its position, on a function that has changed a little."""
    none = 0 * lane.quiet_steps
    return lane._replace(
        trial=lane.position, value=none + np.inf, radius=none + _FIRST_RADIUS, quiet_steps=none - 1
    )


def step(objective: ScaledObjective, row: Row, lane: Quench, _normals: object) -> Quench:
    """One evaluation."""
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
    shrunk = xp.maximum(length / 3, lane.radius / 30)
    radius = xp.where(lower, xp.maximum(lane.radius, 2 * length), shrunk)
    lane = _learn(lane, first, move, slope, trusted=value - lane.value < 10 * promised)._replace(
        position=xp.where(lower, lane.trial, lane.position),
        value=xp.where(lower, value, lane.value),
        slope=xp.where(lower, slope, lane.slope),
        radius=xp.where(first, _FIRST_RADIUS, radius),
        quiet_steps=xp.where(~first & (small | (length < eps**0.75)), lane.quiet_steps + 1, 0),
    )
    return lane._replace(
        trial=_next_trial(units, lane), inverse_hessian=lane.inverse_hessian.kept()
    )


def _learn(lane: Quench, first: Array, move: Array, slope: Array, trusted: Array) -> Quench:
    """The lane with what this step showed of the curvature."""
    xp: Any = slope.__array_namespace__()
    change = xp.where(move == 0, 0, slope - lane.slope)
    curve, size = dot(move, change), dot(change, change)
    usable = trusted & (curve * curve > 1e-16 * size * dot(move, move)) & (curve > 0) & (size > 0)
    before, opening = lane.inverse_curvature, _FIRST_RADIUS / xp.sqrt(dot(slope, slope))
    unbent = xp.where(trusted & (lane.value < xp.inf), 3 * before, before)
    typical = xp.where(first, opening, xp.where(usable, curve / size, unbent))
    pair = Pair(move, change, xp.where(usable, 1 / curve, 0))
    learnt = lane.inverse_hessian.learnt(first, pair, before, typical)
    return lane._replace(inverse_hessian=learnt, inverse_curvature=typical)


def _next_trial(units: Units, lane: Quench) -> Array:
    position, slope, walls = lane.position, lane.slope, units.walls
    xp: Any = slope.__array_namespace__()
    held: Array | bool = False
    if walls is not None:
        held = xp.where(slope > 0, position <= walls.lower, position >= walls.upper)
    ascent = lane.inverse_hessian.times(xp.where(held, 0, slope), lane.inverse_curvature)
    ascent = xp.where(held, 0, ascent)
    length = xp.sqrt(dot(ascent, ascent))
    share = xp.where(length > lane.radius, lane.radius / length, 1)
    trial = xp.where(length < xp.inf, position - share * ascent * units.scale, position)
    return trial if walls is None else walls.clip(trial)
