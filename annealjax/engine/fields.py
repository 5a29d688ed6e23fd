"""An ensemble's results, with lanes first and without the position's fixed parts."""

from typing import Any

import jax
import numpy as np

from annealjax.engine import groups, whole_data
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.record import shaped_state
from annealjax.loops.cells import lanes_first


def of(ensemble: Ensemble) -> dict[str, Any]:
    """The fields of a `Run`."""
    replicas, layout = lanes_first(ensemble.replicas.shown()), ensemble.layout
    fields = {
        "position": layout.moving_part(replicas.point.position),
        "value": replicas.point.value,
        "best_position": layout.moving_part(replicas.best_position),
        "best_value": replicas.best_value,
        "diverged": replicas.diverged_step >= 0,
        "diverged_step": replicas.diverged_step,
        "state": shaped_state(replicas.point.state.dynamics, layout),
    }
    if interaction := ensemble.simulation.annealer.interaction:
        fields |= groups.results(interaction, replicas.ledger or {}, ensemble.cells)
    return fields | _records(ensemble)


def _records(ensemble: Ensemble) -> dict[str, Any]:
    tally, record, layout = lanes_first(ensemble.replicas.tally), ensemble.record, ensemble.layout
    tail, accepted = tally.tail_sum, ensemble.replicas.accepted
    averaged = layout.dtype.type(max(ensemble.step - (record.burn_in or 0), 0) or np.nan)
    hits = tally.first_hit
    if hits is not None and ensemble.replicas.whole_value is not None:
        hits = hits + (hits == whole_data.HIT_AT_THE_END) * (ensemble.step - hits)
    proposed = max(ensemble.step - ensemble.first_adjusted, 1)
    return {
        "tail_mean": None if tail is None else layout.moving_part(tail / (record.tail_mean or 1)),
        "first_hit": hits,
        "trace": lanes_first(ensemble.trace),
        "average": jax.tree.map(lambda leaf: leaf / averaged, tally.total),
        "acceptance_rate": None if accepted is None else accepted.astype(np.float32) / proposed,
    }
