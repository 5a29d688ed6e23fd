"""The problem that a study's setup keys describe."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from annealjax import checks, limits
from annealjax.engine.problem import Problem
from annealjax.objectives import OBJECTIVES, Benchmark
from annealjax.objectives.training import DATA
from annealjax.problem.bounds import Walls
from annealjax.problem.positions import Layout
from annealjax.problem.varying import Minibatch, Ramp
from annealjax.study import schedules
from annealjax.study.schema import Batches, Range, Region, Setup, respelled, validated
from annealjax.study.user_code import UserCode


def from_setup(setup: Setup, code: UserCode) -> Problem:
    """The objective, starts, bounds and records."""
    fun, bounds = objective(setup.objective, code), setup.bounds
    if isinstance(bounds, str):
        checks.choice("bounds", bounds, ["domain"])
        bounds = _domain(fun)
    if isinstance(setup.start, str):
        checks.choice("start", setup.start, ["uniform"])
        x0, init = _centre(_dimension(setup), _domain(fun) if bounds is None else bounds), "uniform"
    else:
        x0, init = _fixed_start(setup), None
    record = {key: _record_value(key, value, code) for key, value in (setup.record or {}).items()}
    args = tuple(argument(each, code, setup.steps) for each in setup.args)
    return Problem(fun, x0, setup.replicas, setup.key, args, init, None, bounds, record)


def objective(name: str, code: UserCode) -> Callable[..., Any]:
    """A bundled objective by name, or a user's as `file.py:function`."""
    if ":" in name or name.endswith(".py"):
        return code.function(name)
    return OBJECTIVES[checks.choice("objective", name.replace("-", "_"), OBJECTIVES)]


def success(value: dict[str, Any] | str | None, code: UserCode) -> Any:
    """A table of keywords, or a user's function."""
    if isinstance(value, dict):
        return {key: code.resolved(each) for key, each in value.items()}
    return value and code.function(value)


def argument(value: Any, code: UserCode, steps: int) -> Any:
    """One of `args`: a list of numbers is an array, and a table may be a minibatch or a ramp."""
    if not is_varying(value):
        return checks.real_array("a list in args", value) if isinstance(value, list) else value
    table = {key.lower(): each for key, each in value.items()}
    if "minibatch" in table:
        batches = validated(Batches, table)
        return Minibatch(_data(batches.minibatch, code), batches.size)
    ramp = respelled(table, ["ramp"])["ramp"]
    return Ramp(
        schedules.read(ramp, steps) if schedules.is_schedule(ramp) else code.function(str(ramp))
    )


def is_varying(value: Any) -> bool:
    """Whether a value is the table of an argument that differs from step to step."""
    return isinstance(value, dict) and not {"minibatch", "ramp"}.isdisjoint(map(str.lower, value))


def _data(name: str, code: UserCode) -> Any:
    return code.function(name)() if ":" in name else DATA[checks.choice("data", name, DATA)]()


def _record_value(key: str, value: Any, code: UserCode) -> Any:
    """A table is a region for `first_hit`, and else a range, which is rounded to whole steps."""
    if isinstance(value, dict) and key.lower() == "first_hit":
        region = validated(Region, value)
        centre = checks.real_array("the centre of first_hit", region.of)
        return lambda snapshot: _is_within(snapshot.position, centre, region.within)
    if isinstance(value, dict):
        return np.round(validated(Range, value).values())
    return code.resolved(value)


def _is_within(position: jax.Array, centre: np.ndarray, distance: float) -> jax.Array:
    if centre.shape not in ((), position.shape):
        raise ValueError(f"the centre of first_hit must be one number or {position.size} of them")
    return (abs(position - centre.astype(position.dtype)) <= distance).all()


def _domain(fun: Any) -> tuple[float, float]:
    if not isinstance(fun, Benchmark):
        raise ValueError("only bundled objectives have a domain; give bounds = [low, high]")
    return fun.domain


def _dimension(setup: Setup) -> int:
    if setup.dimension is None:
        raise ValueError("the key 'dimension' is missing, and start does not list the coordinates")
    what, size = f"one replica of {setup.dimension:,} coordinates", 128 * setup.dimension
    limits.check_fits(what, size, limits.host_memory(), "memory", "lower the dimension")
    return setup.dimension


def _fixed_start(setup: Setup) -> np.ndarray:
    start = checks.real_array("start", setup.start)
    if not start.ndim:
        return np.full(_dimension(setup), start)
    if setup.dimension not in (None, start.size):
        raise ValueError(f"start has {start.size} coordinates, but dimension is {setup.dimension}")
    return start


def _centre(dimension: int, bounds: Any) -> np.ndarray:
    lower, upper = Walls.of(bounds, Layout.of(np.zeros(dimension)))
    if not np.isfinite(np.array([lower, upper])).all():
        raise ValueError("start = 'uniform' needs finite bounds")
    return np.asarray(lower + upper) / 2
