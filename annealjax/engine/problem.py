"""What the entry points are asked to run, and the simulation that it becomes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from annealjax.engine import user_parts
from annealjax.engine.record import Record, Recorder, Snapshot
from annealjax.engine.replica import Simulation
from annealjax.loops import cells
from annealjax.methods import Annealer, Interaction
from annealjax.problem.bounds import Walls
from annealjax.problem.objective import Objective
from annealjax.problem.positions import Layout


@dataclasses.dataclass(frozen=True)
class Problem:
    """What to minimise, from where, and what to keep: the arguments that entry points share."""

    fun: Callable[..., Any]
    x0: Any
    replicas: int | None = None
    key: Any = 0
    args: Any = ()
    init: Any = None
    state: Mapping[str, Any] | None = None
    bounds: Any = None
    record: Record | Mapping[str, Any] | None = None


def check_annealer(annealer: Any) -> None:
    """Refuse what is not an annealer, such as a method that was never called."""
    if not isinstance(annealer, Annealer):
        raise TypeError(f"annealer must be built by a method, as in aj.ksa(...); got {annealer!r}")


def interacting(annealer: Annealer, interaction: Interaction | None) -> Annealer:
    """The annealer that an entry point was given, with any interaction that it was given too."""
    check_annealer(annealer)
    if interaction is None:
        return annealer
    return Annealer(annealer.dynamics, annealer.cooling, annealer.landscape, interaction)


def simulation_of(
    problem: Problem, annealer: Annealer, layout: Layout, record: Record
) -> Simulation:
    """The problem with its functions traced."""
    check_annealer(annealer)
    prepared, has_walls = annealer.prepared(layout.dtype), problem.bounds is not None
    annealer = user_parts.traced(prepared, layout.dimension, layout.dtype, has_walls)
    return Simulation(
        annealer,
        Objective.of(problem.fun, layout, problem.args).precomputed(),
        None if problem.bounds is None else Walls.of(problem.bounds, layout),
        Recorder.of(record, layout, lambda: example_snapshot(annealer, layout)),
    )


def state_at_rest(annealer: Annealer, layout: Layout) -> dict[str, Any]:
    """The shapes of the dynamics' variables."""
    position = jax.ShapeDtypeStruct((layout.dimension,), layout.dtype)
    return jax.eval_shape(_initial_state, annealer, position)


def _initial_state(annealer: Annealer, position: jax.Array) -> dict[str, Any]:
    return cells.at_cell(annealer, 0).dynamics.init(position)


def example_snapshot(annealer: Annealer, layout: Layout) -> Snapshot:
    """The shapes of a snapshot with flat positions."""

    def shaped(dtype: Any, *shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    number, vector = shaped(layout.dtype), shaped(layout.dtype, layout.dimension)
    state = state_at_rest(annealer, layout)
    return Snapshot(shaped(np.int32), number, vector, number, vector, number, shaped(bool), state)
