"""One lane's burst of kinetic Langevin dynamics, at a speed that follows the curvature.

The lane feels U/T at temperature 1. So all lanes share one set of coefficients, whatever their
temperatures, and a lane's speed is the length of its typical step.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import methods, noise
from annealjax.methods.annealer import AnnealerState
from annealjax.optimize.terrain import ScaledObjective, dot

_ANNEALER = methods.ksa(step_size=1.0, temperature=1.0, friction=0.02, damping="constant")
# The angle through which a step turns the vibrations that it feels. At 2 they would blow up.
_ANGLE = 0.6
_ACCELERATION = 1.3


def state_shapes(dimension: int, dtype: np.dtype) -> dict[str, Any]:
    """What a lane holds. A burst starts at step 0 from `trial`, and ends at `position`."""
    shapes = {
        **dict.fromkeys(["trial", "position", "slope", "velocity"], (dimension,)),
        **dict.fromkeys(["temperature", "speed", "fastest", "moved"], ()),
    }
    floats = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
    return floats | {"key": jax.ShapeDtypeStruct((2,), np.uint32)}


def step(terrain: ScaledObjective, count: Array, lane: dict[str, Array]) -> dict[str, Array]:
    """Evaluate the trial point and step on from it, or turn back if it is not finite."""
    value, slope = terrain.evaluate(lane["trial"])
    sound = (count == 0) | (value < jnp.inf)
    position = jnp.where(sound, lane["trial"], lane["position"])
    slope = jnp.where(sound, slope, lane["slope"])
    speed = jnp.where(count == 0, lane["speed"], _fitting_speed(lane, slope, sound))
    annealer = _ANNEALER.prepared(value.dtype).with_leaves(speed=speed)
    words = noise.random_words((lane["key"][0], lane["key"][1]), count, len(position))
    normals = noise.interleave(noise.box_muller(*words, np.dtype(np.float32)), position.shape)
    displacement, state = annealer.step(
        annealer.coefficients(np.int32(1), len(position)),
        AnnealerState({"velocity": jnp.where(sound, lane["velocity"], -lane["velocity"])}, {}),
        value,
        slope * (1 / lane["temperature"]),
        normals.astype(value.dtype),
    )
    moved, variables = jnp.sqrt(dot(displacement, displacement)), state.dynamics
    trial = jnp.where(moved < jnp.inf, position + displacement * terrain.scale, position)
    if terrain.walls is not None:
        trial, signs = terrain.walls.reflect(trial)
        variables = annealer.dynamics.reflect(variables, signs)
    changed = {"trial": trial, "position": position, "slope": slope, "speed": speed, "moved": moved}
    return lane | variables | changed


def _fitting_speed(lane: dict[str, Array], slope: Array, sound: Array) -> Array:
    change = slope - lane["slope"]
    curvature = jnp.sqrt(dot(change, change)) / (lane["moved"] * lane["temperature"])
    stable = _ANGLE / jnp.sqrt(curvature)
    wanted = jnp.minimum(lane["speed"] * jnp.where(sound, _ACCELERATION, 0.5), lane["fastest"])
    return jnp.where(stable < wanted, stable, wanted)
