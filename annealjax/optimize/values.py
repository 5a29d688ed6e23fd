"""Lanes that only evaluate, which without gradients takes about a third of the time."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from annealjax.loops.loop import Body, Loop, Operands
from annealjax.loops.table import Row
from annealjax.optimize.lanes import Lanes
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.state import SearchState

# Each launch takes one step, so Python costs more than loops in the kernel would.
_MOST_UNROLLED = 500


class Point(NamedTuple):
    """What a lane holds."""

    position: Array
    value: Array


class Values:
    """The objective at any number of points. Nothing is compiled unless it is used."""

    def __init__(self, objective: ScaledObjective, count: int, state: SearchState) -> None:
        self.objective, self.count, self.state = objective, count, state

    @cached_property
    def lanes(self) -> Lanes:
        """Those that do the work."""
        vector: Any = np.empty_like(self.objective.scale[:, None])
        operands = Operands(Point(vector, vector[0]), self.objective)
        loop = Loop.of(Body(_step, most_unrolled=_MOST_UNROLLED), operands)
        return Lanes(loop, self.count, self.state)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The value at each row, any of which may become the best so far."""
        points = points.astype(self.objective.scale.dtype, copy=False)
        starts = range(0, len(points), self.count)
        return np.concatenate([self._batch(points[i : i + self.count]) for i in starts])

    def _batch(self, points: np.ndarray) -> np.ndarray:
        lanes, state = self.lanes, self.state
        lanes.write(lanes.fields.position, points)
        lanes.advance(self.objective, range(1), len(points))
        state.without_gradients += len(points)
        values = lanes.read(lanes.fields.value, len(points))
        state.note_range(values)
        if values.min() < state.value:
            state.position, state.value = points[values.argmin()].copy(), values.min()
        state.check()
        return values


def _step(objective: ScaledObjective, _row: Row, lane: Point, _normals: object) -> Point:
    return lane._replace(value=objective.value(lane.position))
