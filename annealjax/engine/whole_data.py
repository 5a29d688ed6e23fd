"""Where the objective varies, the values that users see come from checks on all of its data."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax import precision
from annealjax.engine.replica import Replica, Simulation
from annealjax.loops import cells, jitted
from annealjax.problem.varying import Clock, Minibatch, Ramp

HIT_AT_THE_END = -2
"""A first hit that only the last check found. A longer run takes it for none."""

_FIRST_CHECK, _FIRST_EPOCH = 64, 4
# The numbers of data that are read at once, over all the lanes of a batch.
_BATCH_NUMBERS = 2**18


def checks_in(steps: range, arguments: Sequence[Minibatch | Ramp]) -> list[int]:
    """The step counts, after the first and up to the last, at which a best point may be found.

    They begin after a few epochs and lie a factor of √2 apart, to cost less than the steps.
    """
    epochs = [each.count / each.size for each in arguments if isinstance(each, Minibatch)]
    first = max(steps.start + 1, _FIRST_EPOCH * max(epochs, default=0))
    series = (round(_FIRST_CHECK * 2 ** (half / 2)) for half in range(64))
    return [step for step in series if first <= step <= steps.stop]


def values(
    simulation: Simulation, replicas: Replica, positions: Any, step: int, cell_count: int
) -> Any:
    """Each lane's value at a position, under the arguments of a step."""
    own = Simulation(None, simulation.objective, None, None)  # type: ignore[arg-type]
    return jitted.call(_values, (own, replicas.key, positions, np.int32(step)), cell_count)


def _values(inputs: tuple[Simulation, Any, Array, Any], cell_count: int) -> Array:
    simulation, keys, positions, step = inputs

    def one_lane(lane: tuple[Array, Any, Array]) -> Array:
        cell, key, position = lane
        return cells.at_cell(simulation, cell).whole_value(position, Clock(step, key))

    lanes = positions.shape[-1]
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(simulation.objective.whole))
    batch = math.gcd(lanes, 2 ** int(math.log2(max(_BATCH_NUMBERS / max(size, 1), 1))))
    given = jnp.arange(lanes, dtype=np.int32) % cell_count, keys, positions.T
    return lax.map(precision.full(one_lane), given, batch_size=batch)
