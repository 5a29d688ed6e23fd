"""The search for when evaluations are dear: many moves are judged by value, and one descends."""

import itertools
from typing import Any

import numpy as np

from annealjax.optimize import evolution, lines, minima, moves, quench, slsqp
from annealjax.optimize.constraints import Constraints
from annealjax.optimize.minima import Minima
from annealjax.optimize.moves import Breeder
from annealjax.optimize.plain import Calls, PlainFunction
from annealjax.optimize.space import Rng, Space
from annealjax.optimize.state import CONFIRMATION, Effort, Ending, SearchState, Stop

# A descent's tolerance, as a share of the gap from the best value to a typical one.
_PRECISION = 1e-7
_ELITE, _MOST_TESTED = 24, 8
_MOVES = Breeder.redrawn, Breeder.shifted, Breeder.redrawn, Breeder.averaged, Breeder.crossed


class SequentialSearch:
    """Runs until it raises `Stop`. What it finds goes into the state."""

    def __init__(
        self, function: PlainFunction, space: Space, effort: Effort, rng: Rng, state: SearchState
    ) -> None:
        self.space, self.effort, self.rng, self.state = space, effort, rng, state
        self.calls, self.dimension = Calls(function, space, state), len(space.start)
        self.found = self.starts = Minima(np.empty((0, self.dimension)), np.empty(0))
        """The minima, best first, and the points that were drawn but not descended from."""
        self.tolerance = 0.0

    def impose(self, constraints: Constraints) -> None:
        """Search with these fines."""
        self.calls.function = self.calls.function._replace(constraints=constraints)

    def costs_at(self, points: np.ndarray) -> np.ndarray:
        """The values at some points, with no fine for violations."""
        return np.array([self.calls.cost(point) for point in points])

    def run(self) -> None:
        """Descend from new starts and from bred ones in turn, until nothing lower turns up."""
        state, fruitless, has_evolved = self.state, 0.0, False
        turns = itertools.cycle(_MOVES)
        for cycle in itertools.count():
            record = self.found.values.min(initial=np.inf)
            is_fresh = cycle < 2 or cycle % (4 if self._is_rugged() else 2) == 0
            start = self._fresh(cycle) if is_fresh else self._bred(next(turns))
            value = self._descend(start) if start is not None else np.inf
            if self._beats(value, record):
                fruitless = 0
            else:
                fruitless += self._evidence(is_fresh and not self._beats(record, value))
            state.close_cycle()
            if self.space.has_escaped(state.position) or state.value < -1e280:
                raise Stop(Ending.UNBOUNDED)
            if fruitless >= self.effort.patience and (self._step_integers() or self._scan()):
                fruitless = self.effort.patience / 2
            if fruitless >= self.effort.patience:
                if has_evolved or not self._is_rugged() or not self._evolve():
                    is_flat = state.is_flat() and self.space.reach.any()
                    raise Stop(Ending.FLAT if is_flat else Ending.STAGNATION)
                fruitless, has_evolved = self.effort.patience * 0.75, True

    def polished(self, wait_for_all: bool) -> Minima:
        """The minima that were found, best first, and the best to full precision."""
        state = self.state
        state.allow_polishing()
        self._quench(state.position, 0.0, is_central=True)
        others = self.found.at(slice(1, 32))
        return Minima(state.position[None], np.array([state.value])).joined(others)

    def _evidence(self, is_confirmation: bool) -> float:
        """How much a descent that found nothing lower says. Among many minima, it says little."""
        if self._is_rugged():
            return (CONFIRMATION if is_confirmation else 1) / self.dimension**0.75
        # Fines rule the choice of starts, which makes those alike.
        return CONFIRMATION if is_confirmation and not self.calls.function.constraints else 1

    def _is_rugged(self) -> bool:
        return len(self.found.values) > (1 if self.calls.function.constraints else 4)

    def _fresh(self, cycle: int) -> np.ndarray | None:
        """The lowest unused point of a growing sample. The caller's own start comes first."""
        if not cycle and self.space.has_start:
            return self.space.start
        count = 2 + self.dimension if len(self.starts.values) else 10 * (2 + self.dimension)
        points = self.space.sample(self.rng, count)
        self.starts = self.starts.joined(Minima(points, self.calls.values(points)))
        order = self.starts.ranking()
        if not len(order):
            return None
        self.tolerance = _PRECISION * (
            self.starts.values[order[len(order) // 8]] - self.state.value
        )
        start, self.starts = self.starts.positions[order[0]], self.starts.at(order[1:])
        return start

    def _bred(self, move: moves.Move) -> np.ndarray | None:
        """Of some points that are bred from the minima, the lowest that is in another basin."""
        elite = self.found.joined(self.starts.at(slice(3))).at(slice(_ELITE))
        if not len(elite.values):
            return None
        breeder = Breeder(self.rng, self.space, elite.positions)
        points = breeder.space.fold(move(breeder, 8 + 4 * self.dimension))
        gaps = abs(points[:, None] - elite.positions) - 1e-3 * self.space.scale
        is_new, values = (gaps > 0).any(axis=2).all(axis=1), np.full(len(points), np.inf)
        values[is_new] = self.calls.values(points[is_new])
        ranked = Minima(points, values).ranking()[:_MOST_TESTED]
        return next((points[i] for i in ranked if self._is_apart(points[i], values[i])), None)

    def _is_apart(self, point: np.ndarray, value: float) -> bool:
        """Whether the ground rises on the way to the nearest known minimum."""
        ways = self.found.positions - point
        if value < self.found.values.min(initial=np.inf):
            return True
        nearest = np.nansum((ways / self.space.reach) ** 2, axis=1).argmin()
        return self.calls.value(point + ways[nearest] / 2) > value

    def _step_integers(self) -> bool:
        """Whether descents from the next whole numbers, and on in doubling steps, gain."""
        record = self.state.value
        for axis, step in itertools.product(np.flatnonzero(self.space.is_integer), (-1, 1)):
            while True:
                start, before = self.state.position.copy(), self.state.value
                start[axis] += step
                if not self._beats(self._descend(self.space.inside(start)), before):
                    break
                step *= 2
        return self._beats(self.state.value, record)

    def _scan(self) -> bool:
        """Given several minima, whether a scan along the coordinates leads to a lower one."""
        best, record = self.state.position, self.state.value
        if len(self.found.values) < 2:
            return False
        count, tried = (48, 3) if self._is_rugged() else (12, 1)
        starts = lines.scanned(best, record, self.space, self.calls.values, self.rng, count)
        new = (start for start in starts[:tried] if (start != best).any())
        return any(self._beats(self._descend(start), record) for start in new)

    def _evolve(self) -> bool:
        """Whether a cloud, which passes over ripples and plateaus, leads to a new record."""
        record, count = self.state.value, 8 + int(6 * np.log(self.dimension))
        if self.dimension > evolution.MOST_DIMENSIONS:
            return False
        strategy = evolution.EvolutionStrategy(
            self.state.position, self.space, count, 0.25, self.rng
        )
        points = strategy.run(self.calls.values, record, 1e4 * self.tolerance)
        start = self.state.position if self.state.value < record else points.mean(axis=0)
        return self._beats(self._descend(self.space.inside(start)), record)

    def _descend(self, start: np.ndarray) -> float:
        """Add the minimum below a point to those found, and give its value."""
        reached = self._quench(start, self.tolerance, is_central=False)
        everyone = self.found.joined(reached)
        self.found = everyone.at(everyone.one_of_each_level(100 * self.tolerance))
        self.state.keep(reached)
        return reached.values[0]

    def _quench(self, start: np.ndarray, tolerance: float, is_central: bool) -> Minima:
        space, calls = self.space, self.calls
        if calls.function.constraints:
            return slsqp.descended(calls, calls.function.constraints, start)
        units = quench.Units(space.walls, space.scale.astype(float), np.float64(tolerance))
        lane: Any = quench.at_start(start.astype(float))
        for step in range(100 + 20 * self.dimension):
            value, slope = np.float64(calls.value(lane.trial)), lane.slope
            # A step that fails is dropped, so its slope is not worth the calls.
            if value < np.inf and (not step or value < lane.value):
                slope = calls.gradient(lane.trial, value, is_central) * space.scale
            slope = np.where(np.isfinite(slope), slope, 0)
            # Among many minima, one that is far above the record need not be found exactly.
            slack = 1e-3 * (value - self.state.value) if self._is_rugged() else 0
            own = units._replace(tolerance=np.fmax(tolerance, slack if slack < np.inf else 0))
            lane = quench.advanced(own, np.bool_(step == 0), lane, value, slope)
            if lane.quiet_steps >= (quench.QUIET_STEPS if is_central else 2):
                break
        return Minima(lane.position[None], lane.value[None])

    def _beats(self, value: float, record: float) -> bool:
        margin = max(100 * self.tolerance, self.effort.tolerance)
        return bool(value < record - margin - minima.rounding(np.asarray(value)))
