"""What a run keeps beyond its final and best points: means, a first hit and a trace."""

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
    """One replica after a step, as `first_hit` and `trace` functions see it.

    Its `position`, `value`, `best_position`, `best_value` and `diverged` are those of a `Run`, for
    this one replica so far. `step` counts the steps taken, and `temperature` is T at that count.
    """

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
        average: What to average over the steps, given as for `trace`.
        burn_in: Leave so many first steps out of that average.
    """

    tail_mean: int | None = None
    first_hit: Callable[[Snapshot], Any] | float | None = None
    trace: Callable[[Snapshot], Any] | str | Sequence[str] | bool = False
    every: int | None = None
    at: Sequence[int] | None = None
    average: Callable[[Snapshot], Any] | str | Sequence[str] | None = None
    burn_in: int | None = None

    def __post_init__(self) -> None:
        for name in ("tail_mean", "every"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.count(name, getattr(self, name)))
        if self.burn_in is not None:
            object.__setattr__(self, "burn_in", checks.count("burn_in", self.burn_in, 0))
            if not self.average:
                raise ValueError("burn_in belongs to an average: also give one, as average='value'")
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
    """One replica's running records. Each sum carries its own rounding error."""

    tail_sum: Array | None = None
    tail_error: Array | None = None
    first_hit: Array | None = None
    total: Any = None
    total_error: Any = None


class Recorder(eqx.Module):
    """A `Record` made ready for a run. Its functions take snapshots with flat positions."""

    tail_start: Any
    condition: tracing.Traced | None
    observation: tracing.Traced | None
    burn_in: Any
    term: tracing.Traced | None

    @classmethod
    def of(cls, record: Record, layout: Layout, example: Callable[[], Snapshot]) -> "Recorder":
        """Trace the record's functions on snapshots shaped like `example()`."""

        def traced(name: str, function: Callable[[Snapshot], Any]) -> tracing.Traced:
            return on_flat_snapshots(name, function, layout, example())

        def term(snapshot: Snapshot) -> Any:
            observed = _observation("average", record.average)(snapshot)
            return jax.tree.map(lambda leaf: jnp.asarray(leaf, layout.dtype), observed)

        hit = record.first_hit
        return cls(
            None if record.tail_mean is None else np.zeros((), np.int32),
            None if hit is None else traced("first_hit", _hit(hit, layout.dtype)),
            traced("trace", _observation("trace", record.trace)) if record.trace else None,
            np.asarray(record.burn_in or 0, np.int32) if record.average else None,
            traced("average", term) if record.average else None,
        )

    @property
    def takes_snapshots(self) -> bool:
        """Whether any function of the user's is called at each step."""
        return any(each is not None for each in (self.condition, self.observation, self.term))

    def start(self, snapshot: Snapshot) -> Tally:
        """The records of a replica that has not moved yet."""
        zeros = None if self.tail_start is None else jnp.zeros_like(snapshot.position)
        total = self.term and jax.tree.map(jnp.zeros_like, self.term.shapes)
        return Tally(zeros, zeros, self._first_hit(jnp.int32(-1), snapshot), total, total)

    def update(self, tally: Tally, snapshot: Snapshot) -> Tally:
        """The records after one more step."""
        tail, totals = tally[:2], tally[3:]
        if self.tail_start is not None:
            tail = _added(*tail, snapshot.position, snapshot.step > self.tail_start)
        if self.term is not None:
            totals = _added(*totals, self.term(snapshot), snapshot.step > self.burn_in)
        return Tally(*tail, self._first_hit(tally.first_hit, snapshot), *totals)

    def _first_hit(self, previous: Any, snapshot: Snapshot) -> Array | None:
        if self.condition is None:
            return None
        hit = (previous < 0) & ~snapshot.diverged & self.condition(snapshot)
        return jnp.where(hit, snapshot.step, previous)


def _added(totals: Any, errors: Any, values: Any, counts: Array) -> tuple[Any, Any]:
    """Kahan's sum, on pytrees."""
    terms = jax.tree.map(lambda value, error: jnp.where(counts, value, 0) - error, values, errors)
    sums = jax.tree.map(jnp.add, totals, terms)
    return sums, jax.tree.map(lambda new, old, term: (new - old) - term, sums, totals, terms)


def on_flat_snapshots(
    name: str, function: Callable[[Snapshot], Any], layout: Layout, example: Snapshot
) -> tracing.Traced:
    """A user's function of a snapshot, traced for ones whose positions are flat."""
    program = tracing.trace(name, lambda flat: function(_shaped(flat, layout)), example)
    indices.check(name, program, example)
    return program


def reads_value(function: tracing.Traced) -> bool:
    """Whether a function of a flat snapshot depends on the value."""
    return function.reads(Snapshot._fields.index("value"))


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


def _hit(first_hit: Any, dtype: np.dtype) -> Callable[[Snapshot], Array]:
    if callable(first_hit):
        return as_condition("first_hit", first_hit)
    # As an array with an axis, the level is data of the program and never recompiles it.
    level = checks.finite("first_hit", first_hit).astype(dtype).reshape(1)
    return lambda snapshot: (snapshot.value[None] <= level)[0]


def as_condition(name: str, function: Callable[[Snapshot], Any]) -> Callable[[Snapshot], Array]:
    """A user's function, which must say yes or no."""

    def condition(snapshot: Snapshot) -> Array:
        holds = jnp.asarray(function(snapshot))
        if holds.shape or holds.dtype != bool:
            raise TypeError(f"{name} must return one bool, got {jax.typeof(holds).str_short()}")
        return holds

    return condition


def _observation(keyword: str, trace: Any) -> Callable[[Snapshot], Any]:
    def observe(snapshot: Snapshot) -> Any:
        if callable(trace):
            return trace(snapshot)
        if isinstance(trace, str):
            return snapshot.field(trace)
        names = ["position", "value", *snapshot.state] if trace is True else trace
        return {name: snapshot.field(name) for name in names}

    if isinstance(trace, numbers.Number) and trace is not True:
        hint = f"trace=True, every={trace}" if keyword == "trace" else "average='value'"
        raise TypeError(f"{keyword} says what to {keyword}, not how often: try {hint}")
    return lambda snapshot: jax.tree.map(
        _storable, eqx.filter(observe(snapshot), eqx.is_array_like)
    )


def _storable(leaf: Any) -> Any:
    """NumPy's files and netCDF have no bfloat16 or 8-bit floats, and float32 holds them exactly."""
    dtype = jnp.result_type(leaf)
    is_foreign = jnp.issubdtype(dtype, jnp.floating) and not np.issubdtype(dtype, np.floating)
    return leaf.astype(np.float32) if is_foreign else leaf
