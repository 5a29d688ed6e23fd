"""Quenching a batch of points, no more exactly than it takes to rank them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from annealjax import devices
from annealjax.loops.loop import Body, Loop, Operands
from annealjax.optimize import lagrangian, minima, quench
from annealjax.optimize.lanes import MOST_UNROLLED, Lanes
from annealjax.optimize.minima import Minima
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Rng, Space
from annealjax.optimize.state import SearchState

# A quench's tolerance, as a share of the gap from the best value to the batch's lower quartile.
_PRECISION = 5e-5
# A batch is done when this share of it has converged. The rest are unlikely to win.
_QUORUM = 0.75
# However dear the steps, convergence is tested after about this much work.
_STRIDE_OPERATIONS = 2e9
# Closing the gaps that finished lanes leave takes about as long as this much work.
_COMPACTING_OPERATIONS = 1e7

ForLanes = Callable[[np.ndarray], ScaledObjective]
"""The objective for lanes that hold these of the points, in this order."""


class Blur(NamedTuple):
    """How sharply the values at some points are defined."""

    margin: np.ndarray
    """Values that are closer than this are of one minimum."""
    change: np.ndarray
    """What a change in the sixth digits of the coordinates does to them."""


def loop(objective: ScaledObjective) -> Loop:
    """Quenching on an objective."""
    column, constraints = objective.scale[:, None], objective.constraints
    if constraints is None:
        body = Body(quench.step, most_unrolled=MOST_UNROLLED)
        return Loop.of(body, Operands(quench.at_start(column), objective))
    lane = lagrangian.at_start(column, len(constraints.lower))
    return Loop.of(Body(lagrangian.step, most_unrolled=MOST_UNROLLED), Operands(lane, objective))


class Descents:
    """The lanes that quench."""

    def __init__(self, lanes: Lanes, dimension: int, state: SearchState) -> None:
        self.lanes, self.state = lanes, state
        is_constrained = isinstance(lanes.fields, lagrangian.Lagrangian)
        self.fields = lanes.fields.descent if is_constrained else lanes.fields
        self.most_steps = min(100 + 6 * dimension, 4000) * (3 if is_constrained else 1)
        self.tolerance, self._stride = 0.0, 12
        self.coarsest = 0.0
        """The largest `resolution` of any batch."""

    @property
    def resolution(self) -> float:
        """Values of the last batch that are closer than this may be of one minimum."""
        return 10 * self.tolerance

    def rank(self, objective: ScaledObjective, points: np.ndarray, record: float) -> Minima:
        """The minima below some points. `record` is the value that they are trying to beat."""
        self.lanes.write(self.fields.trial, points)
        step = 0
        while step < self.most_steps:
            used = self.tolerance
            step, values, settled = self._advance(objective, used, step, len(points))
            if self.state.ending():
                break
            gap = np.sort(values)[len(values) // 4] - min(record, values.min())
            self.tolerance = _PRECISION * gap if np.isfinite(gap) else 0.0
            leader_settled = settled[values.argmin()] or values.min() >= record
            if self.tolerance >= used / 4 and settled.mean() >= _QUORUM and leader_settled:
                break
        self._stride, found = max(8, step // 3), self._reached(len(points))
        self.coarsest = max(self.coarsest, self.resolution)
        self.state.keep(found)
        self.state.check()
        return found

    def converge(
        self, objective_for: ForLanes, points: np.ndarray, records: np.ndarray
    ) -> tuple[Minima, np.ndarray]:
        """The minima below equally many points for each record, and the steps that each took.

        They are exact where they are as low as the record. A lane that falls too slowly to get
        there is stopped.
        """
        found, each = (
            Minima(points.copy(), np.full(len(points), np.inf)),
            len(points) // len(records),
        )
        held, is_moving = np.arange(len(points)), np.ones(len(points), bool)
        objective, step, steps = objective_for(held), 0, np.zeros(len(points), int)
        self.lanes.write(self.fields.trial, points)
        while True:
            self._stride = max(10, step // 4)
            step, values, settled = self._advance(objective, 0.0, step, len(held))
            gains, moved = abs(found.values[held] - values), held[is_moving]
            positions = self.lanes.read(self.fields.position, len(held))
            found.positions[moved], found.values[moved] = positions[is_moving], values[is_moving]
            steps[held] = step
            gaps = values - np.minimum(records, found.values.reshape(-1, each).min(1))[held // each]
            is_moving &= ~settled & (gains >= gaps / 100)
            is_awaited = is_moving.sum() > len(points) // 16 or (is_moving & (gaps == 0)).any()
            if not is_awaited or step >= 4 * self.most_steps or self.state.ending():
                return found, steps
            if self._is_worth_compacting(is_moving):
                self.lanes.move_to_front(np.flatnonzero(is_moving))
                held, is_moving = held[is_moving], is_moving[is_moving]
                objective = objective_for(held)

    def polish(self, objective: ScaledObjective, points: np.ndarray, wait_for_all: bool) -> Minima:
        """The points that converge to full precision, and the first one in any case."""
        self.lanes.write(self.fields.trial, points)
        self.state.allow_polishing()
        # The others are not worth much more than the search itself took.
        longest_wait = wait_for_all * max(48, self.state.evaluations / len(points) / 4)
        step, self._stride = 0, 16
        while True:
            step, _, settled = self._advance(objective, 0.0, step, len(points))
            is_done = settled.all() if step < longest_wait else settled[0]
            if is_done or step >= 4 * self.most_steps or self.state.is_late():
                settled[0] = True
                return self._reached(len(points)).at(settled)

    def value_and_grad(
        self, objective: ScaledObjective, space: Space, points: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values at any number of points, and the gradients there in the given units."""
        lanes, objective, parts = self.lanes, objective.in_units(scale), []
        for batch in np.split(space.inside(points), range(lanes.count, len(points), lanes.count)):
            lanes.write(self.fields.trial, batch)
            lanes.advance(objective, range(1), len(batch))
            fields = lanes.fields.value, self.fields.slope
            parts.append([lanes.read(field, len(batch)) for field in fields])
        values, slopes = map(np.concatenate, zip(*parts, strict=True))
        self.state.note_range(values)
        return values, slopes

    def blur(
        self, objective: ScaledObjective, space: Space, points: np.ndarray, each: int, rng: Rng
    ) -> Blur:
        """How sharply the value at each point is defined. It takes `each` lanes for a point."""
        eps = np.finfo(points.dtype).eps
        sizes = np.resize([eps**0.77, eps**0.4], (each, 1)) * (np.arange(each)[:, None] > 0)
        nudges = sizes * rng.normal(size=(each, points.shape[1]))
        nudged = points[:, None] + nudges * space.magnitudes(points)[:, None]
        self.lanes.write(self.fields.trial, space.fold(nudged.reshape(-1, points.shape[1])))
        self.lanes.advance(objective, range(1), len(points) * each)
        values = self.lanes.read(self.fields.value, len(points) * each).reshape(-1, each)
        value, changes = values[:, 0], np.nan_to_num(abs(values - values[:, :1]), nan=np.inf)
        # A low quantile, since some nudges of a point at the edge of a step cross it.
        coarse, fine = (np.sort(changes[:, i::2])[:, each // 6] for i in (1, 2))
        # An offset in a coordinate fools the first measure, and one in the value the second.
        margin = np.minimum(coarse, 100 * fine + eps**0.6 * abs(value)) + minima.rounding(value)
        if (constraints := objective.constraints) is not None:
            margin += constraints.imprecision(value)
        return Blur(np.where(margin < np.inf, margin, 0), np.where(coarse < np.inf, coarse, 0))

    def inverse_curvature(self) -> float:
        """Its median over the minima that were last reached."""
        return float(np.median(self.lanes.read(self.fields.inverse_curvature)))

    def _is_worth_compacting(self, is_moving: np.ndarray) -> bool:
        """On an accelerator the state stays where it is, and idle lanes cost next to nothing."""
        saved = (~is_moving).sum() * self._stride * self.lanes.operations
        is_sparse = is_moving.mean() < 0.75 and saved > _COMPACTING_OPERATIONS
        return bool(is_sparse) and devices.platform() == "cpu"

    def _advance(
        self, objective: ScaledObjective, tolerance: float, step: int, count: int
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """Take some steps. Returns the step reached, the values, and which have converged."""
        tolerant = objective._replace(tolerance=objective.scale.dtype.type(tolerance))
        stride = min(self._stride, max(4, int(_STRIDE_OPERATIONS / count / self.lanes.operations)))
        step = self.lanes.advance(tolerant, range(step, step + stride), count)
        settled = self.lanes.read(self.fields.quiet_steps, count) >= quench.QUIET_STEPS
        return step, self._values(count), settled

    def _values(self, count: int) -> np.ndarray:
        """The values that some lanes have reached. The search keeps the best of them."""
        values = self.lanes.read(self.lanes.fields.value, count)
        self.state.note_range(values)
        if values.min() < self.state.value:
            winner = int(values.argmin())
            position = self.lanes.read(self.fields.position, winner + 1)[winner]
            self.state.position, self.state.value = position, values[winner]
        return values

    def _reached(self, count: int) -> Minima:
        fields = self.fields.position, self.lanes.fields.value
        return Minima(*(self.lanes.read(field, count) for field in fields))
