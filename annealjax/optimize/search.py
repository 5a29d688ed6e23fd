"""The search: cycles of bursts, quenches and selection, restarted when they stop paying."""

import itertools
from functools import partial

import numpy as np

from annealjax import devices
from annealjax.optimize import burst, evolution, minima, moves, quench, ties
from annealjax.optimize.descents import Descents
from annealjax.optimize.lanes import Lanes
from annealjax.optimize.minima import Minima
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Rng, Space
from annealjax.optimize.state import CONFIRMATION, Effort, Ending, SearchState, Stop
from annealjax.optimize.walkers import Walkers
from annealjax.problem.objective import NAN_GRADIENTS

# Restarts take turns: a small elite converges sooner, and a large one sees more of the landscape.
_ELITE_SIZES = (40, 128, 24, 256)
_IDLE_CYCLES = 10
_MOST_MINIMA = 32
# The cycle of the first cloud, where gradients mislead and where they do not.
_EARLY_CLOUD, _LATE_CLOUD = 2, 48
# So many reaches from the start, a search that is still going outwards looks much further.
_FAR = 1e3
# People write sides so many times longer than any length that matters to mean no bound at all.
_AS_GOOD_AS_OPEN = 1e14


class Search:
    """Runs until it raises `Stop`. What it finds goes into the state."""

    def __init__(
        self, objective: ScaledObjective, space: Space, effort: Effort, rng: Rng, state: SearchState
    ) -> None:
        self.objective, self.space, self.effort = objective, space, effort
        self.rng, self.state = rng, state
        self.origin = self.home = space
        """The space as given or zoomed, and the same for the restart that found the best point."""
        quenching, dimension = quench.loop(objective), len(space.start)
        affordable = 2 ** int(np.log2(min(state.evaluations_left() / 500, 2**20)))
        self.count = effort.replicas or min(_replicas_for(quenching.cost.operations), affordable)
        self.descents = Descents(Lanes(quenching, self.count, state), dimension, state)
        self.walkers = Walkers(Lanes(burst.loop(objective), self.count // 2, state), rng, state)
        self.stretch = np.zeros(len(space.start))
        """The logarithm of each coordinate's scale over its reach."""
        self.negligible, self.quenches_astray, self.furthest = np.inf, 0, _FAR
        self.next_cloud = _EARLY_CLOUD if len(space.start) <= evolution.MOST_DIMENSIONS else np.inf
        """The cycle at which the next cloud is due."""

    def run(self) -> None:
        """Restart until restarts stop finding anything lower."""
        self._check_gradient()
        spaces, fruitless = self._spaces(), 0
        for restart in itertools.count():
            record, is_centred = self.state.value, restart % 2
            if restart == 4:
                spaces = [x for x in spaces if x is self.home or not x.is_zoomed]
            # Spaces take turns, and every other restart is centred on the best point.
            self.origin = self.home if is_centred else spaces[restart // 2 % len(spaces)]
            self.space = self.origin.around(self.state.position) if is_centred else self.origin
            self.home = self.home if restart else self.origin
            lowest = self._converge(restart, is_first=not is_centred and restart < 2 * len(spaces))
            if self._beats(lowest, record):
                self.home, fruitless = self.origin, 0
            else:
                fruitless += 1 if self._beats(record, lowest) else CONFIRMATION
            if fruitless >= self.effort.patience and restart >= 2 * len(spaces) - 2:
                is_flat = self.state.is_flat() and self.space.reach.any()
                raise Stop(Ending.FLAT if is_flat else Ending.STAGNATION)

    def polished(self, wait_for_all: bool) -> Minima:
        """The distinct minima that were found, best first, to full precision."""
        state = self.state
        count = min(self.count, _MOST_MINIMA if wait_for_all else _MOST_MINIMA // 2)
        if self.origin is not self.home:
            self.space, self.stretch[:] = self.home.around(state.position), 0
        objective = self._scaled()

        def values_at(points: np.ndarray) -> np.ndarray:
            return self._value_and_grad(points, objective.scale)[0]

        found = self.descents.polish(objective, state.candidates(count).positions, wait_for_all)
        blur = 1e-7 * objective.scale + minima.rounding(found.positions[0])
        if not self.home.has_start:
            return found.at(found.ranking()).distinct(values_at, blur)
        margin = self._near_tie()
        near = state.nearest(self.count // 2, margin).positions
        rivals = self.descents.polish(objective, np.vstack([near, state.start]), wait_for_all)
        found = ties.nearest_first(found.joined(rivals), state, values_at, margin, self.rng)
        return found.distinct(values_at, blur).at(slice(_MOST_MINIMA))

    def _near_tie(self) -> float:
        """How far above the best an unpolished minimum may be, and yet equal it."""
        negligible = self.negligible if np.isfinite(self.negligible) else 0
        rounding = 1e-6 * abs(self.state.value) + 1e-20 * self.state.spread
        return max(self.descents.coarsest, negligible) + rounding

    def _spaces(self) -> list[Space]:
        """The space as given and, if it is vast, zoomed in. The likelier to pay comes first."""
        whole, zoomed = self.origin, self.origin.zoomed(self._value_and_grad, self.rng)
        spaces = [whole] if zoomed is None else [whole, zoomed]
        if zoomed is not None and (whole.reach > _AS_GOOD_AS_OPEN * zoomed.reach).any():
            spaces.reverse()
        return [each.measured(self._value_and_grad, self.rng, self.count) for each in spaces]

    def _check_gradient(self) -> None:
        """Lanes take a slope that is NaN for 0, so one that is always 0 needs a second look."""
        points = self.space.sample(self.rng, 16)
        values, slopes = self._value_and_grad(points, self.space.reach)
        points, is_finite = points.astype(slopes.dtype), np.isfinite(values)
        is_suspect = ~slopes[is_finite].any(axis=0) & (self.space.reach > 0)
        if is_finite.sum() < 4 or not is_suspect.any():
            return
        gradients = self.objective.unscaled.gradients_at(points)[is_finite]
        for coordinate in np.flatnonzero(np.isnan(gradients).all(axis=0) & is_suspect):
            raise ValueError(
                f"the objective's gradient is NaN along coordinate {coordinate} wherever it was "
                f"tried. {NAN_GRADIENTS}"
            )

    def _converge(self, restart: int, is_first: bool) -> float:
        """Cycle from new starts until the best of them stays put, and return its value."""
        found, size = self._scatter(is_first), _ELITE_SIZES[restart % len(_ELITE_SIZES)]
        elite = found.at(found.one_of_each_level(self.descents.resolution)[:size])
        self.state.close_cycle()
        if not len(elite.values):
            return np.inf
        self.walkers.settle(found, self._first_temperature(elite))
        portfolio, idle = moves.Portfolio(), 0
        while idle < min(_IDLE_CYCLES * 1.2 ** min(restart, 12), 4 + 2 * len(elite.values)):
            record, elite = elite.values[0], self._cycle(elite, size, portfolio)
            # A gain that is tiny beside the way down to the best so far would never get there.
            hurdle = record - max(0, record - self.state.value) / 100
            idle = 0 if self._beats(elite.values[0], hurdle) else idle + 1
            self.state.close_cycle()
        return elite.values[0]

    def _scatter(self, is_first: bool) -> Minima:
        """Minima below new starts. At first a few lanes go ahead, in case the problem is easy."""
        self.stretch[:], self.descents.tolerance = 0, 0.0
        points = self.space.sample(self.rng, self.count)
        if not is_first:
            return self._quench(points, np.inf)
        if self.space.has_start:
            points[0] = self.space.start
        batches = np.split(points, [max(16, self.count // 8)] if self.count > 16 else [])
        found = Minima.joined(*(self._quench(batch, np.inf) for batch in batches))
        gap = np.sort(found.values)[len(points) // 8] - found.values.min()
        self.negligible = min(self.negligible, 1e-7 * gap if np.isfinite(gap) else 0)
        return found

    def _cycle(self, elite: Minima, size: int, portfolio: moves.Portfolio) -> Minima:
        walkers, breeder = self.walkers, moves.Breeder(self.rng, self.space, elite.positions)
        hops = walkers.burst(self._scaled())
        self._level_curvatures()
        bred = portfolio.propose(breeder, self.count - walkers.count)
        found = self._quench(np.concatenate([hops, bred]), elite.values[0])
        resolution = self.descents.resolution
        walkers.land(found.at(slice(walkers.count)), resolution)
        portfolio.reward(moves.merit(found.values[walkers.count :], elite.values, resolution))
        everyone = elite.joined(found, *self._evolved())
        elite = everyone.at(everyone.one_of_each_level(resolution)[:size])
        # Half of the walkers follow the elite. The others keep to their own funnels.
        followers = np.arange(walkers.count // 2)
        walkers.move(followers, elite.at(moves.ranks(self.rng, len(elite.values), len(followers))))
        return elite

    def _evolved(self) -> list[Minima]:
        """The minima below a cloud, if one is due and it sets a record. Else clouds grow rarer."""
        cycles, record = self.state.cycles, self.state.value
        if cycles == self.next_cloud == _EARLY_CLOUD:
            is_smooth = self.space.is_smooth(self.state.position, self._value_and_grad, self.rng)
            self.next_cloud = _LATE_CLOUD if is_smooth else cycles
        if cycles < self.next_cloud:
            return []
        strategy = evolution.EvolutionStrategy(
            self.state.position, self.space, self.count, self.rng
        )
        points = strategy.run(partial(self.descents.evaluate, self._scaled()), record)
        found = self._quench(points, record)
        has_won = self._beats(found.values.min(), record)
        self.next_cloud = cycles * (1.5 if has_won else 3)
        return [found] if has_won else []

    def _quench(self, points: np.ndarray, record: float) -> Minima:
        found = self.descents.rank(self._scaled(), points, record)
        self._look_further()
        # A plateau far out may lead for a while, and yet lose to a true minimum.
        self.quenches_astray += self.origin.has_escaped(self.state.position)
        has_overflowed = self.state.value < -(np.finfo(found.values.dtype).max ** 0.9)
        if has_overflowed or self.quenches_astray > 2 * _IDLE_CYCLES:
            raise Stop(Ending.UNBOUNDED)
        return found

    def _look_further(self) -> None:
        """From minimum to minimum, a search would take for ever to find that they never end."""
        state, origin = self.state, self.origin
        while self.furthest < origin.remoteness(state.position) and not origin.has_escaped(
            state.position
        ):
            self.furthest = 1.01 * origin.remoteness(state.position)
            for _ in range(4):
                further = origin.beyond(state.position, self.rng, self.count)
                self.descents.evaluate(self._scaled(), further)

    def _first_temperature(self, elite: Minima) -> float:
        """From how far apart the minima lie in value or, if they do not, from the curvature."""
        spread = elite.values[len(elite.values) // 2] - elite.values[0]
        if spread > 0:
            return spread / np.sqrt(len(self.stretch))
        inverse_curvature = self.descents.inverse_curvature()
        return 1e-4 / inverse_curvature if 0 < inverse_curvature < np.inf else 1.0

    def _level_curvatures(self) -> None:
        """Move the scales a quarter of the way to those at which all curvatures are equal."""
        stretch = self.stretch - np.log(self.walkers.stiffness() + 1e-6) / 8
        free = stretch[self.space.reach > 0]
        self.stretch = np.clip(stretch - (np.median(free) if len(free) else 0), -20, 3)

    def _scaled(self) -> ScaledObjective:
        scale = self.space.reach * np.exp(self.stretch)
        return self.objective._replace(scale=scale.astype(self.space.start.dtype))

    def _value_and_grad(
        self, points: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        objective = self.objective._replace(scale=scale.astype(self.space.start.dtype))
        return self.descents.value_and_grad(
            objective, points.clip(self.space.lower, self.space.upper)
        )

    def _beats(self, value: float, record: float) -> bool:
        margin = max(self.descents.resolution, self.negligible, self.effort.tolerance)
        return bool(value < record - margin - minima.rounding(np.asarray(value)))


def _replicas_for(operations: float) -> int:
    """Enough that a cycle outweighs the Python around it, and few enough that cycles are many."""
    if operations > 2e6:
        return 16
    count = int(np.clip(2 ** np.round(np.log2(1e6 / operations)), 64, 512))
    return count if devices.platform() == "cpu" else 16 * count
