"""Whether a store is a sweep's own, so that the sweep may go on in it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from annealjax.problem.objective import as_tuple, is_whole_number
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.storage import evidence, identity, store
from annealjax.sweeps.storage.store import Store


def difference(path: Path, sweep: Sweep) -> str:
    """How a store differs from a sweep, if there is a store and it does."""
    if not store.exists(path):
        return ""
    stored = Store(path)
    differs = identity.difference(stored.identity, identity.of(sweep))
    return differs or evidence.difference(sweep, stored)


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
            is_same = not identity.difference(stored.identity, identity.of(begun))
            return begun if is_same and evidence.has_its_values(sweep, stored) else sweep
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
