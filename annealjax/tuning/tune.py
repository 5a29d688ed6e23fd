"""`tune`: gradient steps on hyperparameters, with slopes from paired differences."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jax import Array

from annealjax import checks, noise
from annealjax.engine.problem import Problem, interacting
from annealjax.engine.record import Record
from annealjax.loops.cells import PerCell, is_per_cell
from annealjax.methods import Annealer, Interaction, Knots
from annealjax.progress import Progress
from annealjax.sweeps.statistics import mean_interval, wilson_interval
from annealjax.sweeps.success import Success
from annealjax.tuning import differences, hyperparameters
from annealjax.tuning.coordinates import Coordinates
from annealjax.tuning.journal import Journal, Round
from annealjax.tuning.trials import Measure, Scores, Trial

# With more parameters than this, a step differences this many random directions.
_MOST_PAIRS = 8


class Estimate(NamedTuple):
    """A mean with its 95% interval, and how many of its replicas diverged."""

    mean: float
    low: float
    high: float
    diverged: int


class Tuned(NamedTuple):
    """The outcome of `tune`. `before` and `after` come from noise that the search never saw."""

    annealer: Annealer
    """The tuned annealer, or the one given if that was not beaten."""
    before: Estimate
    after: Estimate
    improved: bool
    history: xr.Dataset
    """For each iteration: its setting, the `score` around it, and the runs that `failed`."""


def tune(
    fun: Callable[..., Any],
    x0: Any,
    annealer: Annealer,
    names: str | Iterable[str],
    *,
    steps: int,
    replicas: int | None = None,
    key: Any = 0,
    args: Any = (),
    init: Any = None,
    state: Mapping[str, Any] | None = None,
    bounds: Any = None,
    record: Record | Mapping[str, Any] | None = None,
    interaction: Interaction | None = None,
    measure: Measure = "value",
    iterations: int = 20,
    optimizer: optax.GradientTransformation | None = None,
    width: float = 0.3,
    directions: int | None = None,
    knots: int | None = None,
    test_replicas: int | None = None,
    backend: str = "auto",
    progress: bool | None = None,
    out: str | os.PathLike | None = None,
) -> Tuned:
    """Raise the rate of a `Success`, or lower the mean of any other measure.

    The search moves the logarithms of positive numbers, and a factor of the matrix that keeps
    A + Aᵀ positive definite. Each iteration has new noise.

    Args:
        names: The keywords to tune, such as "energy" and "friction".
        iterations: How many gradient steps to take.
        optimizer: Any optax optimizer; by default Adam, with a rate that decays from 0.4.
        width: The half-width of a difference, in those logarithms.
        directions: Random directions for each step; by default used above 8 parameters.
        knots: Learn "temperature" as a schedule through this many knots, starting on the
            annealer's own cooling.
        test_replicas: The replicas that compare before and after; 8 times `replicas` unless given.
        out: A file that keeps each iteration, and from which the same call goes on.

    The other arguments are those of `sensitivity`.
    """
    problem = Problem(fun, x0, replicas, key, args, init, state, bounds, record)
    annealer = interacting(annealer, interaction)
    trial = Trial(problem, steps, measure, backend, annealer.group_size)
    tuner = Tuner(
        trial, annealer, names, iterations, optimizer, width, directions, knots, test_replicas
    )
    with Progress("tuning", tuner.work, progress) as bar:
        return tuner.run(bar, Journal(None if out is None else Path(out).expanduser()))


class Tuner:
    """A search whose settings have all been checked."""

    def __init__(
        self,
        trial: Trial,
        annealer: Annealer,
        names: str | Iterable[str],
        iterations: int,
        optimizer: optax.GradientTransformation | None,
        width: float,
        directions: int | None,
        knots: int | None,
        test_replicas: int | None,
    ) -> None:
        self.trial, self.given, self.width = trial, annealer, float(checks.positive("width", width))
        self.iterations = checks.count("iterations", iterations)
        self.optimizer = optax.with_extra_args_support(optimizer or _adam(self.iterations))
        self.start = annealer if knots is None else _with_knots(annealer, knots, trial.steps)
        self.prepared = trial.prepared(self.start)
        self.coordinates = Coordinates(self.prepared, names, trial.steps)
        if knots is not None and "temperature" not in self.coordinates.start:
            raise ValueError("knots are for learning the schedule: add 'temperature' to the names")
        size = sum(leaf.size for leaf in jax.tree.leaves(self.coordinates.start))
        directions = _MOST_PAIRS if directions is None and size > _MOST_PAIRS else directions
        self.directions = None if directions is None else checks.count("directions", directions)
        self.pairs = self.directions or size
        usual = trial.replicas * (1 if trial.layout.is_batch(trial.problem.init) else 8)
        self.test_replicas = checks.count(
            "test_replicas", usual if test_replicas is None else test_replicas, 2 * trial.group
        )
        trial.changed(replicas=self.test_replicas)
        self.sign = -1 if isinstance(trial.measure, Success) else 1

    @property
    def work(self) -> int:
        """The replica-steps of the search and of the comparison."""
        search = self.iterations * self.pairs * self.trial.replicas
        return 2 * (search + self.test_replicas) * self.trial.steps

    def run(self, progress: Progress, journal: Journal) -> Tuned:
        """Search, and then compare the result with the start."""
        point, history = self._search(progress, journal)
        found = self._annealer(point)
        test = self._fresh(0, replicas=self.test_replicas)
        old, new = (test.scores(each, progress=progress) for each in (self.given, found))
        before, after = self._estimate(old), self._estimate(new)
        if np.isnan(before.mean) and not before.diverged:
            raise ValueError("the measure is NaN for some replica that did not diverge")
        improved = self._is_better(new, old)
        result = (found, before, after) if improved else (self.given, before, before)
        return Tuned(*result, improved, history)

    def _search(self, progress: Progress, journal: Journal) -> tuple[Any, xr.Dataset]:
        point, rows = self.coordinates.start, []
        state = self.optimizer.init(point)
        for iteration in range(self.iterations):
            run = partial(self._round, point, iteration, progress)
            slope, score, failed = journal.round(iteration, point, run)
            # The stand-in for a diverged replica's value steers the search, but is no result.
            shown = np.nan if failed and isinstance(self.trial.measure, str) else score
            rows.append(
                {"score": shown, "failed": failed, "setting": self.coordinates.natural(point)}
            )
            updates, state = self.optimizer.update(slope, state, point, value=self.sign * score)
            point = self.coordinates.limited(optax.apply_updates(point, updates))
        return point, _history(rows)

    def _fresh(self, round_: int, **changes: Any) -> Trial:
        key = noise.jax_key(noise.key_words(self.trial.problem.key))
        return self.trial.changed(key=jax.random.fold_in(key, round_), **changes)

    def _round(self, point: Any, iteration: int, progress: Progress) -> Round:
        trial = self._fresh(iteration + 1)

        def evaluate(varied: Any, cells: int, streams: Any) -> Scores:
            stacked = jax.tree.map(lambda node: node.values, varied, is_leaf=is_per_cell)
            natural = jax.tree.map(PerCell, jax.vmap(self.coordinates.natural, -1, -1)(stacked))
            scores = trial.scores(
                hyperparameters.substituted(self.prepared, natural), cells, streams, progress
            )
            return scores._replace(values=_penalized(scores.values))

        widths = jax.tree.map(partial(jnp.full_like, fill_value=self.width), point)
        found = differences.paired(evaluate, point, widths, self.directions, trial.problem.key)
        slope = jax.tree.map(lambda x: self.sign * x.mean(axis=0), found.samples)
        return Round(slope, found.scores.values.mean(), int(found.scores.diverged.sum()))

    def _annealer(self, point: Any) -> Annealer:
        changes = self.coordinates.natural(point)
        if callable(self.start.settings.get("temperature")) and "temperature" in changes:
            changes["temperature"] = eqx.combine(
                changes["temperature"], self.start.settings["temperature"]
            )
        return self.start.replace(**changes)

    def _estimate(self, scores: Scores) -> Estimate:
        values = np.asarray(scores.values, float).ravel()
        is_rate = self.sign < 0
        low, high = wilson_interval(values.sum(), len(values)) if is_rate else mean_interval(values)
        return Estimate(float(values.mean()), float(low), float(high), int(scores.diverged.sum()))

    def _is_better(self, new: Scores, old: Scores) -> bool:
        """Whether the same replicas gain more than chance explains, at the 95% level.

        A mean is NaN if a replica diverged, and then fewer divergences are better.
        """
        changes = self.sign * (np.asarray(new.values, float) - np.asarray(old.values, float))
        if np.isnan(changes).any():
            changes = np.asarray(new.diverged, float) - np.asarray(old.diverged, float)
        return bool(mean_interval(changes.ravel())[1] < 0)


def _adam(iterations: int) -> optax.GradientTransformation:
    """With little momentum, since the steps are few and long."""
    adam = optax.adam(optax.cosine_decay_schedule(0.4, iterations), b1=0.5)
    return optax.chain(optax.GradientTransformation(lambda _: 0.0, _in_units_of_the_first), adam)


def _in_units_of_the_first(slopes: Any, unit: Any, params: Any = None) -> tuple[Any, Any]:
    """Adam's epsilon and its squares suit slopes of order 1, whatever the measure's units."""
    unit = unit or max(float(abs(leaf).max()) for leaf in jax.tree.leaves(slopes))
    return jax.tree.map(lambda leaf: leaf / (unit or 1), slopes), unit


def _with_knots(annealer: Annealer, count: int, steps: int) -> Annealer:
    """Knots on the annealer's own cooling, closest at the start, where it changes fastest."""
    places = np.unique(np.round(steps * np.linspace(0, 1, checks.count("knots", count, 2)) ** 2))
    temperatures = [annealer.temperature(np.int32(step)) for step in places]
    return annealer.replace(temperature=Knots(places.astype(int).tolist(), temperatures))


def _penalized(values: Array) -> Array:
    """A run with no score counts as worse than any other, so the search moves away from it."""
    finite = jnp.isfinite(values)
    worst = jnp.max(values, where=finite, initial=-np.inf)
    best = jnp.min(values, where=finite, initial=np.inf)
    return jnp.where(finite, values, jnp.where(finite.any(), 2 * worst - best, 0))


def _history(rows: list[dict[str, Any]]) -> xr.Dataset:
    columns, variables = jax.tree.map(lambda *values: np.stack(values), *rows), {}
    for path, values in jax.tree.leaves_with_path(columns):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        own = [f"{name}.axis_{index}" for index in range(values.ndim - 1)]
        variables[name] = xr.Variable(["iteration", *own], values)
    return xr.Dataset(variables, {"iteration": np.arange(len(rows))})
