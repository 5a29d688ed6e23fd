"""An ensemble's mean as a JAX function whose derivatives are paired differences."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from annealjax import checks, noise
from annealjax.engine.problem import Problem, interacting
from annealjax.engine.record import Record
from annealjax.methods import Annealer, Interaction, Scheduled
from annealjax.tuning import differences, hyperparameters
from annealjax.tuning.trials import Measure, Scores, Trial

_ONLY_THE_ANNEALER = (
    "expectation has slopes only in the annealer's numbers and schedule, "
    "and not in the start, args, or anything that the objective or the measure closes over"
)


def expectation(
    fun: Callable[..., Any],
    x0: Any,
    annealer: Annealer,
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
    width: float = 0.1,
    directions: int | None = None,
    backend: str = "auto",
) -> Array:
    """The ensemble's mean of a measure, whose `jax.grad` and `jax.jvp` are paired differences.

    It is differentiable with respect to anything that the annealer's numbers or its schedule are
    computed from. The arguments are those of `sensitivity`.
    """
    problem = Problem(fun, x0, replicas, key, args, init, state, bounds, record)
    annealer = interacting(annealer, interaction)
    trial = Trial(problem, steps, measure, backend, annealer.group_size)
    width = hyperparameters.fraction(width)
    directions = None if directions is None else checks.count("directions", directions, 2)

    @eqx.filter_custom_jvp
    def mean(annealer: Annealer, numbers: dict[str, Any]) -> Array:
        return trial.changed(**numbers).scores(annealer).values.mean()

    @mean.def_jvp
    def rule(inputs: tuple, tangents: tuple) -> tuple[Array, Array]:
        if jax.tree.leaves(tangents[1]):
            raise TypeError(_ONLY_THE_ANNEALER)
        moving = jax.tree.map(lambda _, tangent: tangent is not None, inputs[0], tangents[0])
        centre, rest = eqx.partition(inputs[0], moving)
        centre = differences.first_order_only(jax.tree.map(jnp.asarray, centre))
        slopes = _slopes(trial.changed(**inputs[1]), centre, rest, width, directions)
        pairs = zip(jax.tree.leaves(slopes), jax.tree.leaves(tangents), strict=True)
        value = mean(eqx.combine(centre, rest), inputs[1])
        return value, jnp.asarray(sum(jnp.sum(slope * each) for slope, each in pairs), value.dtype)

    numbers = {"x0": x0, "args": args, "init": init, "state": state, "bounds": bounds}
    try:
        return mean(
            trial.prepared(annealer), numbers | {"key": noise.key_words(key), "record": record}
        )
    except jax.errors.UnexpectedTracerError as error:
        raise TypeError(_ONLY_THE_ANNEALER) from error


def _slopes(trial: Trial, centre: Any, rest: Any, width: float, directions: int | None) -> Any:
    """The mean's gradient in the leaves of `centre`; `rest` holds the annealer's other leaves."""

    def evaluate(varied: Any, cells: int, streams: Any) -> Scores:
        return trial.scores(eqx.combine(rest, varied), cells, streams)

    widths = hyperparameters.half_widths(_scales(centre, rest, trial.steps), width, directions)
    found = differences.paired(evaluate, centre, widths, directions, trial.problem.key)
    return jax.tree.map(lambda samples: samples.mean(axis=0), found.samples)


def _scales(centre: Any, rest: Any, steps: int) -> Any:
    scale = partial(hyperparameters.natural_scale, eqx.combine(centre, rest), steps)
    scales = jax.tree.map_with_path(
        lambda path, leaf: scale(getattr(path[-1], "name", ""), leaf), centre
    )
    if not isinstance(centre.cooling, Scheduled) or not jax.tree.leaves(centre.cooling):
        return scales
    schedule = hyperparameters.schedule_scale(
        lambda arrays: eqx.combine(arrays, rest.cooling.temperature),
        centre.cooling.temperature,
        steps,
    )
    return scales.with_leaves(temperature=schedule)
