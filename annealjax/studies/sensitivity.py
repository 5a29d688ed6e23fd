"""Derivatives of an ensemble's mean with respect to hyperparameters.

Differentiating through a run follows each trajectory, and cannot see replicas changing wells: at
useful horizons it gives the wrong sign with a small error bar. Paired differences can see them.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.engine import noise
from annealjax.engine.ensemble import Problem
from annealjax.engine.objective import as_tuple
from annealjax.engine.progress import Progress
from annealjax.methods import Annealer
from annealjax.studies import differences, hyperparameters
from annealjax.studies.differences import Differences
from annealjax.studies.trials import Measure, Scores, Trial

_NEVER_NEGATIVE = ("energy", "temperature", "lift")


class Slope(NamedTuple):
    """A derivative of an ensemble's mean. Its arrays are shaped like the hyperparameter."""

    mean: Any
    stderr: Any
    width: Any
    """How far the hyperparameter was moved to either side; 0 for the pathwise estimator."""
    diverged: int
    """How many of the runs behind it diverged."""


def sensitivity(
    fun: Callable[..., Any],
    x0: Any,
    annealer: Annealer,
    names: str | Iterable[str],
    *,
    steps: int,
    replicas: int | None = None,
    key: Any = 0,
    measure: Measure = "value",
    estimator: str = "paired",
    width: float | None = None,
    directions: int | None = None,
    backend: str = "auto",
    progress: bool | None = None,
    **problem: Any,
) -> dict[str, Slope]:
    """The derivative of the mean of a measure with respect to each named hyperparameter.

    Args:
        measure: "value", "best_value", a `Success`, or a function from a `Run` to one number for
            each replica. The first two are NaN if any replica diverges.
        estimator: "paired" differences on shared noise, or "pathwise" differentiation through the
            run, which is right only if no replica changes wells.
        width: The half-width of a difference, relative to the hyperparameter; 0.1 unless given.
        directions: Move all entries at once along this many random directions, each with
            `replicas` replicas, rather than running two ensembles for each entry.
        problem: `args`, `init`, `state`, `bounds` and `record`, as for `anneal`.
    """
    trial = Trial(Problem(fun, x0, replicas, key, **problem), steps, measure, backend)
    annealer = trial.prepared(annealer)
    centre = hyperparameters.chosen(annealer, names)
    if checks.choice("estimator", estimator, ["paired", "pathwise"]) == "pathwise":
        if width is not None or directions is not None:
            raise ValueError("width and directions have no effect on the pathwise estimator")
        return _summarized(_pathwise(trial, annealer, centre), jax.tree.map(np.zeros_like, centre))
    width, directions = _checked_steps(0.1 if width is None else width, directions)
    if directions is None:
        checks.count("replicas, for a standard error,", trial.replicas, 2)
    for name in centre.keys() & _NEVER_NEGATIVE:
        if eqx.is_array(centre[name]) and centre[name] == 0:
            raise ValueError(f"{name} is 0, so it cannot be moved to both sides")
    widths = {
        name: differences.half_widths(name, centre[name], width, directions) for name in centre
    }
    pairs = directions or sum(leaf.size for leaf in jax.tree.leaves(centre))
    with Progress("differencing", 2 * pairs * trial.replicas * trial.steps, progress) as bar:

        def evaluate(parameters: Any, cells: int, streams: Any) -> Scores:
            return trial.scores(
                hyperparameters.substituted(annealer, parameters), cells, streams, bar
            )

        return _summarized(differences.paired(evaluate, centre, widths, directions, key), widths)


def _checked_steps(width: Any, directions: Any) -> tuple[float, int | None]:
    if checks.positive("width", width) >= 1:
        raise ValueError(f"width is a fraction of the hyperparameter, so below 1; got {width}")
    return float(width), None if directions is None else checks.count("directions", directions, 2)


def _pathwise(trial: Trial, annealer: Annealer, centre: dict[str, Any]) -> Differences:
    if not isinstance(trial.measure, str) and not callable(trial.measure):
        raise ValueError("success is a step function, so its pathwise derivative is always 0")

    def values(parameters: dict[str, Any]) -> tuple[Array, Scores]:
        scores = trial.scores(hyperparameters.substituted(annealer, parameters))
        # The product carries the NaN of a diverged replica into its slope.
        return (scores.values * jnp.where(jnp.isnan(scores.values), np.nan, 1))[:, 0], scores

    return Differences(*jax.jit(jax.jacfwd(values, has_aux=True))(centre))


def _summarized(found: Differences, widths: dict[str, Any]) -> dict[str, Slope]:
    diverged = int(found.scores.diverged.sum())
    if diverged and not np.isfinite(found.scores.values).all():
        warnings.warn(
            f"{diverged} runs diverged, so some slopes are NaN; lower step_size, or give a measure "
            "that scores such runs",
            RuntimeWarning,
            stacklevel=3,
        )

    def slope(name: str) -> Slope:
        samples = jax.tree.map(np.float64, found.samples[name])
        means = jax.tree.map(partial(np.mean, axis=0), samples)
        errors = jax.tree.map(lambda x: x.std(axis=0, ddof=1) / np.sqrt(len(x)), samples)
        return Slope(means, errors, jax.tree.map(np.float64, widths[name]), diverged)

    return {name: slope(name) for name in widths}


def expectation(
    fun: Callable[..., Any],
    x0: Any,
    annealer: Annealer,
    *,
    steps: int,
    replicas: int | None = None,
    key: Any = 0,
    args: Any = (),
    measure: Measure = "value",
    width: float = 0.1,
    directions: int | None = None,
    backend: str = "auto",
    **problem: Any,
) -> Array:
    """The ensemble's mean of a measure, whose `jax.grad` and `jax.jvp` are paired differences.

    It is differentiable with respect to anything that the annealer's numbers, its schedule or
    `args` are computed from. The arguments are those of `sensitivity`.
    """
    trial = Trial(Problem(fun, x0, replicas, key, **problem), steps, measure, backend)
    width, directions = _checked_steps(width, directions)

    def scores(inputs: tuple, cells: int = 1, streams: Any = 0) -> Scores:
        annealer, args, (x0, words, problem) = inputs
        return trial.changed(x0=x0, key=words, args=args, **problem).scores(
            annealer, cells, streams
        )

    @eqx.filter_custom_jvp
    def mean(*inputs: Any) -> Array:
        return scores(inputs).values.mean()

    @mean.def_jvp
    def rule(inputs: tuple, tangents: tuple) -> tuple[Array, Array]:
        if jax.tree.leaves(tangents[2]):
            raise TypeError("expectation has no slope in the start or the bounds; put them in args")
        moving = jax.tree.map(lambda _, tangent: tangent is not None, inputs, tangents)
        centre, rest = eqx.partition(inputs, moving)

        def evaluate(varied: Any, cells: int, streams: Any) -> Scores:
            return scores(eqx.combine(rest, varied), cells, streams)

        widths = jax.tree.map_with_path(
            lambda path, leaf: differences.half_widths(
                getattr(path[-1], "name", ""), leaf, width, directions
            ),
            centre,
        )
        samples = differences.paired(evaluate, centre, widths, directions, inputs[2][1]).samples
        pairs = zip(jax.tree.leaves(samples), jax.tree.leaves(tangents), strict=True)
        value = mean(*inputs)
        change = sum(jnp.sum(sample.mean(axis=0) * tangent) for sample, tangent in pairs)
        return value, jnp.asarray(change, value.dtype)

    return mean(trial.prepared(annealer), as_tuple(args), (x0, noise.key_words(key), problem))
