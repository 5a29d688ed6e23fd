"""Quenching a batch of points, no more exactly than it takes to rank them."""

from typing import Any

import numpy as np

from annealjax.optimize import lanes, quench
from annealjax.optimize.ledger import SearchState
from annealjax.optimize.minima import Minima
from annealjax.optimize.terrain import ScaledObjective

# A quench's tolerance, as a share of the gap from the best value to the batch's lower quartile.
_PRECISION = 5e-5
# A batch is done when this share of it has converged. The rest are unlikely to win.
_QUORUM = 0.75


class Descents:
    """The lanes that quench."""

    def __init__(self, program: lanes.Program, count: int, ledger: SearchState) -> None:
        self.lanes, self.ledger = lanes.Lanes(program, count), ledger
        self.most_steps = min(100 + 6 * program.shapes["trial"].shape[0], 4000)
        self.tolerance, self._stride = 0.0, 12

    @property
    def resolution(self) -> float:
        """Values of the last batch that are closer than this may be of one minimum."""
        return 10 * self.tolerance

    def rank(self, terrain: ScaledObjective, points: np.ndarray, record: float) -> Minima:
        """The minima below some points. `record` is the value that they are trying to beat."""
        self.lanes["trial"], step = points, 0
        while step < self.most_steps:
            used = self.tolerance
            step, values, settled = self._advance(terrain, used, step, len(points))
            if self.ledger.ending():
                break
            gap = np.sort(values)[len(values) // 4] - min(record, values.min())
            self.tolerance = _PRECISION * gap if np.isfinite(gap) else 0.0
            leader_settled = settled[values.argmin()] or values.min() >= record
            if self.tolerance >= used / 4 and settled.mean() >= _QUORUM and leader_settled:
                break
        self._stride, found = max(8, step // 3), self._reached(len(points))
        self.ledger.keep(found)
        self.ledger.check()
        return found

    def polish(self, terrain: ScaledObjective, points: np.ndarray, wait_for_all: bool) -> Minima:
        """The points that converge to full precision, and the first one in any case."""
        self.lanes["trial"], step, self._stride = points, 0, 16
        while True:
            step, _, settled = self._advance(terrain, 0.0, step, len(points))
            is_done = settled.all() if wait_for_all else settled[0]
            if is_done or step >= 4 * self.most_steps or self.ledger.is_late():
                settled[0] = True
                return self._reached(len(points)).at(settled)

    def glance(self, terrain: ScaledObjective, points: np.ndarray) -> np.ndarray:
        """The values at some points, any of which may become the best so far."""
        self.lanes["trial"] = points
        values = self._take(terrain, range(1), len(points))
        self.ledger.check()
        return values

    def probe(self, terrain: ScaledObjective, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and scaled gradients at any number of points."""
        parts = []
        for batch in np.split(points, range(self.lanes.count, len(points), self.lanes.count)):
            self.lanes["trial"] = batch
            self.lanes.advance(terrain, range(1), len(batch))
            parts.append([self.lanes.read(name, len(batch)) for name in ("value", "slope")])
        self.ledger.evaluations += len(points)
        values, slopes = map(np.concatenate, zip(*parts, strict=True))
        return values, slopes

    def _advance(self, terrain: ScaledObjective, tolerance: float, step: int, count: int) -> Any:
        """Take some steps. Returns the step reached, the values, and which have converged."""
        steps = range(step, step + min(self._stride, self.lanes.longest))
        tolerant = terrain._replace(tolerance=terrain.scale.dtype.type(tolerance))
        values = self._take(tolerant, steps, count)
        return steps.stop, values, self.lanes.read("quiet", count) >= quench.QUIET_STEPS

    def _take(self, terrain: ScaledObjective, steps: range, count: int) -> np.ndarray:
        """The values after some steps, with the best of them in the ledger."""
        self.lanes.advance(terrain, steps, count)
        values, ledger = self.lanes.read("value", count), self.ledger
        ledger.evaluations += count * len(steps)
        if values.min() < ledger.value:
            winner = int(values.argmin())
            ledger.position, ledger.value = self.lanes.one("position", winner), values[winner]
        return values

    def _reached(self, count: int) -> Minima:
        return Minima(self.lanes.read("position", count), self.lanes.read("value", count))
