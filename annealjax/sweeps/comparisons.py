"""Comparing runs and cells: time to solution, and paired differences."""

import math
from typing import Any

import numpy as np
import xarray as xr

from annealjax import checks
from annealjax.engine.run import Run
from annealjax.sweeps import groups
from annealjax.sweeps.statistics import Z_95, student_95, wilson_interval

# Run lengths a factor of this apart are tried.
_SPACING = 2**0.25
_RISK = 0.01


def time_to_solution(results: Run | xr.Dataset, lengths: Any = None) -> xr.Dataset:
    """The replica-steps that find a solution with 99% certainty, by restarting runs of each length.

    It comes from the first hits of one run or sweep. A group has hit when any of its members has,
    and costs the steps of them all.

    Args:
        lengths: The run lengths; by default a geometric series up to the steps that were taken.

    Returns:
        `time` with its 95% interval `low` to `high`, and the `rate` of success, for each `length`.
    """
    data = _as_dataset(results)
    if "first_hit" not in data:
        raise ValueError("a time to solution needs first hits: add record={'first_hit': level}")
    lengths = _lengths(lengths, int(data.attrs["steps"]))
    finished = groups.count(data, ~groups.missing(data))
    trials = finished.where(finished > 0)
    hits = xr.concat([_hits(data, length) for length in lengths.values], lengths)
    lowest, highest = wilson_interval(hits, trials)

    def time(rate: xr.DataArray) -> xr.DataArray:
        with np.errstate(divide="ignore"):
            runs = np.maximum(math.log(1 / _RISK) / abs(np.log1p(-rate)), 1)
        return (runs * lengths * groups.sizes(data)).transpose(..., "length")

    rate = (hits / trials).transpose(..., "length")
    return xr.Dataset(
        {"time": time(rate), "low": time(highest), "high": time(lowest), "rate": rate}
    )


def best_time_to_solution(results: Run | xr.Dataset) -> xr.Dataset:
    """The same at one length: that with the lowest `high`, which a lucky early hit cannot win."""
    # With no hit at any length, the longest says most.
    times = time_to_solution(results).isel(length=slice(None, None, -1))
    return times.isel(length=times["high"].fillna(np.inf).argmin("length")).reset_coords("length")


def _lengths(given: Any, steps: int) -> xr.DataArray:
    if given is None:
        given = np.round(steps / _SPACING ** np.arange(1 + math.log(steps, _SPACING))).clip(1)
    lengths = np.unique([checks.count("each length", each) for each in np.ravel(given)])
    if not 0 < lengths.max(initial=0) <= steps:
        raise ValueError(f"lengths must be from 1 to the {steps:,} steps that were taken")
    return xr.DataArray(lengths, {"length": lengths}, name="length")


def _hits(data: xr.Dataset, length: int) -> xr.DataArray:
    """A run of this length would not have seen a later divergence."""
    hit, stop = data["first_hit"], data["diverged_step"]
    succeeds = (hit >= 0) & (hit <= length) & ((stop < 0) | (stop > length))
    return groups.count(data, groups.scores(data, "success", succeeds))


def paired_difference(
    first: Run | xr.Dataset, second: Run | xr.Dataset, field: str | None = None
) -> xr.Dataset:
    """How much higher a field's mean is in the first results than in the second.

    Replica i of one is paired with replica i of the other, so the noise that they share cancels.
    Either may be a run, a cell or a whole sweep.

    Args:
        field: By default "success" if both have it, and else "best_value".

    Returns:
        The `mean` difference, its 95% interval `low` to `high`, and how many independent `pairs`
        there are. Of anything but success it is NaN if a replica diverged.
    """
    both = [_unlabelled(_as_dataset(each)) for each in (first, second)]
    if len({each.sizes["replica"] for each in both}) > 1:
        raise ValueError("a paired difference needs as many replicas on one side as on the other")
    names = [str(name) for name, x in both[0].items() if "replica" in x.dims and name in both[1]]
    field = checks.choice(
        "field", field or ("success" if "success" in names else "best_value"), names
    )
    if field == "first_hit":
        raise ValueError("a replica that never hit has no time to average: use time_to_solution")
    left, right = (_scores(each, field) for each in both)
    with xr.set_options(arithmetic_join="exact"):
        changes, is_absent = left - right, groups.missing(both[0]) | groups.missing(both[1])
    units = xr.apply_ufunc(np.lcm, *map(groups.sizes, both))
    found = xr.Dataset()
    for unit in np.unique(units):
        counts = _in_units(is_absent, unit) == 0
        own = _mean_of_pairs(_in_units(changes, unit).where(counts, 0), counts, field == "success")
        found = own.where(units == unit, found) if found else own
    if (found["pairs"] < 2).all():
        raise ValueError("an interval needs at least two replicas, or two groups")
    return found


def _unlabelled(data: xr.Dataset) -> xr.Dataset:
    """Replicas pair by their place, and an axis of one value pairs with any other."""
    single = [dim for dim, size in data.sizes.items() if size == 1 and dim != "replica"]
    return data.squeeze(single, drop=True).drop_vars("replica", errors="ignore")


def _in_units(field: xr.DataArray, unit: int) -> xr.DataArray:
    """The mean of each so many neighbouring replicas."""
    return field.coarsen(replica=unit).reduce(np.mean)


def _scores(data: xr.Dataset, field: str) -> xr.DataArray:
    values = data[field].astype(float)
    is_flag = field in ("success", "diverged")
    return groups.scores(data, field, values if is_flag else values.where(~data["diverged"]))


def _mean_of_pairs(changes: xr.DataArray, counts: xr.DataArray, is_rate: bool) -> xr.Dataset:
    pairs = counts.sum("replica")
    total, enough = changes.sum("replica", skipna=False), pairs.where(pairs > 1)
    mean = total / pairs.where(pairs > 0)
    if is_rate:
        # Bonett and Price add a pair of each sign, since even equal outcomes prove no equality.
        centre = total / (enough + 2)
        squares = ((changes**2).sum("replica") + 2) / (enough + 2)
        error = Z_95 * np.sqrt((squares - centre**2) / (enough + 2))
    else:
        centre, squares = mean, ((changes - mean) ** 2).where(counts).sum("replica")
        error = student_95(enough - 1) * np.sqrt(squares / (enough - 1) / enough)
    return xr.Dataset({"mean": mean, "low": centre - error, "high": centre + error, "pairs": pairs})


def _as_dataset(results: Run | xr.Dataset) -> xr.Dataset:
    """A run's numbers for each replica, as those of one cell."""
    if isinstance(results, xr.Dataset):
        # `where` turns flags and counts into floats, with NaN for what it leaves out.
        flags = {x: results[x].astype(bool) for x in ("missing", "diverged") if x in results}
        counts = {
            x: results[x].fillna(1).astype(int) for x in ("group_size", "rungs") if x in results
        }
        return results.assign(flags | counts)
    if not isinstance(results, Run):
        raise TypeError(f"expected a Run, or a sweep's dataset or part of one, got {results!r:.80}")
    return results.to_xarray()
