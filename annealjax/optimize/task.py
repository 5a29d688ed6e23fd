"""A user's function, box and start, as flat arrays in the widest precision that they allow."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax import checks
from annealjax.engine import devices, walls
from annealjax.engine.objective import Objective
from annealjax.engine.positions import Layout
from annealjax.optimize.space import Space
from annealjax.optimize.terrain import Terrain


class Task(NamedTuple):
    """What to minimise, and where."""

    layout: Layout
    terrain: Terrain
    space: Space

    @property
    def is_wide(self) -> bool:
        """Whether it is in float64, and so must run with `jax.enable_x64`."""
        return self.layout.dtype == np.float64


def prepare(fun: Callable[..., Any], bounds: Any, x0: Any, args: Any) -> Task:
    """The task in float64, unless the function insists on float32, as a scan's carry can."""
    if bounds is None and x0 is None:
        raise ValueError("minimize needs bounds, a start x0, or both")
    if checks.is_traced((bounds, x0, args)):
        raise TypeError("minimize cannot run inside jit, vmap or grad; anneal can")
    if devices.platform() == "tpu":
        return _in_precision(np.dtype(np.float32), fun, bounds, x0, args)
    try:
        return _in_precision(np.dtype(np.float64), fun, bounds, x0, args)
    except TypeError as error:
        if "float32" not in str(error):
            raise
    return _in_precision(np.dtype(np.float32), fun, bounds, x0, args)


def _in_precision(dtype: np.dtype, fun: Any, bounds: Any, x0: Any, args: Any) -> Task:
    with jax.enable_x64(dtype == np.float64):
        example = walls.position_for(bounds) if x0 is None else x0
        layout = dataclasses.replace(Layout.of(example), dtype=dtype)
        box = None if bounds is None else walls.Walls.of(bounds, layout)
        start = layout.flatten("x0", example)
        if not np.isfinite(start).all():
            raise ValueError("x0 must be finite")
        if box is not None:
            start = start.clip(*box) if x0 is None else start
            box.check_inside("x0", start)
        space = Space(box, start, has_start=x0 is not None)
        terrain = Terrain(Objective.of(fun, layout, args), box, space.reach, dtype.type(0))
        return Task(layout, terrain, space)
