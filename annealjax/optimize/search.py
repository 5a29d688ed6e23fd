"""The search: cycles of bursts, quenches and selection, restarted when they stop paying."""

import itertools
from functools import cached_property, partial

import numpy as np

from annealjax import devices
from annealjax.optimize import (
    burst,
    clouds,
    descents,
    evolution,
    lines,
    minima,
    moves,
    polishing,
    preliminaries,
)
from annealjax.optimize.allowance import Allowance
from annealjax.optimize.constraints import Constraints
from annealjax.optimize.descents import Descents
from annealjax.optimize.lanes import Lanes
from annealjax.optimize.minima import Minima
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Rng, Space
from annealjax.optimize.state import CONFIRMATION, Effort, Ending, SearchState, Stop
from annealjax.optimize.survey import Survey
from annealjax.optimize.values import Values
from annealjax.optimize.walkers import Walkers

# Restarts take turns: a small elite converges sooner, and a large one sees more of the landscape.
_ELITE_SIZES = (40, 128, 24, 256)
_IDLE_CYCLES = 10
_LONG_SCAN = 64
# So many reaches from the start, a search that is still going outwards looks much further.
_FAR = 1e3


class Search:
    """Runs until it raises `Stop`. What it finds goes into the state."""

    def __init__(
        self, objective: ScaledObjective, space: Space, effort: Effort, rng: Rng, state: SearchState
    ) -> None:
        self.objective, self.space, self.effort = objective, space, effort
        self.rng, self.state = rng, state
        self.origin = self.home = space
        """The space as given or zoomed, and the same for the restart that found the best point."""
        quenching, dimension = descents.loop(objective), len(space.start)
        affordable = 2 ** int(np.log2(min(state.evaluations_left() / 500, 2**20)))
        self.count = effort.replicas or min(_replicas_for(quenching.cost.operations), affordable)
        self.descents = Descents(Lanes(quenching, self.count, state), dimension, state)
        self.stretch = np.zeros(len(space.start))
        """The logarithm of each coordinate's scale over its reach."""
        self.negligible, self.quenches_astray, self.furthest = np.inf, 0, _FAR
        self.blur = 0.0
        self.scans, self.clouds = Allowance(0.2), Allowance(0.1)

    @cached_property
    def walkers(self) -> Walkers:
        """Their kernel is compiled only if the survey leaves any doubt."""
        lanes = Lanes(burst.loop(self.objective), self.count // 2, self.state)
        return Walkers(lanes, self.rng, self.state)

    @cached_property
    def values_at(self) -> Values:
        """The objective without its gradient."""
        return Values(self.objective, min(8 * self.count, max(self.count, 1024)), self.state)

    def impose(self, constraints: Constraints) -> None:
        """Search with these fines."""
        self.objective = self.objective._replace(constraints=constraints)

    def costs_at(self, points: np.ndarray) -> np.ndarray:
        """The values at some points, with no fine for violations."""
        objective, space = self.objective.without_fines(), self.space
        return self.descents.value_and_grad(objective, space, points, space.scale)[0]

    def run(self) -> None:
        """Survey, and if that leaves doubt, restart until restarts stop finding anything lower."""
        space, rng, has_target = self.space, self.rng, self.state.target > -np.inf
        if has_target and not space.is_open.any():
            # In case the problem is easy, a few lanes go ahead of everything else.
            self._quench(space.starts(rng, min(self.count, max(16, self.count // 8))), np.inf)
        if self.effort.surveys:
            own = self.objective.unscaled
            preliminaries.check_gradient(self.descents, self.objective, space, rng, own)
        spaces = preliminaries.spaces(self.descents, self.objective, space, rng)
        if self.effort.surveys and not has_target:
            self._survey(spaces)
        self._restart(spaces)

    def _survey(self, spaces: list[Space]) -> None:
        survey = Survey(self.descents, spaces, 1, self.effort, self.rng)
        self.space = self.origin = self.home = survey.finest
        while survey.is_open[0]:
            self.state.keep(survey.advance(lambda _: self.objective))
            self.state.check()
            self.state.close_cycle()
        if survey.is_sure[0]:
            raise Stop(Ending.STAGNATION)

    def _restart(self, spaces: list[Space]) -> None:
        fruitless = 0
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
        if self.origin is not self.home:
            self.space, self.stretch[:] = self.home.around(self.state.position), 0
        negligible = self.negligible if np.isfinite(self.negligible) else 0
        return polishing.polished(
            self.descents,
            self._scaled(),
            self.space,
            self.rng,
            negligible=negligible,
            wait_for_all=wait_for_all,
        )

    def _converge(self, restart: int, is_first: bool) -> float:
        """Cycle from new starts until the best of them stays put, and return its value."""
        known = self.state.value if restart else -np.inf
        found, size = self._scatter(is_first), _ELITE_SIZES[restart % len(_ELITE_SIZES)]
        elite = found.at(found.one_of_each_level(self.descents.resolution)[:size])
        self.state.close_cycle()
        if not len(elite.values):
            return np.inf
        self.walkers.settle(found, self._first_temperature(elite))
        portfolio, idle = moves.Portfolio(self.space), 0
        longest = _IDLE_CYCLES * 1.2 ** min(restart, 12)
        while idle < min(longest, 4 + 2 * len(elite.values)):
            record, elite = elite.values[0], self._cycle(elite, size, portfolio, idle)
            # A gain that is tiny beside the way down to the best so far would never get there.
            hurdle = record - max(0, record - self.state.value) / 100
            idle = 0 if self._beats(elite.values[0], hurdle) else idle + 1
            self.state.close_cycle()
            # The surroundings of the best point have been searched before.
            if idle >= 2 and not self._differs(elite.values[0], known):
                break
        return elite.values[0]

    def _scatter(self, is_first: bool) -> Minima:
        """Minima below new starts. If gradients mislead, a cloud goes before them."""
        self.stretch[:], self.descents.tolerance = 0, 0.0
        if not is_first:
            return self._quench(self.space.sample(self.rng, self.count), np.inf)
        value_and_grad = partial(self.descents.value_and_grad, self.objective, self.space)
        if not self.space.is_smooth(self.state.position, value_and_grad, self.rng):
            self.clouds.favour()
        evolved = self._evolved()
        found = self._quench(self.space.starts(self.rng, self.count), np.inf)
        gap = np.sort(found.values)[self.count // 8] - found.values.min()
        self.negligible = min(self.negligible, 1e-7 * gap if np.isfinite(gap) else 0)
        return found.joined(*evolved)

    def _cycle(self, elite: Minima, size: int, portfolio: moves.Portfolio, idle: int) -> Minima:
        walkers, breeder = self.walkers, moves.Breeder(self.rng, self.space, elite.positions)
        hops = walkers.burst(self._scaled())
        self._level_curvatures()
        bred = portfolio.propose(breeder, self.count - walkers.count)
        found = self._quench(np.concatenate([hops, bred]), elite.values[0])
        resolution = self.descents.resolution
        walkers.land(found.at(slice(walkers.count)), resolution)
        portfolio.reward(moves.merit(found.values[walkers.count :], elite.values, resolution))
        everyone = elite.joined(found)
        everyone = everyone.joined(*self._scanned(everyone), *self._evolved())
        elite = everyone.at(everyone.one_of_each_level(resolution)[:size])
        # Half of the walkers follow the elite. The others keep to their own funnels.
        followers = np.arange(walkers.count // 2)
        walkers.move(followers, elite.at(moves.ranks(self.rng, len(elite.values), len(followers))))
        if idle == 1:
            best = self.state.position[None]
            self.blur = self.descents.blur(self._scaled(), self.home, best, 8, self.rng).margin[0]
        return elite

    def _scanned(self, found: Minima) -> list[Minima]:
        """The minima that a scan through the best of these leads to, if one is due."""
        state, best, before = self.state, found.values.argmin(), self.state.evaluations
        if not self.scans.covers(lines.evaluations(self.space), before):
            return []
        value = found.values[best]
        points = lines.scanned(found.positions[best], value, self.space, self.values_at, self.rng)
        reached = self._quench_aside(points[: self.count // 2], value)
        # Any descent may gain by luck. A long scan earns more turns only by what it saw itself.
        earned = reached.values[:1] if len(self.stretch) > _LONG_SCAN else reached.values
        self.scans.charge(state.evaluations - before, self._beats(earned.min(), value))
        return [reached]

    def _evolved(self) -> list[Minima]:
        """The minima below a cloud, if one is due and it sets a record."""
        state, record, before = self.state, self.state.value, self.state.evaluations
        number, is_small = self.clouds.attempts, len(self.stretch) <= evolution.MOST_DIMENSIONS
        if not (is_small and self.clouds.covers(clouds.evaluations(number, self.space), before)):
            return []
        strategy = clouds.cloud(number, self.space, state.position, self.rng)
        points = strategy.run(self.values_at, record)
        found = self._quench_aside(np.vstack([state.position, points])[: self.count], record)
        has_won = self._beats(found.values.min(), record)
        self.clouds.charge(state.evaluations - before, has_won)
        return [found] if has_won else []

    def _quench_aside(self, points: np.ndarray, record: float) -> Minima:
        """These are no fair sample, so they must not set the tolerance for the next cycle."""
        tolerance, found = self.descents.tolerance, self._quench(points, record)
        self.descents.tolerance = tolerance
        return found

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
            self.furthest = 1.01 * float(origin.remoteness(state.position))
            for _ in range(4):
                self.values_at(origin.beyond(state.position, self.rng, self.count))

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
        free = stretch[self.space.scale > 0]
        self.stretch = np.clip(stretch - (np.median(free) if len(free) else 0), -20, 3)

    def _scaled(self) -> ScaledObjective:
        return self.objective.in_units(self.space.scale * np.exp(self.stretch))

    def _differs(self, value: float, other: float) -> bool:
        return self._beats(value, other) or self._beats(other, value) or other == -np.inf

    def _beats(self, value: float, record: float) -> bool:
        margin = max(self.descents.resolution, self.negligible, self.blur, self.effort.tolerance)
        return bool(value < record - margin - minima.rounding(np.asarray(value)))


def _replicas_for(operations: float) -> int:
    """Enough that a cycle outweighs the Python around it, and few enough that cycles are many."""
    if operations > 2e6:
        return 16
    fewest = 32 if operations > 1e5 else 64
    count = int(np.clip(2 ** np.round(np.log2(1e6 / operations)), fewest, 512))
    return count if devices.platform() == "cpu" else 16 * count
