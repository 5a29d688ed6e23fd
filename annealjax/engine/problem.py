"""What the entry points are asked to run, and the simulation that it becomes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from annealjax import checks
from annealjax.engine import starts, user_parts
from annealjax.engine.record import Record, Recorder, Snapshot, reads_value
from annealjax.engine.replica import Simulation
from annealjax.loops import cells
from annealjax.methods import Annealer, Interaction
from annealjax.methods.landscape import USUAL_FORGETTING, RunningMinimum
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

    def starts(self, layout: Layout) -> Any:
        """`init`, with a function in place of a name."""
        if not isinstance(self.init, str):
            return self.init
        checks.choice("init", self.init, ["uniform"])
        return starts.uniform(self.fun, layout, self.bounds)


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
    objective: Objective, annealer: Annealer, walls: Walls | None, layout: Layout, record: Record
) -> Simulation:
    """A problem with all its functions traced."""
    check_annealer(annealer)
    annealer = annealer if objective.whole is None else for_varying_values(annealer)
    prepared = annealer.prepared(layout.dtype)
    annealer = user_parts.traced(prepared, layout.dimension, layout.dtype, walls is not None)
    recorder = Recorder.of(record, layout, lambda: example_snapshot(annealer, layout))
    if objective.whole is not None and recorder.term and reads_value(recorder.term):
        raise ValueError("with a Minibatch or a Ramp, no step has the whole value to average")
    return Simulation(annealer, objective.precomputed(), walls, recorder)


def for_varying_values(annealer: Annealer) -> Annealer:
    """The annealer as it runs with a `Minibatch` or a `Ramp`."""
    if annealer.interaction or annealer.dynamics.is_adjusted:
        raise ValueError("interactions and metropolis compare values, so take no Minibatch or Ramp")
    is_pinned = (
        isinstance(annealer.landscape, RunningMinimum) and "forgetting" not in annealer.settings
    )
    return annealer.with_leaves(forgetting=USUAL_FORGETTING) if is_pinned else annealer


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
