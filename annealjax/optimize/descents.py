"""Quenching a batch of points, no more exactly than it takes to rank them."""

import numpy as np

from annealjax.optimize import quench
from annealjax.optimize.lanes import Lanes
from annealjax.optimize.minima import Minima
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.state import SearchState

# A quench's tolerance, as a share of the gap from the best value to the batch's lower quartile.
_PRECISION = 5e-5
# A batch is done when this share of it has converged. The rest are unlikely to win.
_QUORUM = 0.75
# However dear the steps, convergence is tested after about this much work.
_STRIDE_OPERATIONS = 2e9


class Descents:
    """The lanes that quench."""

    def __init__(self, lanes: Lanes, dimension: int, state: SearchState) -> None:
        self.lanes, self.fields, self.state = lanes, lanes.fields, state
        self.most_steps = min(100 + 6 * dimension, 4000)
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

    def polish(self, objective: ScaledObjective, points: np.ndarray, wait_for_all: bool) -> Minima:
        """The points that converge to full precision, and the first one in any case."""
        self.lanes.write(self.fields.trial, points)
        self.state.allow_polishing()
        step, self._stride = 0, 16
        while True:
            step, _, settled = self._advance(objective, 0.0, step, len(points))
            is_done = settled.all() if wait_for_all else settled[0]
            if is_done or step >= 4 * self.most_steps or self.state.is_late():
                settled[0] = True
                return self._reached(len(points)).at(settled)

    def evaluate(self, objective: ScaledObjective, points: np.ndarray) -> np.ndarray:
        """The values at some points, any of which may become the best so far."""
        self.lanes.write(self.fields.trial, points)
        self.lanes.advance(objective, range(1), len(points))
        values = self._values(len(points))
        self.state.check()
        return values

    def value_and_grad(
        self, objective: ScaledObjective, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values and scaled gradients at any number of points."""
        lanes, fields, parts = self.lanes, self.fields, []
        for batch in np.split(points, range(lanes.count, len(points), lanes.count)):
            lanes.write(fields.trial, batch)
            lanes.advance(objective, range(1), len(batch))
            parts.append([lanes.read(field, len(batch)) for field in (fields.value, fields.slope)])
        values, slopes = map(np.concatenate, zip(*parts, strict=True))
        self.state.note_range(values)
        return values, slopes

    def inverse_curvature(self) -> float:
        """Its median over the minima that were last reached."""
        return float(np.median(self.lanes.read(self.fields.inverse_curvature)))

    def _advance(
        self, objective: ScaledObjective, tolerance: float, step: int, count: int
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """Take some steps. Returns the step reached, the values, and which have converged."""
        tolerant = objective._replace(tolerance=objective.scale.dtype.type(tolerance))
        stride = min(self._stride, max(1, int(_STRIDE_OPERATIONS / self.lanes.operations)))
        step = self.lanes.advance(tolerant, range(step, step + stride), count)
        settled = self.lanes.read(self.fields.quiet_steps, count) >= quench.QUIET_STEPS
        return step, self._values(count), settled

    def _values(self, count: int) -> np.ndarray:
        """The values that some lanes have reached. The search keeps the best of them."""
        values = self.lanes.read(self.fields.value, count)
        self.state.note_range(values)
        if values.min() < self.state.value:
            winner = int(values.argmin())
            position = self.lanes.read(self.fields.position, winner + 1)[winner]
            self.state.position, self.state.value = position, values[winner]
        return values

    def _reached(self, count: int) -> Minima:
        return Minima(
            *(self.lanes.read(x, count) for x in (self.fields.position, self.fields.value))
        )
