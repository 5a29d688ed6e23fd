"""An unfinished block as named arrays. The names belong to the format, and must not change."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from annealjax.engine.ensemble import Ensemble
from annealjax.engine.replica import Replica
from annealjax.sweeps.dataset import Arrays

_ZERO_IF_ABSENT = {"0.residual", "0.budget.climbed", "0.budget.unstable_bounces"}


def saved(ensemble: Ensemble) -> Arrays:
    """All that is needed to go on from here."""
    arrays = _named(ensemble.replicas, ensemble.trace)
    return jax.device_get(arrays) | {"step": np.array(ensemble.step)}


def restored(fresh: Ensemble, arrays: Arrays, end: int) -> Ensemble:
    """A block that was just started, moved to its checkpoint."""
    leaves, structure = jax.tree.flatten((fresh.replicas, fresh.trace))
    numbers = _named(*jax.tree.unflatten(structure, range(len(leaves))))
    stored = {name for name in arrays if name[0].isdigit()}
    if others := (stored ^ numbers.keys()) - _ZERO_IF_ABSENT:
        message = f"a checkpoint differs from this run in {min(others)}, so its block starts again"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return fresh
    by_number = {number: arrays.get(name, leaves[number]) for name, number in numbers.items()}
    replicas, trace = jax.tree.unflatten(structure, [by_number[i] for i in range(len(leaves))])
    step = int(arrays["step"])
    return dataclasses.replace(fresh, replicas=replicas, trace=trace, step=step, end=end)


def _named(replicas: Replica, trace: Any) -> dict[str, Any]:
    point, budget, tally = replicas.point, replicas.budget, replicas.tally
    parts = {
        "0.point.position": point.position,
        "0.point.value": point.value,
        "0.point.gradient": point.gradient,
        "0.point.state.dynamics": point.state.dynamics,
        "0.point.state.landscape": point.state.landscape,
        "0.residual": replicas.residual,
        "0.best_position": replicas.best_position,
        "0.best_value": replicas.best_value,
        "0.diverged_step": replicas.diverged_step,
        "0.budget.start_energy": budget.start_energy,
        "0.budget.overshoot": budget.overshoot,
        "0.budget.hottest": budget.hottest,
        "0.budget.climbed": budget.climbed,
        "0.budget.unstable_bounces": budget.unstable_bounces,
        "0.key": replicas.key,
        "0.tally.tail_sum": tally.tail_sum,
        "0.tally.tail_error": tally.tail_error,
        "0.tally.first_hit": tally.first_hit,
        "0.tally.total": tally.total,
        "0.tally.total_error": tally.total_error,
        "0.accepted": replicas.accepted,
        "0.temperature": replicas.temperature,
        "0.ledger": replicas.ledger,
        "1": trace,
    }
    leaves = jax.tree.leaves_with_path(parts)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
