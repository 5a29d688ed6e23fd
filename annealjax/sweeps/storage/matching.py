"""Whether a store is a sweep's own, so that the sweep may go on in it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from annealjax.engine import descriptions
from annealjax.problem.objective import as_tuple, is_whole_number
from annealjax.sweeps.dataset import DatasetSchema
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.storage import evidence, identity, store
from annealjax.sweeps.storage.boxes import Box
from annealjax.sweeps.storage.store import Store


def difference(path: Path, sweep: Sweep) -> str:
    """How a folder's sweep differs from this one in more than a sweep can grow by, if it does."""
    differences = (
        (_difference(each, sweep) for each in store.parts(path)) if store.exists(path) else ()
    )
    return next(filter(None, differences), "")


def _difference(stored: Store, sweep: Sweep) -> str:
    names = [axis["name"] for axis in stored.schema.axes]
    if names != [axis.name for axis in sweep.grid.axes]:
        return "different axes"
    if not sweep.shared_noise and Box.of(stored.schema).labels != Box.of(sweep.schema).labels:
        return "different axes, by which cells get their own noise"
    try:
        own = as_stored(stored, sweep)
        parts = {k: x for k, x in identity.of(own).items() if k not in ("success", "variables")}
    except (ValueError, TypeError):
        return identity.difference(stored.identity, identity.of(sweep))
    if differs := identity.difference(stored.identity, parts):
        return differs
    is_alike = _results_of(stored.schema) == _results_of(own.schema)
    return evidence.difference(own, stored) if is_alike else "different variables"


def _results_of(schema: DatasetSchema) -> dict[str, Any]:
    return {name: x for name, x in schema.variables.items() if not name.startswith("success.")}


def as_stored(stored: Store, sweep: Sweep) -> Sweep:
    """The sweep over a store's labels, replicas and steps.

    For a label that the sweep lacks, the value is that of the store's own description.
    """
    box = Box.of(stored.schema)
    if (box, stored.steps) == (Box.of(sweep.schema), sweep.steps):
        return sweep
    described, axes = json.loads(stored.schema.attributes["axes"]), {}
    for axis, labels in zip(sweep.grid.axes, box.labels, strict=True):
        known = dict(zip(axis.labels.tolist(), axis.values, strict=True))
        axes[axis.name] = {
            label: known[label] if label in known else descriptions.value_from(axis.name, text)
            for label, text in zip(labels, described[axis.name], strict=True)
        }
    return sweep.part(axes, box.replicas, stored.steps)


def difference_or_damage(path: Path, sweep: Sweep) -> str:
    """The same, for a store that may be replaced."""
    try:
        return difference(path, sweep)
    except store.DamagedManifestError:
        return f"a damaged manifest in {path.name}"


def as_begun(path: Path, sweep: Sweep) -> Sweep:
    """The sweep in the form that its store has.

    Stores from before integers in `args` were fixed have them as inputs, and an axis of them within
    one batch. That may go on if the stored values are those of the integers as they are meant.
    """
    given = sweep.problem.args, [axis.values for axis in sweep.grid.axes]
    if not store.exists(path) or not any(map(is_whole_number, jax.tree.leaves(given))):
        return sweep
    # The objective may not take traced integers at all, or the store may be damaged.
    with suppress(TypeError, ValueError):
        stored = Store(path)
        if identity.is_of_an_earlier_release(stored.identity):
            begun = _with_integers_as_arrays(sweep)
            is_same = not identity.difference(
                stored.identity, identity.of(as_stored(stored, begun))
            )
            return (
                begun
                if is_same and evidence.has_its_values(as_stored(stored, sweep), stored)
                else sweep
            )
    return sweep


def _with_integers_as_arrays(sweep: Sweep) -> Sweep:
    def as_arrays(tree: Any) -> Any:
        return jax.tree.map(
            lambda leaf: np.asarray(leaf) if is_whole_number(leaf) else leaf,
            tree,
            is_leaf=lambda node: isinstance(node, eqx.Module),
        )

    axes = {
        axis.name: dict(
            zip(
                axis.labels.tolist(),
                axis.values if axis.argument is None else as_arrays(axis.values),
                strict=True,
            )
        )
        for axis in sweep.grid.axes
    }
    return sweep.varied(axes, args=as_arrays(as_tuple(sweep.problem.args)))
