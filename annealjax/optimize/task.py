"""A user's function, box and start, as flat arrays in the widest precision that they allow."""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax import checks, devices, jaxprs
from annealjax.optimize.plain import Gradient, PlainFunction
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Space
from annealjax.problem import varying
from annealjax.problem.bounds import Walls, position_for
from annealjax.problem.objective import Objective
from annealjax.problem.positions import Layout
from annealjax.tracing import UntraceableError


class Task(NamedTuple):
    """What to minimise, and where."""

    layout: Layout
    objective: ScaledObjective | PlainFunction
    space: Space
    box: Walls | None
    """The bounds in float64."""
    untraced_reason: str | None = None

    def position(self, flat: np.ndarray) -> Any:
        """Points as the caller gets them. Even a pinned coordinate may have no float32 value."""
        wide = flat.astype(float)
        return self.layout.unflatten(wide if self.box is None else wide.clip(*self.box))

    @property
    def is_wide(self) -> bool:
        """Whether it is in float64, and so must run with `jax.enable_x64`."""
        return self.layout.dtype == np.float64


def prepare(fun: Callable[..., Any], bounds: Any, x0: Any, args: Any, jac: Gradient) -> Task:
    """The task with its function traced, if JAX can do that."""
    if bounds is None and x0 is None:
        raise ValueError("minimize needs bounds, a start x0, or both")
    if checks.is_traced((bounds, x0, args)):
        raise TypeError("minimize cannot run inside jit, vmap or grad; anneal can")
    if varying.found_in(args):
        raise TypeError("minimize needs one fixed function: give it no Minibatch or Ramp")
    if not callable(fun):
        raise TypeError(f"fun must be a function, got {fun!r}")
    if not (jac is None or callable(jac) or isinstance(jac, bool)):
        raise TypeError(f"jac must be a function or True, got {jac!r}")
    layout, box, start = box_and_start(bounds, x0)
    if box is not None:
        start = start.clip(*box) if x0 is None else start
        box.check_inside("x0", start)
    space = Space(box, start, has_start=x0 is not None)
    plain = Task(layout, PlainFunction.of(fun, jac, layout, args), space, box)
    try:
        task = _traced(plain, partial(_value, fun, jac is True), args)
    except UntraceableError as error:
        return plain._replace(untraced_reason=error.cause)
    if jac:
        message = "minimize does not use jac, because JAX differentiates fun"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return task


def _value(fun: Callable[..., Any], has_gradient: bool, *given: Any) -> Any:
    """Code for NumPy fails on a tracer in every way. A true mistake comes back in a plain call."""
    try:
        return fun(*given)[0] if has_gradient else fun(*given)
    except Exception as error:
        raise UntraceableError.of("the objective", error) from error


def _traced(plain: Task, fun: Callable[..., Any], args: Any) -> Task:
    """In float64, unless the function would then fail or become another one."""
    try:
        objective = None if devices.platform() == "tpu" else _objective(plain, fun, args, float)
    except TypeError as error:
        # A float32 array of the user's can clash with ours, as in the carry of a scan.
        if "float32" not in str(error.__cause__):
            raise
        objective = None
    dtype: np.dtype = np.dtype(float)
    if objective is None or (_draws_wide_numbers(objective) and not jax.enable_x64.value):
        objective, dtype = _objective(plain, fun, args, np.float32), np.dtype(np.float32)
    if objective.is_constant:
        # A function that catches the tracer's error and returns a penalty looks like this.
        raise UntraceableError("its trace does not depend on x")
    walls, start = plain.box and _rounded_inwards(plain.box, dtype), plain.space.start.astype(dtype)
    space = Space(walls, start if walls is None else start.clip(*walls), plain.space.has_start)
    with jax.enable_x64(dtype == np.float64):
        scaled = ScaledObjective(objective.precomputed(), walls, space.reach, dtype.type(0))
    return Task(dataclasses.replace(plain.layout, dtype=dtype), scaled, space, plain.box)


def _objective(plain: Task, fun: Callable[..., Any], args: Any, dtype: type) -> Objective:
    with jax.enable_x64(dtype is float):
        return Objective.of(fun, dataclasses.replace(plain.layout, dtype=np.dtype(dtype)), args)


def _draws_wide_numbers(objective: Objective) -> bool:
    """In float64, `jax.random` gives other numbers for the same key."""
    equations = jaxprs.equations(objective.function.program.jaxpr)
    return any(each.params.get("bit_width") == 64 for each in equations)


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
