"""The names and dimensions that a run's fields have in a dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax

_POSITIONS = ("position", "best_position", "tail_mean")


def named_leaves(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The arrays of a run's fields. Leaves of a pytree get dotted names."""
    for path, leaf in jax.tree.leaves_with_path(fields):
        yield jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "_"), leaf


def described(name: str, leaf: Any, trace_points: int) -> dict[str, Any]:
    """The entry in a schema for an array whose first axis is the lane."""
    field, _, part = name.partition(".")
    leading = {"step": trace_points} if field == "trace" else {}
    shape = leaf.shape[1 + len(leading) :]
    # All positions share their dimensions, so that they can be compared.
    stem = ".".join(filter(None, ["coordinate", part])) if field in _POSITIONS else f"{name}.axis"
    own = [stem] if len(shape) == 1 else [f"{stem}_{index}" for index in range(len(shape))]
    return {
        "dims": [*leading, *own],
        "shape": [*leading.values(), *shape],
        "dtype": str(leaf.dtype),
    }
