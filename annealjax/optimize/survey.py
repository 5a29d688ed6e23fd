"""Descents from independent starts, until enough of them agree or too few do.

This settles most fits. It takes any number of problems at once, and each stops by itself.
"""

from collections.abc import Callable

import numpy as np

from annealjax.optimize import minima
from annealjax.optimize.descents import Blur, Descents
from annealjax.optimize.minima import Minima
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Rng, Space
from annealjax.optimize.state import Effort

FEWEST_STARTS = 16
"""For one problem in one round."""

# A call has overheads, beside which a little more searching is free. So it takes at least so many
# evaluations, or else operations, for each unit of patience. Its problems share them.
_SPARE_EVALUATIONS, _SPARE_OPERATIONS = 6000, 3e6
_USUAL_STEPS = 40
# If each unit of patience would take more starts than this, a search does better.
_MOST_STARTS = 256
# Equal values at different points may be a plateau, as where a peak's height is 0.
_SCATTERED_HITS = 32
# Beyond this many reaches from the start, a descent may be one that has no end.
_FAR = 1e3

ForProblems = Callable[[np.ndarray], ScaledObjective]
"""The objective for lanes that work on these problems."""


class Survey:
    """Each of its arrays has a row for each problem."""

    def __init__(
        self, descents: Descents, spaces: list[Space], problems: int, effort: Effort, rng: Rng
    ) -> None:
        self.descents, self.spaces, self.effort, self.rng = descents, spaces, effort, rng
        self.finest, start = min(spaces, key=lambda each: each.reach.sum()), spaces[0].start
        self.best = Minima(np.tile(start, (problems, 1)), np.full(problems, np.inf, start.dtype))
        self.rounds, self.starts, self.evaluations = np.zeros((3, problems), int)
        self.hits, self.twins = np.zeros((2, problems), int)
        """How many descents reached the best value, and how many of them its very point."""
        self.is_open, self.is_sure = np.ones(problems, bool), np.zeros(problems, bool)
        spare = min(_SPARE_EVALUATIONS, _SPARE_OPERATIONS / descents.lanes.operations) / problems
        self.fewest_evaluations, self.fewest_starts = spare * effort.patience, 2.5 * effort.patience
        self._turn = 0

    def next_problems(self) -> np.ndarray:
        """As many of the open ones as the lanes hold."""
        return np.flatnonzero(self.is_open)[: max(1, self.descents.lanes.count // FEWEST_STARTS)]

    def advance(self, objective_for: ForProblems, most_starts: float = np.inf) -> Minima:
        """A round of descents for each of the next problems."""
        lanes, space = self.descents.lanes.count, self.spaces[self._turn % len(self.spaces)]
        rows = self.next_problems()
        lacking = (self.fewest_evaluations - self.evaluations[rows].min()) / _USUAL_STEPS
        lacking = max(
            lacking / (1 if self._turn else 2), self.fewest_starts - self.starts[rows].min()
        )
        wanted = max(lacking, FEWEST_STARTS, self.starts[rows].min() / 2)
        each = int(min(lanes // len(rows), 8 * np.ceil(wanted / 8), most_starts))
        owners, points = rows.repeat(each), space.sample(self.rng, len(rows) * each)
        if space.has_start:
            points[::each][self.rounds[rows] == 0] = space.start
        everyone = objective_for(owners).in_units(space.scale)

        def for_lanes(held: np.ndarray) -> ScaledObjective:
            is_all = len(held) == len(owners)
            return everyone if is_all else objective_for(owners[held]).in_units(space.scale)

        found, steps = self.descents.converge(for_lanes, points, self.best.values[rows])
        self._turn += 1
        self.rounds[rows] += 1
        self.starts[rows] += each
        self.evaluations[rows] += steps.reshape(-1, each).sum(axis=1) + each
        self._judge(rows, self._count(rows, found, everyone))
        return found

    def _count(self, rows: np.ndarray, found: Minima, objective: ScaledObjective) -> Blur:
        """Update the best points and their hits. Returns the blur of their values."""
        old, own, each = self.best.at(rows), np.arange(len(rows)), len(found.values) // len(rows)
        values = np.hstack([old.values[:, None], found.values.reshape(-1, each)])
        points = np.hstack([old.positions[:, None], found.positions.reshape(len(rows), each, -1)])
        lowest = values.argmin(axis=1)
        blur = self.descents.blur(objective, self.finest, points[own, lowest], each, self.rng)
        margin = np.maximum(blur.margin, self.effort.tolerance)
        is_hit = (values <= (values[own, lowest] + margin)[:, None]) & (values < np.inf)
        if self.finest.has_start:
            is_tied = values <= (values[own, lowest] + blur.margin)[:, None]
            distances = minima.distances(points, self.finest.start)
            lowest = np.where(is_tied, distances, np.inf).argmin(axis=1)
        best = self.best.positions[rows] = points[own, lowest]
        self.best.values[rows] = values[own, lowest]
        radius = 1e-2 * self.finest.magnitudes(best) * ~self.finest.is_integer
        is_twin = is_hit & (abs(points - best[:, None]) <= radius[:, None]).all(axis=2)
        for total, is_counted in (self.hits, is_hit), (self.twins, is_twin):
            total[rows] = total[rows] * is_counted[:, 0] + is_counted[:, 1:].sum(axis=1)
        return blur

    def _judge(self, rows: np.ndarray, blur: Blur) -> None:
        """Close the problems that are sure of their minima, and those that would take too long."""
        hits, starts, is_alone = self.hits[rows], self.starts[rows], self.twins[rows] < 2
        # The more dimensions, the smaller the share of a box that its deepest basin may have.
        usual = np.clip(np.count_nonzero(self.finest.reach) / 4, 1, 10)
        needed = np.where(is_alone, _SCATTERED_HITS, usual) * self.effort.patience
        is_thorough = (starts >= self.fewest_starts) & (self.rounds[rows] >= len(self.spaces))
        is_thorough &= self.evaluations[rows] >= 0.75 * self.fewest_evaluations
        # Equal values mean nothing on a plateau, or at a cusp where a nudge changes them greatly.
        is_odd = (is_alone & (blur.change == 0)) | (blur.change > 1e-3 * self.descents.state.spread)
        is_odd |= self.spaces[0].remoteness(self.best.positions[rows]) > _FAR
        has_enough = is_thorough & (hits > needed)
        rate = np.where(is_alone & (hits >= 8), _SCATTERED_HITS, usual)
        is_hopeless = starts * rate > _MOST_STARTS * np.maximum(hits, 0.25)
        self.is_sure[rows] = has_enough & ~is_odd
        self.is_open[rows] = ~(has_enough | is_hopeless)
