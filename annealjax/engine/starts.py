"""Where replicas begin: their positions, any given velocities, and their first evaluation."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks, devices, limits, noise, precision
from annealjax.engine.replica import Replica, Seed, Simulation
from annealjax.loops import cells, masked_jvp
from annealjax.problem.bounds import Walls
from annealjax.problem.objective import NAN_GRADIENTS
from annealjax.problem.positions import Layout


class Starts(NamedTuple):
    """All that the replicas start from."""

    simulation: Simulation
    words: Array
    """The run's key."""
    streams: Any
    numbers: Any
    """Which replicas these are."""
    position: Array
    state: dict[str, Array]
    """Flat. Like the position, each has a leading axis of 1, or of an entry for each replica."""


def replica_count(layout: Layout, init: Any, replicas: Any, group: int = 1) -> int:
    """The number of replicas: as given, or the size of an `init` batch, or one group."""
    if replicas is None:
        replicas = layout.batch_size(init) if layout.is_batch(init) else group
    count = checks.count("replicas", replicas)
    limits.check_count("replicas", count)
    if count % group:
        raise ValueError(f"replicas must be a multiple of the group size {group:,}, got {count:,}")
    return count


def positions(layout: Layout, x0: Any, init: Any, count: int, numbers: Any, words: Any) -> Any:
    """The starts of the replicas with these numbers, of shape (1 or that many, coordinates)."""
    if layout.is_batch(init):
        return layout.flatten(f"init, for {count} replicas,", init, (count,), numbers)
    if init is None:
        return layout.flatten("x0", x0)[None]
    if not callable(init):
        return layout.flatten("init, unless it is a function of a key or a batch,", init)[None]
    key = noise.jax_key(words)

    def draw(replica: Array) -> Array:
        return layout.flatten("init(key)", init(jax.random.fold_in(key, replica)))

    return jax.vmap(draw)(numbers)


def uniform(fun: Any, layout: Layout, bounds: Any) -> Callable[[Array], Any]:
    """An `init` that draws evenly from the bounds, or else from a bundled objective's domain."""
    bounds = getattr(fun, "domain", (None, None)) if bounds is None else bounds
    lower, upper = Walls.of(bounds, layout)
    if not checks.is_traced((lower, upper)) and not np.isfinite(np.array([lower, upper])).all():
        raise ValueError("a uniform start needs finite bounds")

    def uniform(key: Array) -> Any:
        flat = jax.random.uniform(key, lower.shape, lower.dtype, lower, upper)
        return layout.unflatten(flat.clip(lower, upper))

    return uniform


def given_state(
    state: Mapping[str, Any] | None,
    at_rest: dict[str, Any],
    layout: Layout,
    replicas: int,
    numbers: Any,
) -> dict[str, Any]:
    """The dynamics' variables that the user gave: the same for all replicas, or one for each."""

    def flat(name: str, value: Any) -> Any:
        shape = at_rest[name].shape
        if name == "velocity":
            if layout.is_batch(value):
                return layout.flatten(name, value, (replicas,), numbers)
            return layout.spread(name, value)[None]
        array = checks.real_array(name, value).astype(layout.dtype)
        if array.shape not in (shape, (replicas, *shape)):
            raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
        return array[None] if array.shape == shape else array[numbers]

    if state and not at_rest:
        raise ValueError("this method has no state to set")
    named = {checks.choice("state", name, at_rest): value for name, value in (state or {}).items()}
    return {name: flat(name, value) for name, value in named.items()}


def begin(starts: Starts, cell_count: int) -> tuple[Replica, Any]:
    """Every lane before its first step, and what a trace would keep of it."""

    def one_lane(shared: tuple[Simulation, Array], replica: Array) -> tuple[Replica, Any]:
        simulation, stream = shared
        given = starts.position, starts.state
        position, state = jax.tree.map(lambda rows: rows[replica if len(rows) > 1 else 0], given)
        key = noise.replica_key(starts.words, starts.numbers[replica], stream)
        inputs = simulation, Seed(key, position, state, replica)
        started = masked_jvp.masked(_start, Replica.is_sound)(inputs)
        observation = simulation.recorder.observation
        return started, observation and observation(simulation.snapshot(started, jnp.int32(0)))

    lanes = jnp.arange(len(starts.numbers) * cell_count, dtype=np.int32)
    shared = starts.simulation, starts.streams
    return cells.over_lanes(one_lane, shared, lanes % cell_count, lanes // cell_count)


def _start(inputs: tuple[Simulation, Seed]) -> Replica:
    def start(inputs: tuple[Simulation, Seed]) -> Replica:
        return Simulation.start(*inputs, jnp.int32(0))

    return start(inputs) if devices.platform() == "cpu" else precision.full(start)(inputs)


def check_started(replicas: Replica) -> None:
    """Refuse a run in which no replica can take a first step, and name the cause."""
    if checks.is_traced(replicas) or np.any(np.asarray(replicas.diverged_step) < 0):
        return
    point = jax.device_get(replicas.point)
    if not np.isfinite(point.position).all():
        raise ValueError("the start is not finite")
    if not np.isfinite(point.value).all():
        raise ValueError("the objective is not finite at the start")
    raise ValueError(f"the objective's gradient is not finite at the start. {NAN_GRADIENTS}")
