"""Derivatives of an ensemble's mean with respect to hyperparameters.

Differentiating through a run follows each trajectory, and cannot see replicas changing wells: at
useful horizons it gives the wrong sign with a small error bar. Paired differences can see them.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.engine.problem import Problem, interacting
from annealjax.engine.record import Record
from annealjax.methods import Annealer, Interaction
from annealjax.progress import Progress
from annealjax.tuning import differences
from annealjax.tuning.differences import Differences
from annealjax.tuning.trials import Measure, Scores, Trial
from annealjax.tuning.varied import Varied


class Slope(NamedTuple):
    """A derivative of an ensemble's mean. Its arrays are shaped like the hyperparameter."""

    mean: Any
    stderr: Any
    width: Any
    """How far the hyperparameter was moved to either side; 0 for the pathwise estimator."""
    diverged: int | Array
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
    args: Any = (),
    init: Any = None,
    state: Mapping[str, Any] | None = None,
    bounds: Any = None,
    record: Record | Mapping[str, Any] | None = None,
    interaction: Interaction | None = None,
    measure: Measure = "value",
    estimator: str = "paired",
    width: float | Mapping[str, float] | None = None,
    directions: int | None = None,
    backend: str = "auto",
    progress: bool | None = None,
) -> dict[str, Slope]:
    """The derivative of the mean of a measure with respect to each named keyword or argument.

    Args:
        names: Keywords of the annealer, such as "energy", or the names of some of `args`.
        measure: "value", "best_value", a `Success`, or a function from a `Run` to one number for
            each replica or group. The first two are NaN if any replica diverges.
        estimator: "paired" differences on shared noise, or "pathwise" differentiation through the
            run, which is right only if no replica changes wells.
        width: The half-width of a difference, relative to the hyperparameter; 0.1 unless given.
            For one of `args` it must be given, in that argument's units. A dict gives one for
            each name.
        directions: Move all entries at once along this many random directions, each with
            `replicas` replicas, rather than running two ensembles for each entry.

    The other arguments are those of `anneal`.
    """
    problem = Problem(fun, x0, replicas, key, args, init, state, bounds, record)
    annealer = interacting(annealer, interaction)
    trial = Trial(problem, steps, measure, backend, annealer.group_size)
    varied = Varied(trial, trial.prepared(annealer), names)
    if checks.choice("estimator", estimator, ["paired", "pathwise"]) == "pathwise":
        if width is not None or directions is not None:
            raise ValueError("width and directions have no effect on the pathwise estimator")
        return _summarized(_pathwise(varied), jax.tree.map(np.zeros_like, varied.centre))
    directions = None if directions is None else checks.count("directions", directions, 2)
    if directions is None:
        checks.count("replicas, for a standard error,", trial.replicas, 2 * trial.group)
    centre = differences.first_order_only(varied.centre)
    widths = varied.half_widths(centre, width, directions)
    pairs = directions or sum(leaf.size for leaf in jax.tree.leaves(centre))
    with Progress("differencing", 2 * pairs * trial.replicas * trial.steps, progress) as bar:
        evaluate = partial(varied.scores, progress=bar)
        return _summarized(differences.paired(evaluate, centre, widths, directions, key), widths)


def _pathwise(varied: Varied) -> Differences:
    trial, annealer = varied.trial, varied.annealer
    if not isinstance(trial.measure, str) and not callable(trial.measure):
        raise ValueError("success is a step function, so its pathwise derivative is always 0")
    if annealer.interaction or annealer.dynamics.is_adjusted:
        raise ValueError(
            "a pathwise derivative cannot see copies, swaps or rejections: use 'paired'"
        )

    def values(parameters: dict[str, Any]) -> tuple[Array, Scores]:
        scores = varied.scores(parameters)
        # The product carries the NaN of a diverged replica into its slope.
        return (scores.values * jnp.where(jnp.isnan(scores.values), np.nan, 1))[:, 0], scores

    return Differences(*jax.jit(jax.jacfwd(values, has_aux=True))(varied.centre))


def _summarized(found: Differences, widths: dict[str, Any]) -> dict[str, Slope]:
    """In float64, unless the numbers are being traced."""
    diverged = found.scores.diverged.sum()
    if not checks.is_traced(found):
        diverged, values = int(diverged), found.scores.values
        found, widths = found._replace(samples=_wide(found.samples)), _wide(widths)
        if not np.isfinite(values).all():
            warnings.warn(
                f"{diverged} runs diverged and the measure is not finite for every replica, so "
                "some slopes are NaN; lower step_size, or give a measure that scores such runs",
                RuntimeWarning,
                stacklevel=3,
            )

    def slope(name: str) -> Slope:
        means = jax.tree.map(lambda x: x.mean(axis=0), found.samples[name])
        errors = jax.tree.map(lambda x: x.std(axis=0, ddof=1) / len(x) ** 0.5, found.samples[name])
        return Slope(means, errors, widths[name], diverged)

    return {name: slope(name) for name in widths}


def _wide(tree: dict[str, Any]) -> dict[str, Any]:
    return jax.tree.map(np.float64, tree)
