"""A sweep's results as a labelled `xarray.Dataset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from annealjax.studies.axes import Grid
from annealjax.studies.statistics import wilson_interval

_POSITIONS = ("position", "best_position", "tail_mean")


def labelled(
    grid: Grid, batches: Sequence[Mapping[str, Any]], trace_steps: np.ndarray
) -> xr.Dataset:
    """Join the batches' fields, whose leading axis is the lane, along the grid's axes."""
    named = [dict(_variables(fields)) for fields in batches]
    variables = {}
    for name, (dims, _) in named[0].items():
        variables[name] = _on_grid(grid, [each[name][1] for each in named], dims)
    coordinates = {axis.name: axis.labels for axis in grid.axes}
    coordinates["replica"] = np.arange(variables["value"].sizes["replica"])
    if any("step" in variable.dims for variable in variables.values()):
        coordinates["step"] = trace_steps
    data = xr.Dataset(variables, coordinates)
    return data.assign(diverged_count=data["diverged"].sum("replica"))


def with_success(data: xr.Dataset, fields: list[str], as_axis: bool) -> xr.Dataset:
    """Gather the `success.FIELD` variables into one, and add each cell's rate and interval."""
    names = [f"success.{field}" for field in fields]
    success = data[names].to_dataarray("criterion").assign_coords(criterion=fields)
    success = success.transpose(..., "criterion", "replica")
    success = success if as_axis else success.squeeze("criterion", drop=True)
    count, trials = success.sum("replica"), data.sizes["replica"]
    low, high = wilson_interval(count, trials)
    rates = {"success_rate": count / trials, "success_low": low, "success_high": high}
    return data.drop_vars(names).assign(success=success, **rates)


def per_batch(grid: Grid, values: Sequence[str]) -> xr.Variable:
    """One text for each batch, along the structural axes."""
    shape = [len(axis.labels) for axis in grid.structural]
    return xr.Variable([axis.name for axis in grid.structural], np.reshape(values, shape))


def _variables(fields: Mapping[str, Any]) -> Any:
    """(name, (its own dimensions, array)) for each leaf. Leaves of a pytree get dotted names."""
    for path, leaf in jax.tree.leaves_with_path(fields):
        name = jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "_")
        field, _, part = name.partition(".")
        leading = ["step"] if field == "trace" else []
        rank = leaf.ndim - 1 - len(leading)
        # All positions share their dimensions, so that they can be compared.
        stem = (
            ".".join(filter(None, ["coordinate", part])) if field in _POSITIONS else f"{name}.axis"
        )
        own = [stem] if rank == 1 else [f"{stem}_{index}" for index in range(rank)]
        yield name, ([*leading, *own], np.asarray(leaf))


def _on_grid(grid: Grid, arrays: list[np.ndarray], dims: list[str]) -> xr.Variable:
    outer, inner = ([len(axis.labels) for axis in axes] for axes in (grid.structural, grid.numeric))
    replicas, *rest = len(arrays[0]) // grid.cells, *arrays[0].shape[1:]
    stacked = np.stack(arrays).reshape(*outer, replicas, *inner, *rest)
    order = [*(a.name for a in grid.structural), "replica", *(a.name for a in grid.numeric), *dims]
    wanted = [*(axis.name for axis in grid.axes), "replica", *dims]
    return xr.Variable(order, stacked).transpose(*wanted)
