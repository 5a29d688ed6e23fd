"""`sweep`: an ensemble for every cell of a grid of settings."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from annealjax import checks
from annealjax.engine.problem import Problem, interacting
from annealjax.engine.record import Record, Snapshot
from annealjax.engine.run import warn_if_all_diverged, warn_if_all_rejected
from annealjax.methods import Annealer, Interaction
from annealjax.progress import Progress
from annealjax.sweeps import summary
from annealjax.sweeps.plan import Retest, Sweep, SweepOptions
from annealjax.sweeps.storage import store
from annealjax.sweeps.storage.stored_sweep import Shard, StoredSweep
from annealjax.sweeps.success import Success


def sweep(
    fun: Callable[..., Any],
    x0: Any,
    annealer: Annealer,
    axes: Mapping[str, Any],
    *,
    steps: int,
    replicas: int | None = None,
    key: Any = 0,
    args: Any = (),
    init: Any = None,
    state: Mapping[str, Any] | None = None,
    bounds: Any = None,
    record: Record | Mapping[str, Any] | None = None,
    interaction: Interaction | None = None,
    success: Success | Mapping[str, Any] | Callable[[Snapshot], Any] | None = None,
    retest: int | Mapping[str, Any] | None = None,
    shared_noise: bool = True,
    backend: str = "auto",
    progress: bool | None = None,
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    shard: str | tuple[int, int] | None = None,
    block_size: int | None = None,
) -> xr.Dataset:
    """Run `anneal` for every combination of the values on some axes.

    Args:
        axes: For each axis, a list of values or a dict of labelled values. An axis is a keyword
            of the annealer or of its interaction, "method", "interaction", or one of `args`, by
            its name in `fun` or as "args[0]".
        success: A `Success`, a dict of its keywords, or a function of the last `Snapshot`. It adds
            `success` for each replica, and `success_rate` with its 95% Wilson interval,
            `success_low` to `success_high`.
        retest: Run the best cell again with so many replicas on fresh noise, and add its labels
            and figures as `retest.*`. `{"replicas": n, "by": "time_to_solution"}` picks it by that.
        shared_noise: Whether replica i has the same noise in every cell, which makes the
            differences between cells more precise.
        out: A folder that stores each block as it ends. The same call resumes from it, and one
            with more values, replicas or steps runs only what is new. Under `jax.distributed` the
            processes share the blocks.
        overwrite: Whether to replace a different sweep in that folder, which is else refused.
        shard: "i/n" or (i, n), to run only every n-th block. The rest is marked `missing`.
        block_size: The most replicas to run at once, over all cells; by default what suits the
            device. A stored sweep keeps its own.

    The other arguments are those of `anneal`.

    Returns:
        The fields of a `Run`, with a dimension for each axis and then one for the replica.
    """
    problem = Problem(fun, x0, replicas, key, args, init, state, bounds, record)
    options = SweepOptions(steps, success, shared_noise, backend, block_size)
    planned = Sweep(problem, interacting(annealer, interaction), axes, options)
    again = None if retest is None else _checked_retest(retest, planned, shard)
    own = Shard(jax.process_index(), jax.process_count()) if shard is None else Shard.of(shard)
    if out is None and (shard is not None or overwrite):
        raise ValueError("shard and overwrite belong to a stored sweep: also give out=")
    if out is not None or planned.schema.partition.blocks > 1:
        planned.check_starts()
    with Progress("sweeping", planned.work, progress) as bar:
        if out is None:
            data = planned.run(bar)
        else:
            stored = StoredSweep(planned, _own_store(Path(out).expanduser()), overwrite)
            stored.fill(bar, own)
            data = stored.run(bar) if shard is None else stored.so_far()
    warn_if_all_diverged(data["diverged"].values[~data["missing"].values], stacklevel=2)
    if "acceptance_rate" in data:
        warn_if_all_rejected(data["acceptance_rate"].values, stacklevel=2)
    return data if again is None else _retested(planned, data, again, progress)


def _checked_retest(given: int | Mapping[str, Any], planned: Sweep, shard: object) -> Retest:
    if shard is not None:
        raise ValueError("a retest needs the whole sweep: ask for it in a last call with no shard")
    keywords = given if isinstance(given, Mapping) else {"replicas": given}
    retest = checks.options("retest", Retest, {"replicas": None, **keywords})
    planned.check_retest(retest)
    return retest


def _retested(planned: Sweep, data: xr.Dataset, retest: Retest, show: bool | None) -> xr.Dataset:
    best = planned.retest(data, retest)
    with Progress("retesting", best.work, show) as bar:
        figures = summary.cell_statistics(best.run(bar), timed=True)
    axes = summary.axes_of(data)
    figures = figures.squeeze(axes).reset_coords(axes)
    return data.assign({f"retest.{name}": each for name, each in figures.items()})


def _own_store(folder: Path) -> Path:
    if (folder / "study.json").exists():
        raise ValueError(f"{folder} holds the results of a study; choose another folder")
    return folder / f"sweep{store.SUFFIX}"
