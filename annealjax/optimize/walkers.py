"""Replicas that hop from minimum to minimum by bursts of dynamics, each at its own temperature."""

import numpy as np

from annealjax.optimize import minima
from annealjax.optimize.lanes import Lanes
from annealjax.optimize.minima import Minima
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Rng
from annealjax.optimize.state import SearchState

_HEATING = 1.3
_FASTEST = 0.1
_BURST_STEPS = (20, 80)
# Of the hops that end higher than they began, this lowest share is accepted.
_UPHILL_SHARE = 0.25


class Walkers:
    """The lanes that run the dynamics, and the minimum at which each one rests."""

    def __init__(self, lanes: Lanes, rng: Rng, state: SearchState) -> None:
        self.lanes, self.fields, self.count = lanes, lanes.fields, lanes.count
        self.rng, self.state = rng, state
        lanes.write(self.fields.top_speed, np.full(self.count, _FASTEST))

    def settle(self, found: Minima, temperature: float) -> None:
        """Start from the lowest of some minima, at temperatures around the given one."""
        self.homes = found.at(np.resize(found.ranking(), self.count))
        self.temperatures = temperature * np.exp(self.rng.normal(size=self.count))
        self.lanes.write(self.fields.speed, np.full(self.count, _FASTEST / 100))

    def burst(self, objective: ScaledObjective) -> np.ndarray:
        """Where a short run of the dynamics takes each walker."""
        lanes, fields, rng = self.lanes, self.fields, self.rng
        lanes.write(fields.trial, self.homes.positions)
        lanes.write(fields.temperature, self.temperatures)
        lanes.write(fields.velocity, rng.standard_normal(self.homes.positions.shape))
        lanes.write(fields.key, rng.integers(2**32, size=(self.count, 2), dtype=np.uint32))
        steps = range(round(np.exp(rng.uniform(*np.log(_BURST_STEPS)))))
        lanes.advance(objective, steps, self.count)
        self.state.check()
        return lanes.read(fields.position)

    def stiffness(self) -> np.ndarray:
        """Each coordinate's curvature over the mean, which by equipartition is ⟨slope²⟩."""
        squares = self.lanes.read(self.fields.slope) ** 2
        means = squares.mean(axis=1, keepdims=True)
        return (squares / np.where(means > 0, means, 1)).mean(axis=0)

    def land(self, found: Minima, resolution: float) -> None:
        """Heat those that fell back, cool those that left, and keep the better hops."""
        rise = found.values - self.homes.values
        returned = abs(rise) <= resolution + minima.rounding(self.homes.values)
        heating = _HEATING**4 if returned.all() else _HEATING
        can_heat = self.lanes.read(self.fields.speed) < _FASTEST
        self.temperatures *= np.where(returned, np.where(can_heat, heating, 1), 1 / _HEATING)
        uphill = np.sort(rise[~returned & (rise > 0)])
        bar = uphill[int(len(uphill) * _UPHILL_SHARE)] if len(uphill) else 0
        self.move(np.flatnonzero(~returned & (rise < bar)), found)

    def move(self, walkers: np.ndarray, found: Minima) -> None:
        """Give some walkers the homes in their rows of `found`."""
        for own, new in zip(self.homes, found, strict=True):
            own[walkers] = new[walkers]
