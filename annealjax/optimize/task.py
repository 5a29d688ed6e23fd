"""A user's function, box and start, as flat arrays in the widest precision that they allow."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax import checks, devices, jaxprs
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Space
from annealjax.problem.bounds import Walls, position_for
from annealjax.problem.objective import Objective
from annealjax.problem.positions import Layout


class Task(NamedTuple):
    """What to minimise, and where."""

    layout: Layout
    objective: ScaledObjective
    space: Space
    box: Walls | None
    """The bounds in float64."""

    def position(self, flat: np.ndarray) -> Any:
        """Points as the caller gets them. Even a pinned coordinate may have no float32 value."""
        wide = flat.astype(float)
        return self.layout.unflatten(wide if self.box is None else wide.clip(*self.box))

    @property
    def is_wide(self) -> bool:
        """Whether it is in float64, and so must run with `jax.enable_x64`."""
        return self.layout.dtype == np.float64


def prepare(fun: Callable[..., Any], bounds: Any, x0: Any, args: Any) -> Task:
    """The task in float64, unless the function would then fail or become another one."""
    if bounds is None and x0 is None:
        raise ValueError("minimize needs bounds, a start x0, or both")
    if checks.is_traced((bounds, x0, args)):
        raise TypeError("minimize cannot run inside jit, vmap or grad; anneal can")
    in_precision = partial(_in_precision, fun, bounds, x0, args)
    try:
        task = None if devices.platform() == "tpu" else in_precision(np.dtype(np.float64))
    except TypeError as error:
        # A float32 array of the user's can clash with ours, as in the carry of a scan.
        if "float32" not in str(error):
            raise
        task = None
    if task is None or (_draws_wide_numbers(task) and not jax.enable_x64.value):
        task = in_precision(np.dtype(np.float32))
    return task


def _draws_wide_numbers(task: Task) -> bool:
    """In float64, `jax.random` gives other numbers for the same key."""
    equations = jaxprs.equations(task.objective.unscaled.function.program.jaxpr)
    return any(each.params.get("bit_width") == 64 for each in equations)


def _in_precision(
    fun: Callable[..., Any], bounds: Any, x0: Any, args: Any, dtype: np.dtype
) -> Task:
    layout, box, start = box_and_start(bounds, x0)
    if box is not None:
        start = start.clip(*box) if x0 is None else start
        box.check_inside("x0", start)
    walls, start = box and _rounded_inwards(box, dtype), start.astype(dtype)
    space = Space(walls, start if walls is None else start.clip(*walls), has_start=x0 is not None)
    with jax.enable_x64(dtype == np.float64):
        objective = Objective.of(fun, dataclasses.replace(layout, dtype=dtype), args)
    scaled = ScaledObjective(objective, walls, space.reach, dtype.type(0))
    return Task(dataclasses.replace(layout, dtype=dtype), scaled, space, box)


def box_and_start(bounds: Any, x0: Any) -> tuple[Layout, Walls | None, np.ndarray]:
    """The layout, the bounds and the flat start, which is 0 unless given, in float64."""
    with jax.enable_x64(True):
        example = position_for(bounds) if x0 is None else x0
        layout = dataclasses.replace(Layout.of(example), dtype=np.dtype(float))
        box = None if bounds is None else Walls.of(bounds, layout)
        start = layout.flatten("x0", example)
    if not np.isfinite(start).all():
        raise ValueError("x0 must be finite")
    return layout, box, start


def _rounded_inwards(box: Walls, dtype: np.dtype) -> Walls:
    lower, upper = (np.asarray(side, dtype) for side in box)
    above = np.where(lower < box.lower, np.nextafter(lower, upper), lower)
    below = np.where(upper > box.upper, np.nextafter(upper, lower), upper)
    return Walls(np.minimum(above, below), below)  # type: ignore[arg-type]
