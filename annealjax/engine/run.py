"""`anneal` and `resume`, and the `Run` that they return."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.problem import Problem, interacting
from annealjax.engine.record import Record
from annealjax.loops import choice
from annealjax.methods import Annealer, Interaction, interactions
from annealjax.progress import Progress


class Run(eqx.Module):
    """The outcome of `anneal`. The leading axis of each array is the replica.

    Attributes:
        position, value: Where each replica ended, or its last sound point if it diverged.
        best_position, best_value: The lowest point of the objective that it visited.
        diverged, diverged_step: Whether it blew up, and at which step; -1 if it did not.
        state: The dynamics' variables, such as "velocity" and "memory".
        tail_mean: The mean position over the last steps, if recorded.
        first_hit: The first step at which the condition held, or -1, if recorded.
        trace: The traced values, with an axis for `trace_steps` after the replica's, if recorded.
        average: The mean over the steps of what `Record.average` names.
        acceptance_rate: Under `metropolis=True`, the share of steps that were accepted.

    An interaction adds arrays whose leading axis is the group.

    Attributes:
        log_partition: ln Z at the last temperature less ln Z at the first, from `Resample`.
        effective_size: The least (Σw)²/Σw² of the weights w at any resampling.
        families: How many of the first replicas still have descendants.
        swap_rate: For each rung of an `Exchange` but the last, how often it swapped with the next.
        round_trips: How often a point went from the coldest rung to the hottest and back.
    """

    position: Any
    value: Array
    best_position: Any
    best_value: Array
    diverged: Array
    diverged_step: Array
    state: dict[str, Any]
    tail_mean: Any
    first_hit: Array | None
    trace: Any
    average: Any
    acceptance_rate: Array | None
    ensemble: Ensemble = eqx.field(repr=False)
    log_partition: Array | None = None
    effective_size: Array | None = None
    families: Array | None = None
    swap_rate: Array | None = None
    round_trips: Array | None = None

    @classmethod
    def of(cls, ensemble: Ensemble) -> "Run":
        """An ensemble as users see it."""
        fields, size = ensemble.results(), ensemble.simulation.annealer.group_size
        for name in fields.keys() & interactions.RESULTS:
            fields[name] = interactions.for_each_group(name, fields[name], size)
        fields = fields if checks.is_traced(fields) else jax.device_put(fields)
        for name in ("position", "best_position", "tail_mean"):
            fields[name] = None if fields[name] is None else ensemble.layout.whole(fields[name])
        return cls(**fields, ensemble=ensemble)

    @property
    def steps(self) -> int:
        """The steps taken, including those before any `resume`."""
        return self.ensemble.step

    @property
    def trace_steps(self) -> np.ndarray:
        """The step count at each point of the trace."""
        return self.ensemble.record.trace_steps(0, self.steps)

    @property
    def backend(self) -> str:
        """Which backend ran: "fused" or "scan"."""
        return self.ensemble.chosen.backend

    @property
    def backend_reason(self) -> str:
        """Why that backend ran."""
        return self.ensemble.chosen.reason

    @property
    def best(self) -> tuple[Any, Array]:
        """The lowest point that a sound replica visited, and its value.

        Diverged replicas count only if there are no others: one may have run off downhill.
        """
        # NumPy spares JAX compiling each operation.
        parts = self.diverged, self.best_value, self.ensemble.replicas.best_position
        xp = jnp if checks.is_traced(parts) else np
        diverged, values, positions = map(xp.asarray, parts)
        excluded = diverged & ~diverged.all(axis=-1, keepdims=True)
        winner = xp.argmin(xp.where(excluded, xp.inf, values), axis=-1, keepdims=True)
        position = xp.take_along_axis(positions, winner[..., None], axis=-1)[..., 0]
        value, layout = xp.take_along_axis(values, winner, axis=-1)[..., 0], self.ensemble.layout
        position, value = jax.device_put((layout.moving_part(position), value))
        return layout.whole(position), value


def anneal(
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
    backend: str = "auto",
    progress: bool | None = None,
) -> Run:
    """Anneal an ensemble of replicas on `fun`.

    Its derivatives follow each trajectory, and miss replicas changing wells. For the slope of an
    ensemble's mean, use `sensitivity` or `expectation`.

    Args:
        fun: `fun(x, *args)`, any JAX function from an array or pytree to a number.
        x0: One position. It sets the shape and the precision, and is every replica's start.
        annealer: A method with its hyperparameters, such as `aj.gle(step_size=0.02, energy=1)`.
        steps: How many steps to take.
        replicas: How many replicas; 1, one group, or the size of an `init` batch, unless given.
        key: An integer seed or a JAX key.
        args: More arguments for `fun`. New values do not recompile.
        init: A start for each replica: a function `key -> position`, or a batch of positions.
        state: Starting values for the dynamics' "velocity" or "memory", in place of zero.
        bounds: Reflecting walls: (low, high) pairs as in scipy, or a `Bounds`.
        record: A `Record`, or a dict of its keywords, for means, a first hit or a trace.
        interaction: A `Resample` or an `Exchange`. Without one, the replicas are independent.
        backend: "fused", "scan", or "auto" to fuse when that is possible and worth it.
        progress: Whether to show a progress bar; by default, for long runs on a terminal.
    """
    steps, backend = checks.count("steps", steps), checks.choice("backend", backend, choice.NAMES)
    problem = Problem(fun, x0, replicas, key, args, init, state, bounds, record)
    ensemble = Ensemble.start(problem, interacting(annealer, interaction), backend=backend)
    return _run(ensemble, steps, backend, progress)


def resume(run: Run, *, steps: int, progress: bool | None = None) -> Run:
    """Continue a run for more steps. The result equals that of one uninterrupted run."""
    return _run(run.ensemble, checks.count("steps", steps), run.backend, progress)


def _run(ensemble: Ensemble, steps: int, backend: str, show: bool | None) -> Run:
    with Progress("annealing", steps * ensemble.lanes, show) as progress:
        ensemble = ensemble.advance(steps, backend, progress)
    run = Run.of(ensemble)
    warn_if_all_diverged(run.diverged, stacklevel=3)
    warn_if_all_rejected(run.acceptance_rate, stacklevel=3)
    return run


def warn_if_all_diverged(diverged: Array | np.ndarray, stacklevel: int) -> None:
    """Say so if replicas ran and none is sound. `stacklevel` counts from the caller."""
    if not checks.is_traced(diverged) and diverged.size and np.asarray(diverged).all():
        message = "every replica diverged, so the run failed; try a smaller step_size"
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)


def warn_if_all_rejected(rates: Array | np.ndarray | None, stacklevel: int) -> None:
    """Under Metropolis's rule, too long a step freezes the replicas and does not blow them up."""
    if rates is not None and not checks.is_traced(rates) and (np.asarray(rates) == 0).all():
        message = "every step was rejected, so no replica moved; try a smaller step_size"
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)
