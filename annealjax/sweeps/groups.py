"""Groups in a dataset. Their members are not independent, so statistics count the groups."""

import functools

import numpy as np
import xarray as xr

from annealjax.methods import interactions


def sizes(data: xr.Dataset) -> xr.DataArray:
    """The size of a group in each cell. Independent replicas are groups of one."""
    return data["group_size"] if "group_size" in data else xr.DataArray(1)


def scores(data: xr.Dataset, name: str, field: xr.DataArray) -> xr.DataArray:
    """A field with each replica's number replaced by its group's."""
    if "group_size" not in data:
        return field
    own, result = field.transpose(..., "replica"), field
    for size, rungs in {*zip(sizes(data).values.flat, data["rungs"].values.flat, strict=True)}:
        if own.shape[-1] % size:
            raise ValueError(
                f"select replicas in whole groups of {size}, not {own.shape[-1]} of them"
            )
        members = own.values.reshape(*own.shape[:-1], -1, size)
        shared = interactions.score(name, members, rungs).repeat(size, axis=-1)
        is_such = (sizes(data) == size) & (data["rungs"] == rungs)
        result = own.copy(data=shared).where(is_such, result)
    return result


def count(data: xr.Dataset, flags: xr.DataArray) -> xr.DataArray:
    """How many groups have a flag that is the same for all their members."""
    return flags.sum("replica") // sizes(data)


def for_each(data: xr.Dataset, name: str) -> xr.DataArray:
    """One of an interaction's results, with a dimension of groups in place of replicas.

    Cells with fewer or smaller groups than others are padded with NaN.
    """
    field, parts = data[name], []
    is_exchange = name in interactions.Exchange.results
    applies = (sizes(data) > 1) & ((data["rungs"] > 1) == is_exchange)
    for size in np.unique(sizes(data).values[applies.values]):
        values = interactions.for_each_group(name, field.values, size)
        own = dict(zip(["group", "rung"], values.shape[field.ndim - 1 :], strict=False))
        labels = {dim: np.arange(length) for dim, length in own.items()}
        part = xr.DataArray(values, labels, [*field.dims[:-1], *own])
        is_such = applies & (sizes(data) == size)
        parts.append(part if is_such.all() else part.where(is_such))
    whole = functools.reduce(xr.DataArray.combine_first, parts)
    # A dataset has one dimension of groups, which must have room for the smallest.
    most = data.sizes["replica"] // sizes(data).values[sizes(data).values > 1].min()
    return whole.reindex(group=np.arange(most))


def missing(data: xr.Dataset) -> xr.DataArray:
    """Which replicas have not finished. A file from before that mark existed is complete."""
    return data["missing"] if "missing" in data else xr.zeros_like(data["diverged"])
