"""A user's function, box and start, as flat arrays in the widest precision that they allow."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax import checks, devices, jaxprs, tracing
from annealjax.loops import cells
from annealjax.optimize.constraints import Constraint, Constraints, parsed
from annealjax.optimize.plain import Gradient, PlainFunction
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Space
from annealjax.problem import each, varying
from annealjax.problem.bounds import Walls, position_for
from annealjax.problem.objective import Objective
from annealjax.problem.positions import Layout
from annealjax.tracing import UntraceableError

# The box of an integer reaches this far past its last values, so that all are equally likely.
_HALF = 0.49


class Given(NamedTuple):
    """The arguments of `minimize` that say what the problem is."""

    fun: Callable[..., Any]
    bounds: Any
    x0: Any = None
    args: Any = ()
    jac: Gradient = None
    constraints: Any = ()
    integrality: Any = None


class Task(NamedTuple):
    """What to minimise, and where."""

    layout: Layout
    objective: ScaledObjective | PlainFunction
    space: Space
    box: Walls | None
    """The bounds in float64."""
    args: Any
    untraced_reason: str | None = None

    def position(self, flat: np.ndarray) -> Any:
        """Points as the caller gets them. Even a pinned coordinate may have no float32 value."""
        wide = flat.astype(float)
        return self.layout.unflatten(wide if self.box is None else wide.clip(*self.box))

    @property
    def is_wide(self) -> bool:
        """Whether it is in float64, and so must run with `jax.enable_x64`."""
        return self.layout.dtype == np.float64

    @property
    def constraints(self) -> Constraints | None:
        """None if there are none."""
        return self.objective.constraints

    def of_row(self, row: int) -> "Task":
        """One of the problems that an `Each` poses."""
        objective, args = self.objective, each.at_row(self.args, row)
        if isinstance(objective, PlainFunction):
            return self._replace(objective=objective._replace(args=args), args=args)
        own = each.with_rows(objective, each.arrays_in(self.args), np.array([row]))
        return self._replace(objective=cells.at_cell(own, 0), args=args)


def prepare(given: Given) -> Task:
    """The task with its functions traced, if JAX can do that."""
    _check(given)
    layout, box, start = box_and_start(given.bounds, given.x0)
    if box is not None:
        start = start.clip(*box) if given.x0 is None else start
        box.check_inside("x0", start)
    is_integer = _integers(given.integrality, layout)
    space = _space(_widened(box, is_integer), start, given.x0 is not None, is_integer)
    function = PlainFunction.of(given.fun, given.jac, layout, given.args)
    plain = Task(layout, function, space, box, given.args)
    with jax.enable_x64(True):
        constraints = parsed(given.constraints, layout)
    try:
        task = _traced(plain, given, constraints)
    except UntraceableError as error:
        with jax.enable_x64(True):
            own = Constraints.plain(constraints, layout, space.start) if constraints else None
        return plain._replace(
            objective=function._replace(constraints=own), untraced_reason=error.cause
        )
    if given.jac:
        message = "minimize does not use jac, because JAX differentiates fun"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return task


def _check(given: Given) -> None:
    if given.bounds is None and given.x0 is None:
        raise ValueError("minimize needs bounds, a start x0, or both")
    if checks.is_traced((given.bounds, given.x0, given.args)):
        raise TypeError("minimize cannot run inside jit, vmap or grad; anneal can")
    if varying.found_in(given.args):
        raise TypeError("minimize needs one fixed function: give it no Minibatch or Ramp")
    if each.arrays_in((given.x0, given.bounds)):
        raise TypeError("an Each belongs in args: all problems share the bounds and the start")
    if not callable(given.fun):
        raise TypeError(f"fun must be a function, got {given.fun!r}")
    if not (given.jac is None or callable(given.jac) or isinstance(given.jac, bool)):
        raise TypeError(f"jac must be a function or True, got {given.jac!r}")


def _traced(plain: Task, given: Given, constraints: list[Constraint]) -> Task:
    """In float64, unless the function would then fail or become another one."""
    try:
        objective = None if devices.platform() == "tpu" else _objective(plain, given, float)
    except TypeError as error:
        # A float32 array of the user's can clash with ours, as in the carry of a scan.
        if "float32" not in str(error.__cause__):
            raise
        objective = None
    dtype: np.dtype = np.dtype(float)
    if objective is None or (_draws_wide_numbers(objective) and not jax.enable_x64.value):
        objective, dtype = _objective(plain, given, np.float32), np.dtype(np.float32)
    if objective.is_constant and not constraints:
        # A function that catches the tracer's error and returns a penalty looks like this.
        raise UntraceableError("its trace does not depend on x")
    wide, layout = plain.space, dataclasses.replace(plain.layout, dtype=dtype)
    walls = wide.walls and _rounded_inwards(wide.walls, dtype)
    space = _space(walls, wide.start.astype(dtype), wide.has_start, wide.is_integer)
    with jax.enable_x64(dtype == np.float64):
        traced = Constraints.traced(constraints, layout) if constraints else None
        scaled = ScaledObjective(objective.precomputed(), walls, space.scale, dtype.type(0), traced)
    return Task(layout, scaled, space, plain.box, given.args)


def _objective(plain: Task, given: Given, dtype: type) -> Objective:
    def value(*arguments: Any) -> Any:
        result = tracing.attempted("the objective", lambda: given.fun(*arguments))
        return result[0] if given.jac is True else result

    layout = dataclasses.replace(plain.layout, dtype=np.dtype(dtype))
    with jax.enable_x64(dtype is float):
        return Objective.of(value, layout, each.as_cells(given.args))


def _draws_wide_numbers(objective: Objective) -> bool:
    """In float64, `jax.random` gives other numbers for the same key."""
    equations = jaxprs.equations(objective.function.program.jaxpr)
    return any(x.params.get("bit_width") == 64 for x in equations)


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


def _space(
    walls: Walls | None, start: np.ndarray, has_start: bool, is_integer: np.ndarray
) -> Space:
    start = start if walls is None else start.clip(*walls)
    return Space(walls, np.where(is_integer, start.round(), start), has_start, is_integer)


def _integers(integrality: Any, layout: Layout) -> np.ndarray:
    """Which coordinates must be whole numbers."""
    if integrality is None:
        return np.zeros(layout.dimension, bool)
    flags = jax.tree.map(
        lambda x: np.asarray(x, float), integrality, is_leaf=lambda x: not isinstance(x, dict)
    )
    if len(layout.shapes) > 1 and np.ndim(flags):
        raise ValueError("the leaves of x have no obvious order, so give integrality as a dict")
    if isinstance(flags, dict) and isinstance(
        names := layout.unflatten(np.zeros(layout.dimension)), dict
    ):
        for name in flags.keys() - names.keys():
            raise ValueError(f"integrality names {name!r}, which is not among {list(names)}")
        flags = jax.tree.map(np.zeros_like, names) | flags
    flags = layout.spread("integrality", flags)
    if not np.isin(flags, (0, 1)).all():
        raise ValueError(
            f"integrality takes True or False for each coordinate, got {integrality!r}"
        )
    return flags == 1


def _widened(box: Walls | None, is_integer: np.ndarray) -> Walls | None:
    if box is None or not is_integer.any():
        return box
    least, most = np.ceil(box.lower), np.floor(box.upper)
    for i in np.flatnonzero(is_integer & (least > most)):
        raise ValueError(f"coordinate {i} has no integer in [{box.lower[i]:g}, {box.upper[i]:g}]")
    return Walls(*np.where(is_integer, [least - _HALF, most + _HALF], box))


def _rounded_inwards(box: Walls, dtype: np.dtype) -> Walls:
    lower, upper = (np.asarray(side, dtype) for side in box)
    above = np.where(lower < box.lower, np.nextafter(lower, upper), lower)
    below = np.where(upper > box.upper, np.nextafter(upper, lower), upper)
    return Walls(np.minimum(above, below), below)  # type: ignore[arg-type]
