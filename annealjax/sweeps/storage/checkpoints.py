"""The state of a block as named arrays: on its way, and at its end."""

import dataclasses
import warnings

import jax
import numpy as np

from annealjax.engine import labels, state
from annealjax.engine.ensemble import Ensemble
from annealjax.sweeps import dataset
from annealjax.sweeps.blocks import Block
from annealjax.sweeps.dataset import Arrays, DatasetSchema

_ZERO_IF_ABSENT = {"0.residual", "0.budget.climbed", "0.budget.unstable_bounces"}
_IN_THE_RESULTS = {"0.point.position": "position", "0.best_position": "best_position"}


def saved(ensemble: Ensemble) -> Arrays:
    """All that is needed to go on from here."""
    arrays = state.named(ensemble.replicas, ensemble.trace)
    return jax.device_get(arrays) | {"step": np.array(ensemble.step)}


def restored(fresh: Ensemble, arrays: Arrays, end: int) -> Ensemble:
    """A block that was just started, moved to its checkpoint."""
    stored = {name for name in arrays if name[0].isdigit()}
    if others := (stored ^ state.named(fresh.replicas, fresh.trace).keys()) - _ZERO_IF_ABSENT:
        message = f"a checkpoint differs from this run in {min(others)}, so its block starts again"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return fresh
    replicas, trace = state.filled(fresh.replicas, fresh.trace, arrays)
    step = int(arrays["step"])
    return dataclasses.replace(fresh, replicas=replicas, trace=trace, step=step, end=end)


def last_state(ensemble: Ensemble, block: Block) -> Arrays:
    """By cell and replica, what a finished block needs beside its results to take more steps."""
    arrays = jax.device_get(state.named(ensemble.replicas, None))
    spared = _IN_THE_RESULTS.keys() if ensemble.replicas.whole_value is None else ()
    own = {name: np.moveaxis(x, -1, 0) for name, x in arrays.items() if name not in spared}
    return {name: dataset.by_cell(x, ensemble.cells, block) for name, x in own.items()}


def finished(fresh: Ensemble, arrays: Arrays, schema: DatasetSchema, steps: int) -> Ensemble:
    """A block that was just started, moved to where its results and its last state have it."""
    partition = schema.partition

    def by_lane(values: np.ndarray) -> np.ndarray:
        cells = values.take(np.arange(partition.block_cells), axis=0, mode="clip")
        padded = cells.take(np.arange(partition.block_replicas), axis=1, mode="clip")
        return padded.transpose(*range(2, padded.ndim), 1, 0).reshape(*padded.shape[2:], -1)

    own = {name: dataset.flat_positions(arrays, schema, x) for name, x in _IN_THE_RESULTS.items()}
    own |= {name: values for name, values in arrays.items() if name[0].isdigit()}
    replicas, _ = state.filled(fresh.replicas, None, jax.tree.map(by_lane, own))
    traces = [by_lane(arrays[name]) for name, _ in labels.named_leaves({"trace": fresh.trace})]
    trace = jax.tree.unflatten(jax.tree.structure(fresh.trace), traces)
    return dataclasses.replace(fresh, replicas=replicas, trace=trace, step=steps, end=steps)
