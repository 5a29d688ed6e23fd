"""Checking by numbers what no digest can see: inside a callback, and inside our own step.

Each stored block holds a witness, which is how far a few lanes moved in a few steps. Code that
moves them alike may go on with the sweep, whichever release it is.
"""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from annealjax import release
from annealjax.engine.ensemble import Ensemble
from annealjax.problem import varying
from annealjax.progress import Progress
from annealjax.sweeps import dataset
from annealjax.sweeps.dataset import Arrays, DatasetSchema
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.storage.store import Store
from annealjax.tracing import calls_python

_STEPS, _LANES, _COORDINATES = 4, 32, 16
_MOST_POINTS = 64


def witness(sweep: Sweep, schema: DatasetSchema, batch: int) -> np.ndarray:
    """The start, and the moves from it at the first steps and at the last; NaN if they diverge."""
    start, steps = sweep.sample(batch, schema), min(_STEPS, sweep.steps)
    backend, quiet = schema.choices[batch].backend, Progress("", 0, show=False)
    origin = _some(start.replicas.point.position)

    def moves(first: int) -> np.ndarray:
        paused: Ensemble = dataclasses.replace(start, step=first, end=first + steps)
        with jax.enable_x64(sweep.x64):
            replicas = paused.advance(steps, backend, quiet).replicas
        moved = _some(replicas.point.position) - origin + _some(replicas.residual)
        return np.where(_some(replicas.diverged_step[None]) < 0, moved, np.nan)

    return np.stack([origin, moves(0), moves(sweep.steps - steps)])


def difference(sweep: Sweep, store: Store) -> str:
    """How the stored numbers show that they are not this sweep's; empty if they do not."""
    is_opaque = calls_python([sweep.objectives, [each.simulation for each in sweep.examples]])
    if is_opaque and not has_its_values(sweep, store):
        return "a different objective, inside a callback"
    for batch in range(store.schema.partition.batches):
        numbers = store.schema.partition.blocks_of(batch)
        stored = next((arrays for _, arrays in _files(store, numbers) if "witness" in arrays), None)
        if stored is None:
            continue
        is_settled = stored["made_by.source"] == release.source_digest() and not is_opaque
        if is_settled and all(map(store.has, numbers)):
            continue
        if not _agree(stored["witness"], witness(sweep, store.schema, batch)):
            made_by = f"annealjax {stored['made_by.annealjax']} on JAX {stored['made_by.jax']}"
            cause = "a callback in the objective or the method" if is_opaque else "the method"
            return f"other steps than this one takes: {cause} has changed since {made_by} ran it"
    return ""


def has_its_values(sweep: Sweep, store: Store) -> bool:
    """Whether direct calls of the objective give the values that are stored, at some points."""
    schema, random = store.schema, np.random.default_rng(0)
    numbers = random.permutation(schema.partition.blocks)[:_MOST_POINTS].tolist()
    for number, arrays in _files(store, numbers):
        positions, values = _points(arrays, schema, number)
        for _ in range(max(2, _MOST_POINTS // len(numbers))):
            cell, replica = map(int, random.integers(values.shape))
            _, args = sweep.grid.cell(schema.labels(number, cell))
            args = varying.whole_at(args, sweep.steps)
            stored, position = values[cell, replica], positions[cell, replica]
            with jax.enable_x64(sweep.x64):
                start, value = (_value(sweep, x, args) for x in (None, position))
            # A value near 0 keeps the rounding of terms as large as they were at the start.
            if np.isfinite(stored) and abs(value - stored) > 1e-4 * abs(stored) + 1e-6 * abs(start):
                return False
    return True


def _value(sweep: Sweep, position: np.ndarray | None, args: tuple) -> float:
    layout, problem = sweep.layout, sweep.problem
    flat = layout.flatten("x0", problem.x0) if position is None else position
    return float(np.asarray(problem.fun(layout.unflatten(jax.numpy.asarray(flat)), *args)).item())


def _points(arrays: Arrays, schema: DatasetSchema, number: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat positions and the values of a block or a checkpoint, by cell and replica."""
    if "value" in arrays:
        return dataset.flat_positions(arrays, schema, "position"), arrays["value"]
    block, cells = schema.partition.block(number), schema.partition.block_cells
    position, value = arrays["0.point.position"].T, arrays["0.point.value"]
    return dataset.by_cell(position, cells, block), dataset.by_cell(value, cells, block)


def _files(store: Store, numbers: range | list[int]) -> Iterator[tuple[int, Arrays]]:
    for number in numbers:
        # Damage is reported when the block is needed.
        kind = "block" if store.has(number) else "checkpoint"
        if arrays := store.read(kind, number, warns=False):
            yield number, arrays


def _some(field: jax.Array) -> np.ndarray:
    """A few coordinates of a few lanes, from all over a field."""
    pairs = zip(field.shape, (_COORDINATES, _LANES), strict=True)
    indices = [np.linspace(0, size - 1, min(size, most)).astype(int) for size, most in pairs]
    return np.asarray(field)[np.ix_(*indices)]


def _agree(old: np.ndarray, new: np.ndarray) -> bool:
    """Rounding may still send the odd lane to the other side of a kink."""
    rounding = 4 * np.finfo(old.dtype).eps * abs(old[0]).max(axis=0)
    gaps = abs(new - old).max(axis=1)
    differs = gaps > 1e-3 * abs(old).max(axis=1) + rounding
    return bool((differs.sum(axis=1) <= np.isfinite(gaps).sum(axis=1) / 4).all())
