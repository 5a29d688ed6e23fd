"""`sweep`: an ensemble for every cell of a grid of settings."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from annealjax import checks
from annealjax.engine import starts
from annealjax.engine.backends import choice
from annealjax.engine.cells import PerCell
from annealjax.engine.ensemble import Ensemble, Problem, check_annealer
from annealjax.engine.objective import as_tuple
from annealjax.engine.positions import Layout
from annealjax.engine.progress import Progress
from annealjax.engine.record import Record
from annealjax.methods import Annealer
from annealjax.studies import dataset, provenance, summary
from annealjax.studies.axes import Grid
from annealjax.studies.success import Success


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
    success: Success | Mapping[str, Any] | None = None,
    shared_noise: bool = True,
    backend: str = "auto",
    progress: bool | None = None,
) -> xr.Dataset:
    """Run `anneal` for every combination of the values on some axes.

    Args:
        axes: For each axis, a list of values or a dict of labelled values. An axis is a keyword
            of the annealer, "method", or one of `args`, by its name in `fun` or as "args[0]".
        success: A `Success`, or a dict of its keywords. It adds `success` for each replica, and
            `success_rate` with its 95% Wilson interval, `success_low` to `success_high`.
        shared_noise: Whether replica i has the same noise in every cell, which makes the
            differences between cells more precise.

    The other arguments are those of `anneal`.

    Returns:
        The fields of a `Run`, with a dimension for each axis and then one for the replica.
    """
    problem = Problem(fun, x0, replicas, key, args, init, state, bounds, record)
    planned = Sweep(problem, annealer, axes, steps, success, shared_noise, backend)
    if len(planned.batches) > 1:
        planned.rehearse()
    with Progress("sweeping", planned.work, progress) as bar:
        return planned.run(bar)


class Sweep:
    """A sweep whose settings have all been checked, before any cell runs."""

    def __init__(
        self,
        problem: Problem,
        annealer: Annealer,
        axes: Mapping[str, Any],
        steps: int,
        success: Any = None,
        shared_noise: bool = True,
        backend: str = "auto",
    ) -> None:
        if checks.is_staging() or checks.is_traced((vars(problem), annealer, axes)):
            raise TypeError("sweep returns a Dataset, so under jit, vmap or grad use anneal")
        check_annealer(annealer)
        self.problem, self.shared_noise = problem, shared_noise
        self.x64 = jax.enable_x64.value
        self.steps = checks.count("steps", steps)
        self.backend = checks.choice("backend", backend, choice.NAMES)
        self.layout, self.record = Layout.of(problem.x0), Record.of(problem.record)
        self.replicas = starts.replica_count(self.layout, problem.init, problem.replicas)
        self.grid = Grid.of(problem.fun, annealer, as_tuple(problem.args), axes)
        self.batches = list(self.grid.batches())
        self.success = None if success is None else checks.options("success", Success, success)
        if self.success:
            self.success.check(self.layout, self.record)

    @property
    def work(self) -> int:
        """The replica-steps of the whole sweep."""
        return len(self.batches) * self.grid.cells * self.replicas * self.steps

    def rehearse(self) -> None:
        """Start every batch, to raise now what it would otherwise raise after others have run."""
        traces = set()
        for index in range(len(self.batches)):
            with jax.enable_x64(self.x64):
                ensemble = self._start(index)
                ensemble.choose(self.steps, self.backend)
            leaves, structure = jax.tree.flatten(ensemble.trace)
            traces.add((structure, *(leaf.shape for leaf in leaves)))
        if len(traces) > 1:
            raise ValueError(
                "the methods or matrices have different variables: name those to trace"
            )

    def run(self, progress: Progress) -> xr.Dataset:
        """Run every batch, in the precision that was in force when the sweep was made."""
        with jax.enable_x64(self.x64):
            return self._dataset([self._run_batch(i, progress) for i in range(len(self.batches))])

    def retest(self, data: xr.Dataset, replicas: int, key: Any) -> "Sweep":
        """The best cell of this sweep's results alone, on new noise.

        A cell that was picked for its score owes some of that score to luck; this one does not.
        """
        [best] = summary.ranked_cells(data).head(1).to_dict("records")
        axes = {axis.name: {best[axis.name]: axis.at(best[axis.name])} for axis in self.grid.axes}
        problem = dataclasses.replace(self.problem, replicas=replicas, key=key)
        options = self.steps, self.success, self.shared_noise, self.backend
        with jax.enable_x64(self.x64):
            return Sweep(problem, self.grid.annealer, axes, *options)

    def _dataset(self, outcomes: list[tuple[dict, choice.Choice]]) -> xr.Dataset:
        fields, chosen = zip(*outcomes, strict=True)
        data = dataset.labelled(self.grid, fields, self.record.trace_steps(0, self.steps))
        if self.success:
            as_axis = not isinstance(self.success.on, str | None)
            data = dataset.with_success(data, self.success.fields, as_axis)
        texts = {
            "settings": [
                provenance.fixed_settings(each.example, self.grid) for each in self.batches
            ],
            "backend": [each.backend for each in chosen],
            "backend_reason": [each.reason for each in chosen],
        }
        data = data.assign({name: dataset.per_batch(self.grid, texts[name]) for name in texts})
        made = provenance.attributes(
            self.problem, self.grid, self.steps, self.success, self.shared_noise
        )
        return data.assign_attrs(made, replicas=self.replicas)

    def _start(self, index: int) -> Ensemble:
        batch, count = self.batches[index], self.grid.cells
        streams = 0 if self.shared_noise else PerCell(1 + index * count + np.arange(count))
        problem = dataclasses.replace(self.problem, args=batch.args)
        return Ensemble.start(problem, batch.annealer, count, streams)

    def _run_batch(self, index: int, progress: Progress) -> tuple[dict, choice.Choice]:
        ensemble = self._start(index).advance(self.steps, self.backend, progress)
        fields = ensemble.results()
        # Methods differ in their variables, so those are left out unless traced.
        del fields["state"]
        fields = jax.device_get(fields)
        if self.success:
            fields["success"] = self.success.judge(fields, self.layout)
        return fields, ensemble.chosen
