"""A run as a series of chunks: driven from Python, or as one loop inside a JAX transformation."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from annealjax import devices
from annealjax.engine import table
from annealjax.engine.backends import scan
from annealjax.engine.backends.base import Backend
from annealjax.engine.plan import Plan
from annealjax.engine.replica import Replica, Row, Simulation
from annealjax.methods import Constant, Logarithmic
from annealjax.progress import Progress

# Between chunks the progress bar moves and Ctrl-C is heard. Their length changes no result.
_CHUNK_SECONDS = 0.3
_FIRST_CHUNK_OPERATIONS = 3e9
_TRACE_NUMBERS = 2**23

Outcome = tuple[Replica, list[Any]]


def run_eagerly(
    kind: type[Backend],
    plan: Plan,
    simulation: Simulation,
    replicas: Replica,
    steps: range,
    points: np.ndarray,
    most_points: int,
    progress: Progress,
    seconds: float,
) -> tuple[int, Outcome]:
    """The step reached in the time given, the replicas there, and the trace at the `points`."""
    lanes, deadline = len(replicas.best_value), time.monotonic() + seconds
    outputs = plan.loop.outputs
    trace = [np.empty((len(points), *each.shape, lanes), each.dtype) for each in outputs]
    numbers = lanes * sum(math.prod(each.shape) for each in outputs)
    # This must not depend on the run's length: another size compiles to other rounding.
    capacity = max(1, min(most_points, _TRACE_NUMBERS // max(numbers, 1)))
    backend = kind(plan, simulation, replicas, capacity)
    pace = _Pace(_FIRST_CHUNK_OPERATIONS / (lanes * plan.loop.survey.operations))
    step = steps.start
    for first in range(step - step % plan.window, steps.stop, plan.window):
        end = min(first + plan.window, steps.stop)
        rows = table.tabulate(simulation.annealer, np.int32(first), plan.window, plan.recipe)
        _check_temperatures(simulation, rows, slice(step - first, end - first))
        while step < end:
            stop, traced = _next_chunk(points, step, min(end, step + pace.steps), capacity)
            slots = table.slots(points[traced], np.arange(first, first + plan.window) + 1)
            with pace.timing(stop - step):
                observed = backend.advance(rows, range(step - first, stop - first), slots)
            for whole, part in zip(trace, observed, strict=True):
                whole[traced] = np.asarray(part)[: traced.stop - traced.start]
            progress.advance((stop - step) * lanes)
            step = stop
            if time.monotonic() > deadline:
                return step, (backend.replicas(), [whole[: traced.stop] for whole in trace])
    return step, (backend.replicas(), trace)


def _next_chunk(points: np.ndarray, step: int, stop: int, capacity: int) -> tuple[int, slice]:
    """Where a chunk ends, which is early if its trace fills up, and the points that it traces."""
    first, last = np.searchsorted(points, np.array([step, stop], points.dtype), side="right")
    if last - first > capacity:
        return int(points[first + capacity - 1]), slice(first, first + capacity)
    return stop, slice(first, last)


def _check_temperatures(simulation: Simulation, rows: Row, used: slice) -> None:
    """A user's schedule can only be checked as its values are computed."""
    if isinstance(simulation.annealer.cooling, Logarithmic | Constant):
        return
    [temperatures] = jax.tree.leaves(rows.coefficients.temperature)
    simulation.annealer.check_temperatures(np.asarray(temperatures)[used])


class _Pace:
    """Adjusts the steps in a chunk until it takes `_CHUNK_SECONDS`."""

    def __init__(self, steps: float) -> None:
        self.steps = max(1, int(steps))

    @contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        started = time.perf_counter()
        yield
        fitting = steps * _CHUNK_SECONDS / max(time.perf_counter() - started, 1e-9)
        self.steps = max(1, int(min(fitting, 8 * self.steps)))


def run_traced(
    plan: Plan, simulation: Simulation, replicas: Replica, steps: range, points: np.ndarray
) -> Outcome:
    """The same as loops of static length, which JAX can batch and differentiate."""
    lanes = len(replicas.best_value)
    cell_of_lane = jnp.arange(lanes) % plan.recipe.cells
    all_lanes = scan.Lanes(simulation, cell_of_lane, devices.platform() == "cpu")

    def chunk(carried: Outcome, first: Any, length: int) -> Outcome:
        rows = table.tabulate(simulation.annealer, first, length, plan.recipe)
        slots = table.slots(points, rows.step + 1)
        return all_lanes.take_steps(rows, slots, (0, length), carried)

    length = _chunk_length(len(steps), plan.window)
    whole, rest = divmod(len(steps), length)
    # Reverse mode keeps only the state between chunks, and computes each chunk again.
    rematerialized = jax.checkpoint(chunk, static_argnums=(2,), prevent_cse=False)
    carried = lax.fori_loop(
        0,
        whole,
        lambda i, carried: rematerialized(carried, jnp.int32(steps.start + i * length), length),
        (replicas, scan.empty_trace(plan.loop.outputs, len(points), lanes)),
    )
    replicas, trace = chunk(carried, np.int32(steps.stop - rest), rest) if rest else carried
    return replicas, [leaf[:-1] for leaf in trace]


def _chunk_length(steps: int, window: int) -> int:
    """Near √steps, for reverse mode's memory. A divisor spares compiling a last, short chunk."""
    longest = min(window, steps, max(256, math.isqrt(steps)))
    return next((n for n in range(longest, longest // 8, -1) if steps % n == 0), longest)
