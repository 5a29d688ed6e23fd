"""Where a search may go, and where it looks when it knows nothing yet."""

import copy
from collections.abc import Callable

import numpy as np

from annealjax.problem.bounds import Walls

Rng = np.random.Generator

# A positive range wider than this ratio is also sampled by its logarithm.
_WIDE_RATIO = 100
_MEASUREMENTS = 8
_FEW_INTEGERS = 16
# A box this many times wider than the lengths that matter is also searched as if it had no walls.
_VAST = 1e4
_MOST_RADII, _POINTS_AT_A_RADIUS = 48, 16

ValueAndGrad = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""The values at some points, and the gradients there in the given units."""


class Space:
    """A box whose sides may be open. Open coordinates are searched around the start."""

    def __init__(
        self,
        walls: Walls | None,
        start: np.ndarray,
        has_start: bool,
        is_integer: np.ndarray | bool = False,
    ) -> None:
        """Unless `has_start`, the start is only the point of the box that is nearest to 0."""
        everywhere = np.full_like(start, np.inf)
        self.lower, self.upper = map(np.asarray, walls or (-everywhere, everywhere))
        self.walls, self.is_integer = walls, np.broadcast_to(is_integer, start.shape)
        self._has_integers = self.is_integer.any()
        self.start, self.has_start, width = start, has_start, self.upper - self.lower
        self.is_open, self.is_zoomed = np.isinf(width), False
        self.is_wide = (self.lower > 0) & (self.upper > _WIDE_RATIO * self.lower) & ~self.is_open
        self.nearby = np.minimum(np.where(start == 0, width, 4 * abs(start)), width)
        self.is_hinted = (start != 0) & (has_start | (abs(start) > 1))
        """Where the start suggests the coordinate's units."""
        self.reach = np.where(self.is_open, np.where(self.is_hinted, self.nearby, 1), width)
        """The extent of each coordinate."""
        self.reach[self.is_open & self.is_integer] += _FEW_INTEGERS

    @property
    def scale(self) -> np.ndarray:
        """The reach of the coordinates along which a lane can slide, and 0 for the others."""
        return np.where(self.is_integer, 0, self.reach)

    def magnitudes(self, points: np.ndarray) -> np.ndarray:
        """For each coordinate of some points, the length beside which a change is small or not."""
        least = np.minimum(1e-3 * self.reach, 1)
        return np.maximum(abs(points).clip(least, self.reach), 1e-4 * abs(points))

    def zoomed(self, value_and_grad: ValueAndGrad, rng: Rng) -> "Space | None":
        """The space with vast sides taken as open, if it has any.

        Points go to all distances from the start. The lowest shows how far the function reaches.
        """
        widths = np.where(self.is_open, 0, self.reach)
        if not widths.any():
            return None
        decades = np.log10([min(widths[widths > 0].min(), 1e6) * 1e-9, widths.max()], dtype=float)
        radii = np.logspace(decades[0], decades[1], min(_MOST_RADII, int(np.ptp(decades)) + 1))
        radii = np.append(0, radii[::-1].repeat(_POINTS_AT_A_RADIUS))[:, None]
        offsets = np.minimum(radii, widths) * rng.uniform(-1, 1, (len(radii), len(widths)))
        values, _ = value_and_grad(self.fold(self.start + offsets), self.reach)
        hint = np.where(self.is_hinted, self.nearby, 0 if values.argmin() else 1)
        reach = np.maximum(4 * radii[values.argmin()], hint).astype(widths.dtype)
        reach = reach + _FEW_INTEGERS * self.is_integer.astype(reach.dtype)
        is_vast = widths > _VAST * reach
        if not is_vast.any():
            return None
        return self._with(
            reach=np.where(is_vast, reach, self.reach),
            is_open=self.is_open | is_vast,
            is_wide=self.is_wide & ~is_vast,
            is_hinted=self.is_hinted | is_vast,
            is_zoomed=np.True_,
        )

    def measured(self, value_and_grad: ValueAndGrad, rng: Rng, count: int) -> "Space":
        """The space with units for the open coordinates whose start suggests none.

        Each gets the reach over which the gradient changes as much as it does for the others.
        """

        def around_start(reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            offsets = 0.01 * reach * rng.normal(size=(count, len(reach)))
            return value_and_grad(self.fold(self.start + offsets), reach)

        if not self.is_open.any():
            return self
        is_numb = _is_numb(*around_start(self.reach)) & (self.reach < 1)
        unknown = self.is_open & ~self.is_integer & (is_numb | ~self.is_hinted)
        reach = np.where(unknown, 1, self.reach)
        for _ in range(_MEASUREMENTS if unknown.any() else 0):
            change = np.median(abs(np.diff(around_start(reach)[1], axis=0)), axis=0)
            felt = change > 0
            others = felt & ~unknown if (felt & ~unknown).any() else felt
            usual = np.exp(np.median(np.log(change[others]))) if others.any() else 1
            reach = np.where(unknown & felt, reach * np.sqrt(usual / change), reach)
        return self._with(reach=reach.astype(self.start.dtype))

    def is_smooth(self, near: np.ndarray, value_and_grad: ValueAndGrad, rng: Rng) -> bool:
        """Whether gradients mostly foretell the change over a thousandth of the space."""
        away, onward = self.reach * rng.normal(size=(2, 16, len(near)))
        starts = self.fold(near + 1e-2 * away)
        ends = self.fold(starts + 1e-3 * onward)
        values, slopes = value_and_grad(np.concatenate([starts, ends]), np.ones_like(self.reach))
        (before, after), slope = np.split(values, 2), sum(np.split(slopes, 2)) / 2
        error = abs(after - before - (slope * (ends - starts)).sum(axis=1))
        return np.nansum(np.sign(abs(after - before) / 2 - error)) > 0

    def around(self, best: np.ndarray) -> "Space":
        """The space centred on a point, with open sides as long as the way there."""
        if self.has_escaped(best):
            return self
        way = 4 * abs(best - self.start)
        return self._with(
            start=best, reach=np.where(self.is_open & (way > 1e-6 * self.reach), way, self.reach)
        )

    def sample(self, rng: Rng, count: int) -> np.ndarray:
        """Points all over the box, and at many distances from the start."""
        uniform = rng.random((count, len(self.start)))
        points = self.lower + uniform * self.reach
        if self.is_wide.any():
            lower, upper = self.lower[self.is_wide], self.upper[self.is_wide]
            points[::2, self.is_wide] = lower * (upper / lower) ** uniform[::2, self.is_wide]
        if self.has_start or self.is_open.any():
            extent = np.where(self.is_open, self.reach, self.nearby)
            around = self.start + (uniform - 0.5) * extent * 10 ** rng.normal(-0.3, 1, (count, 1))
            is_near = self.is_open | (rng.random((count, 1)) < 0.25 * self.has_start)
            points = np.where(is_near, around, points)
        return self.fold(points)

    def starts(self, rng: Rng, count: int) -> np.ndarray:
        """The same, but the caller's own start comes first."""
        points = self.sample(rng, count)
        if self.has_start:
            points[0] = self.start
        return points

    def fold(self, points: np.ndarray) -> np.ndarray:
        """The points, mirrored into the box. Clipping would pile them up on its walls."""
        points = np.maximum(points, 2 * self.lower - points)
        return self.inside(np.minimum(points, 2 * self.upper - points))

    def inside(self, points: np.ndarray) -> np.ndarray:
        """The nearest points at which the function may be evaluated."""
        points = points.clip(self.lower, self.upper).astype(self.start.dtype, copy=False)
        return (
            np.where(self.is_integer, points.round() + 0, points) if self._has_integers else points
        )

    def has_escaped(self, point: np.ndarray) -> bool:
        """Whether a point is so far out that only an endless descent can have led there."""
        return bool(self.remoteness(point) > 1e20)

    def remoteness(self, points: np.ndarray) -> np.ndarray:
        """How many reaches each point is from the start, towards sides that have no wall."""
        way = points - self.start
        is_endless = np.isinf(np.where(way > 0, self.upper, self.lower))
        return (abs(way) / self.reach).max(axis=-1, where=is_endless, initial=0)

    def beyond(self, point: np.ndarray, rng: Rng, count: int) -> np.ndarray:
        """Points that go on from one that is far out, up to a thousand times as far."""
        way = point - self.start
        factors = 10 ** (rng.uniform(0, 3, (count, 1)) - 0.1 * rng.random((count, len(way))))
        is_far = abs(way) > self.reach
        is_moved = is_far & (rng.random(factors.shape) < rng.uniform(0, 2, (count, 1)))
        return self.fold(np.where(is_moved, self.start + factors * way, point))

    def _with(self, **changes: np.ndarray | np.bool_) -> "Space":
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def _is_numb(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Coordinates whose reach hardly moves the value, as when a start is 0 but for rounding."""
    effect = np.median(abs(slopes), axis=0)
    return effect < max(1e-6 * effect.max(), 1e-12 * np.nan_to_num(abs(values).min(), posinf=0))
