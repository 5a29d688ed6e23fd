"""An ensemble's state as named arrays. The names belong to stored formats, and must not change."""

from collections.abc import Mapping
from typing import Any

import jax

from annealjax.engine.replica import Replica


def named(replicas: Replica, trace: Any) -> dict[str, Any]:
    """Every array that is needed to go on."""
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
        "0.budget": budget._asdict(),
        "0.key": replicas.key,
        "0.tally.tail_sum": tally.tail_sum,
        "0.tally.tail_error": tally.tail_error,
        "0.tally.first_hit": tally.first_hit,
        "0.tally.total": tally.total,
        "0.tally.total_error": tally.total_error,
        "0.accepted": replicas.accepted,
        "0.temperature": replicas.temperature,
        "0.ledger": replicas.ledger,
        "0.whole_value": replicas.whole_value,
        "1": trace,
    }
    leaves = jax.tree.leaves_with_path(parts)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def filled(replicas: Replica, trace: Any, arrays: Mapping[str, Any]) -> tuple[Replica, Any]:
    """A state of the same form, with each array that is named here in place of its own."""
    leaves, structure = jax.tree.flatten((replicas, trace))
    for name, number in named(*jax.tree.unflatten(structure, range(len(leaves)))).items():
        leaves[number] = arrays.get(name, leaves[number])
    return jax.tree.unflatten(structure, leaves)
