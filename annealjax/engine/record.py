"""What a run keeps beyond its final and best points: a tail mean, a first hit and a trace."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks, tracing
from annealjax.problem import indices
from annealjax.problem.positions import Layout


class Snapshot(NamedTuple):
    """One replica after a step, as `first_hit` and `trace` functions see it."""

    step: Array
    temperature: Array
    position: Any
    value: Array
    best_position: Any
    best_value: Array
    diverged: Array
    state: dict[str, Any]
    """The dynamics' own variables."""

    @property
    def velocity(self) -> Any:
        """Y, shaped like the position."""
        return self.field("velocity")

    @property
    def memory(self) -> Array:
        """Z: one row of n for each row of a block, or m numbers for a dense matrix."""
        return self.field("memory")

    def field(self, name: str) -> Any:
        """A field or a variable of the dynamics, by name."""
        available = {key: getattr(self, key) for key in self._fields[:-1]} | self.state
        return available[checks.choice("field to record", name, available)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """Extras to record. `record=` also takes a dict of these keywords.

    Attributes:
        tail_mean: Average the position over this many last steps.
        first_hit: Find the first step at which a function of a `Snapshot` is true. A number
            means that the value is at or below it.
        trace: What to trace: a field of `Snapshot`, a list of them, any function of a
            `Snapshot`, or True for the position, the value and the dynamics' variables.
        every: Trace at step 0 and every multiple of this; 1 unless given.
        at: Trace at just these steps instead.
    """

    tail_mean: int | None = None
    first_hit: Callable[[Snapshot], Any] | float | None = None
    trace: Callable[[Snapshot], Any] | str | Sequence[str] | bool = False
    every: int | None = None
    at: Sequence[int] | None = None

    def __post_init__(self) -> None:
        for name in ("tail_mean", "every"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.count(name, getattr(self, name)))
        if self.at is not None:
            steps = {checks.count("each step of at", step, 0) for step in np.ravel(self.at)}
            object.__setattr__(self, "at", tuple(sorted(steps)))
        if self.every is not None and self.at is not None:
            raise ValueError("give every or at, and not both")
        if not self.trace and (self.every is not None or self.at is not None):
            raise ValueError("every and at thin a trace: also say what to trace, as trace='value'")

    @classmethod
    def of(cls, record: "Record | Mapping[str, Any] | None") -> "Record":
        """A record from itself, a dict or None."""
        return checks.options("record", cls, record or {})

    def trace_steps(self, first: int, last: int) -> np.ndarray:
        """The steps from `first` to `last`, inclusive, at which to trace."""
        steps = self._traced(first, last)
        if isinstance(steps, range):
            return np.arange(steps.start, steps.stop, steps.step).astype(np.int32)
        return np.array(steps, np.int32)

    def trace_length(self, first: int, last: int) -> int:
        """How many such steps there are."""
        return len(self._traced(first, last))

    def most_points(self, steps: int) -> int:
        """The most points that so many steps in a row can hold."""
        return min(steps, len(self.at) if self.at is not None else -(-steps // (self.every or 1)))

    def _traced(self, first: int, last: int) -> Sequence[int]:
        if not self.trace:
            return []
        if self.at is not None:
            return [step for step in self.at if first <= step <= last]
        every = self.every or 1
        return range(first + -first % every, last + 1, every)


class Tally(NamedTuple):
    """One replica's running records. The tail's sum carries its own rounding error."""

    tail_sum: Array | None = None
    tail_error: Array | None = None
    first_hit: Array | None = None


class Recorder(eqx.Module):
    """A `Record` made ready for a run. Its functions take snapshots with flat positions."""

    tail_start: Any
    condition: tracing.Traced | None
    observation: tracing.Traced | None

    @classmethod
    def of(cls, record: Record, layout: Layout, example: Callable[[], Snapshot]) -> "Recorder":
        """Trace the record's functions on snapshots shaped like `example()`."""

        def traced(name: str, function: Callable[[Snapshot], Any]) -> tracing.Traced:
            flat = example()
            program = tracing.trace(name, lambda flat: function(_shaped(flat, layout)), flat)
            indices.check(name, program, flat)
            return program

        hit = record.first_hit
        return cls(
            None if record.tail_mean is None else np.zeros((), np.int32),
            None if hit is None else traced("first_hit", _condition(hit, layout.dtype)),
            traced("trace", _observation(record.trace)) if record.trace else None,
        )

    @property
    def takes_snapshots(self) -> bool:
        """Whether any function of the user's is called at each step."""
        return self.condition is not None or self.observation is not None

    def start(self, snapshot: Snapshot) -> Tally:
        """The records of a replica that has not moved yet."""
        zeros = None if self.tail_start is None else jnp.zeros_like(snapshot.position)
        return Tally(zeros, zeros, self._first_hit(jnp.int32(-1), snapshot))

    def update(self, tally: Tally, snapshot: Snapshot) -> Tally:
        """The records after one more step."""
        total, error, first_hit = tally
        if self.tail_start is not None and total is not None and error is not None:
            term = jnp.where(snapshot.step > self.tail_start, snapshot.position, 0) - error
            total, error = total + term, ((total + term) - total) - term
        return Tally(total, error, self._first_hit(first_hit, snapshot))

    def _first_hit(self, previous: Any, snapshot: Snapshot) -> Array | None:
        if self.condition is None:
            return None
        hit = (previous < 0) & ~snapshot.diverged & self.condition(snapshot)
        return jnp.where(hit, snapshot.step, previous)


def shaped_state(state: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """The dynamics' variables as users see them: the velocity has the position's structure."""
    return {
        name: layout.moving_part(value) if name == "velocity" else value
        for name, value in state.items()
    }


def _shaped(flat: Snapshot, layout: Layout) -> Snapshot:
    return flat._replace(
        position=layout.unflatten(flat.position),
        best_position=layout.unflatten(flat.best_position),
        state=shaped_state(flat.state, layout),
    )


def _condition(first_hit: Any, dtype: np.dtype) -> Callable[[Snapshot], Array]:
    if not callable(first_hit):
        # As an array with an axis, the level is data of the program and never recompiles it.
        level = checks.finite("first_hit", first_hit).astype(dtype).reshape(1)
        return lambda snapshot: (snapshot.value[None] <= level)[0]

    def condition(snapshot: Snapshot) -> Array:
        holds = jnp.asarray(first_hit(snapshot))
        if holds.shape or holds.dtype != bool:
            raise TypeError(f"first_hit must return one bool, got {jax.typeof(holds).str_short()}")
        return holds

    return condition


def _observation(trace: Any) -> Callable[[Snapshot], Any]:
    def observe(snapshot: Snapshot) -> Any:
        if callable(trace):
            return trace(snapshot)
        if isinstance(trace, str):
            return snapshot.field(trace)
        names = ["position", "value", *snapshot.state] if trace is True else trace
        return {name: snapshot.field(name) for name in names}

    if isinstance(trace, numbers.Number) and trace is not True:
        raise TypeError(f"trace says what to trace, not how often: try trace=True, every={trace}")
    return lambda snapshot: jax.tree.map(
        _storable, eqx.filter(observe(snapshot), eqx.is_array_like)
    )


def _storable(leaf: Any) -> Any:
    """NumPy's files and netCDF have no bfloat16 or 8-bit floats, and float32 holds them exactly."""
    dtype = jnp.result_type(leaf)
    is_foreign = jnp.issubdtype(dtype, jnp.floating) and not np.issubdtype(dtype, np.floating)
    return leaf.astype(np.float32) if is_foreign else leaf
