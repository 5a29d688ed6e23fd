"""One lane's descent to a local minimum: L-BFGS, with one evaluation a step and no line search.

Lanes cannot wait for each other's line searches. A step that fails is dropped, and the next is
kept within a smaller radius.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax.optimize.terrain import ScaledObjective, dot

QUIET_STEPS = 4
"""A lane has converged once this many steps in a row have promised less than the tolerance."""

_FIRST_RADIUS = 0.02


class Pair(NamedTuple):
    """What one step showed of the curvature."""

    move: Any
    change: Any
    """How the slope changed."""
    weight: Any
    """1 / (move·change), or 0 if that showed no upward curve."""


def state_shapes(dimension: int, dtype: np.dtype) -> dict[str, Any]:
    """What a lane holds. A quench starts at step 0 from `trial`, and ends at `position`."""
    vector, number = (jax.ShapeDtypeStruct(shape, dtype) for shape in [(dimension,), ()])
    older_pairs = min(dimension + 1, 7) if dimension <= 16 else 3
    return {
        **dict.fromkeys(["trial", "position", "slope"], vector),
        **dict.fromkeys(["value", "radius", "softness", "quiet"], number),
        "pairs": [Pair(vector, vector, number)] * older_pairs,
    }


def step(terrain: ScaledObjective, count: Array, lane: dict[str, Any]) -> dict[str, Any]:
    """Evaluate the trial point, keep it if it is lower, learn from it, and propose the next."""
    first = count == 0
    value, slope = terrain.evaluate(lane["trial"])
    unit = 1 / jnp.where(terrain.scale > 0, terrain.scale, 1)
    move = jnp.where(first, 0, (lane["trial"] - lane["position"]) * unit)
    promised, length = -dot(lane["slope"], move), jnp.sqrt(dot(move, move))
    lower = first | (value < lane["value"])
    eps = jnp.finfo(value.dtype).eps
    small = jnp.abs(promised) <= terrain.tolerance + 2 * eps * jnp.abs(lane["value"])
    radius = jnp.where(lower, jnp.maximum(lane["radius"], 2 * length), length / 4)
    lane = {
        **_learn(lane, first, move, slope, trusted=value - lane["value"] < 10 * promised),
        "position": jnp.where(lower, lane["trial"], lane["position"]),
        "value": jnp.where(lower, value, lane["value"]),
        "slope": jnp.where(lower, slope, lane["slope"]),
        "radius": jnp.where(first, _FIRST_RADIUS, radius),
        "quiet": jnp.where(~first & (small | (length < eps**0.75)), lane["quiet"] + 1, 0),
    }
    return lane | {"trial": _next_trial(terrain, lane), "pairs": lane["pairs"][:-1]}


def _learn(lane: dict, first: Array, move: Array, slope: Array, trusted: Array) -> dict[str, Any]:
    """The pairs with this step's first, and the inverse curvature along all other directions."""
    change = jnp.where(move == 0, 0, slope - lane["slope"])
    curve, size = dot(move, change), dot(change, change)
    usable = trusted & (curve * curve > 1e-16 * size * dot(move, move)) & (curve > 0) & (size > 0)
    unbent = jnp.where(trusted, 3 * lane["softness"], lane["softness"])
    opening = _FIRST_RADIUS / jnp.sqrt(dot(slope, slope))
    pairs = [Pair(move, change, jnp.where(usable, 1 / curve, 0)), *lane["pairs"]]
    return {
        "pairs": [pair._replace(weight=jnp.where(first, 0, pair.weight)) for pair in pairs],
        "softness": jnp.where(first, opening, jnp.where(usable, curve / size, unbent)),
    }


def _next_trial(terrain: ScaledObjective, lane: dict[str, Array]) -> Array:
    position, slope, walls = lane["position"], lane["slope"], terrain.walls
    held: Any = False
    if walls is not None:
        held = jnp.where(slope > 0, position <= walls.lower, position >= walls.upper)
    ascent = jnp.where(held, 0, _inverse_hessian_times(lane, jnp.where(held, 0, slope)))
    length = jnp.sqrt(dot(ascent, ascent))
    share = jnp.where(length > lane["radius"], lane["radius"] / length, 1)
    trial = jnp.where(length < jnp.inf, position - share * ascent * terrain.scale, position)
    return trial if walls is None else walls.clip(trial)


def _inverse_hessian_times(lane: dict[str, Any], vector: Array) -> Array:
    """The two-loop recursion, from the newest pair to the oldest and back."""
    pairs, shares = lane["pairs"], []
    for move, change, weight in pairs:
        shares.append(weight * dot(move, vector))
        vector = vector - shares[-1] * change
    vector = lane["softness"] * vector
    for (move, change, weight), share in zip(pairs[::-1], shares[::-1], strict=True):
        vector = vector + (share - weight * dot(change, vector)) * move
    return vector
