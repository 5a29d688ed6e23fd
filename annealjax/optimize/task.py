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
    with jax.enable_x64(dtype == np.float64):
        example = position_for(bounds) if x0 is None else x0
        layout = dataclasses.replace(Layout.of(example), dtype=dtype)
        box = None if bounds is None else Walls.of(bounds, layout)
        start = layout.flatten("x0", example)
        if not np.isfinite(start).all():
            raise ValueError("x0 must be finite")
        if box is not None:
            start = start.clip(*box) if x0 is None else start
            box.check_inside("x0", start)
        space = Space(box, start, has_start=x0 is not None)
        objective = ScaledObjective(
            Objective.of(fun, layout, args), box, space.reach, dtype.type(0)
        )
        return Task(layout, objective, space)
