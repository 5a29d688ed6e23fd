"""Derivatives of an ensemble's mean with respect to hyperparameters.

Differentiating through a run follows each trajectory, and cannot see replicas changing wells: at
useful horizons it gives the wrong sign with a small error bar. Paired differences can see them.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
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
from annealjax.tuning import differences, hyperparameters
from annealjax.tuning.differences import Differences
from annealjax.tuning.trials import Measure, Scores, Trial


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
    width: float | None = None,
    directions: int | None = None,
    backend: str = "auto",
    progress: bool | None = None,
) -> dict[str, Slope]:
    """The derivative of the mean of a measure with respect to each named hyperparameter.

    Args:
        measure: "value", "best_value", a `Success`, or a function from a `Run` to one number for
            each replica or group. The first two are NaN if any replica diverges.
        estimator: "paired" differences on shared noise, or "pathwise" differentiation through the
            run, which is right only if no replica changes wells.
        width: The half-width of a difference, relative to the hyperparameter; 0.1 unless given.
        directions: Move all entries at once along this many random directions, each with
            `replicas` replicas, rather than running two ensembles for each entry.

    The other arguments are those of `anneal`.
    """
    problem = Problem(fun, x0, replicas, key, args, init, state, bounds, record)
    annealer = interacting(annealer, interaction)
    trial = Trial(problem, steps, measure, backend, annealer.group_size)
    annealer = trial.prepared(annealer)
    centre = hyperparameters.chosen(annealer, names)
    if checks.choice("estimator", estimator, ["paired", "pathwise"]) == "pathwise":
        if width is not None or directions is not None:
            raise ValueError("width and directions have no effect on the pathwise estimator")
        return _summarized(_pathwise(trial, annealer, centre), jax.tree.map(np.zeros_like, centre))
    width, directions = checked_steps(0.1 if width is None else width, directions)
    if directions is None:
        checks.count("replicas, for a standard error,", trial.replicas, 2 * trial.group)
    centre = differences.first_order_only(centre)
    scales = hyperparameters.scales(annealer, trial.steps, centre)
    widths = hyperparameters.half_widths(scales, width, directions)
    pairs = directions or sum(leaf.size for leaf in jax.tree.leaves(centre))
    with Progress("differencing", 2 * pairs * trial.replicas * trial.steps, progress) as bar:

        def evaluate(parameters: Any, cells: int, streams: Any) -> Scores:
            return trial.scores(
                hyperparameters.substituted(annealer, parameters), cells, streams, bar
            )

        return _summarized(differences.paired(evaluate, centre, widths, directions, key), widths)


def checked_steps(width: Any, directions: Any) -> tuple[float, int | None]:
    """The width and the number of directions of some differences."""
    if checks.positive("width", width) >= 1:
        raise ValueError(f"width is a fraction of the hyperparameter, so below 1; got {width}")
    return float(width), None if directions is None else checks.count("directions", directions, 2)


def _pathwise(trial: Trial, annealer: Annealer, centre: dict[str, Any]) -> Differences:
    if not isinstance(trial.measure, str) and not callable(trial.measure):
        raise ValueError("success is a step function, so its pathwise derivative is always 0")
    if annealer.interaction or annealer.dynamics.is_adjusted:
        raise ValueError(
            "a pathwise derivative cannot see copies, swaps or rejections: use 'paired'"
        )

    def values(parameters: dict[str, Any]) -> tuple[Array, Scores]:
        scores = trial.scores(hyperparameters.substituted(annealer, parameters))
        # The product carries the NaN of a diverged replica into its slope.
        return (scores.values * jnp.where(jnp.isnan(scores.values), np.nan, 1))[:, 0], scores

    return Differences(*jax.jit(jax.jacfwd(values, has_aux=True))(centre))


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
