"""`anneal` and `resume`, and the `Run` that they return."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.engine import fields as results
from annealjax.engine import kept, resuming
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.problem import Problem, interacting
from annealjax.engine.record import Record
from annealjax.loops import choice
from annealjax.methods import Annealer, Interaction, interactions
from annealjax.methods.factories import method_name
from annealjax.progress import Progress

if TYPE_CHECKING:
    import xarray as xr


class Run(eqx.Module):
    """The outcome of `anneal`. The leading axis of each array is the replica.

    Attributes:
        position: Where each replica ended, or its last sound point if it diverged.
        value: The objective there.
        best_position: The lowest point of the objective that it visited.
        best_value: The objective there.
        diverged: Whether it blew up.
        diverged_step: The step at which it did, or -1.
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
        fields, size = results.of(ensemble), ensemble.simulation.annealer.group_size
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
        parts = self.diverged, self.best_value, self.ensemble.replicas.shown().best_position
        xp = jnp if checks.is_traced(parts) else np
        diverged, values, positions = map(xp.asarray, parts)
        excluded = diverged & ~diverged.all(axis=-1, keepdims=True)
        winner = xp.argmin(xp.where(excluded, xp.inf, values), axis=-1, keepdims=True)
        position = xp.take_along_axis(positions, winner[..., None], axis=-1)[..., 0]
        value, layout = xp.take_along_axis(values, winner, axis=-1)[..., 0], self.ensemble.layout
        position, value = jax.device_put((layout.moving_part(position), value))
        return layout.whole(position), value

    def to_xarray(self) -> "xr.Dataset":
        """The results, labelled as those of one cell of a sweep are."""
        # Imported here, since a run would otherwise wait for xarray.
        from annealjax.engine import saving

        return saving.as_dataset(self.ensemble)

    def save(self, path: str | os.PathLike) -> None:
        """Write a netCDF file, whole or not at all, which `load_run` opens. It holds no code."""
        from annealjax.engine import saving

        saving.save(self.ensemble, Path(path).expanduser())

    def __reduce__(self) -> tuple[Callable[[Ensemble], "Run"], tuple[Ensemble]]:
        return _shown, (kept.without_code(self.ensemble),)

    def __copy__(self) -> "Run":
        return self

    def __deepcopy__(self, _memo: dict) -> "Run":
        return jax.tree.map(
            lambda leaf: np.copy(leaf) if isinstance(leaf, np.ndarray) else leaf, self
        )

    def __repr__(self) -> str:
        method, layout = method_name(self.ensemble.simulation.annealer), self.ensemble.layout
        replicas = " × ".join(f"{size:,}" for size in np.shape(self.value))
        words = [f"replicas={replicas}", f"dimension={layout.dimension:,}", f"steps={self.steps:,}"]
        if isinstance(self.value, jax.Array | np.ndarray) and not checks.is_traced(self.value):
            words += [f"best={np.min(self.best[1]):.6g}", f"diverged={np.sum(self.diverged):,}"]
        return f"<Run of {method}: {', '.join(words)}, backend={self.backend}>"


def load_run(path: str | os.PathLike, *, like: Any = None) -> Run:
    """A run that `Run.save` wrote. `resume` goes on from it, given the objective again.

    Args:
        like: A position such as `x0`, if that had classes of your own, as a model does. Without
            it, such positions are dicts of their arrays.
    """
    from annealjax.engine import saving

    return _shown(saving.load(Path(path).expanduser(), like))


def _shown(ensemble: Ensemble) -> Run:
    """A kept run keeps its precision, whatever this process computes in."""
    with jax.enable_x64(jax.enable_x64.value or ensemble.layout.dtype == np.float64):
        return Run.of(ensemble)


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
        args: More arguments for `fun`. New values do not recompile. See also `Minibatch`, `Ramp`.
        init: A start for each replica: "uniform", a function `key -> position`, or a batch.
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


def resume(
    run: Run,
    *,
    steps: int,
    fun: Callable[..., Any] | None = None,
    args: Any = None,
    annealer: Annealer | None = None,
    record: Record | Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Run:
    """Continue a run for more steps. With nothing changed, it equals one uninterrupted run.

    Args:
        fun: The same objective, which a loaded or unpickled run needs again.
        args: Other arguments for it. The best point so far is then judged anew.
        annealer: Other settings, or another method. The step count and the noise go on.
        record: The same record, if it had functions and the run was loaded or unpickled.
    """
    if not isinstance(run, Run):
        raise TypeError(f"resume takes a Run, as from anneal or load_run; got {run!r:.80}")
    steps = checks.count("steps", steps)
    run.ensemble.check_precision()
    ensemble = resuming.continued(run.ensemble, resuming.Changes(fun, args, annealer, record))
    is_as_before = args is None and annealer is None
    is_forced = is_as_before or run.backend_reason == choice.ASKED_FOR
    return _run(ensemble, steps, run.backend if is_forced else "auto", progress)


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
