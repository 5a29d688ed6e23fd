"""A sweep that has been checked and cut into blocks, and can run any one of them."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import xarray as xr

from annealjax import checks, limits
from annealjax.engine import descriptions, fields, labels, starts
from annealjax.engine.ensemble import Cells, Ensemble
from annealjax.engine.problem import Problem, check_annealer, for_varying_values
from annealjax.engine.record import Record, Snapshot
from annealjax.loops import choice
from annealjax.loops.cells import PerCell
from annealjax.methods import Annealer, interactions
from annealjax.problem import varying
from annealjax.problem.objective import Objective, as_tuple
from annealjax.problem.positions import Layout
from annealjax.progress import Progress
from annealjax.sweeps import blocks, dataset, provenance, summary
from annealjax.sweeps.axes import cell_count
from annealjax.sweeps.dataset import Arrays, DatasetSchema
from annealjax.sweeps.grid import Grid
from annealjax.sweeps.success import Success

# What a replica's value, flags and statistics take in memory, even if the rest is paged to disk.
_LEAST_LANE_BYTES = 16
# A block's state and trace are held a few times over: as started, in the backend, and as results.
_COPIES = 4
_MOST_EXAMPLE_CELLS = 4096
_OF_SOME_BATCHES = ("acceptance_rate", *interactions.RESULTS)


class SweepOptions(NamedTuple):
    """The arguments of `sweep` that say how to run each cell, as they were given."""

    steps: int
    success: Success | Mapping[str, Any] | Callable[[Snapshot], Any] | None = None
    shared_noise: bool = True
    backend: str = "auto"
    block_size: int | None = None
    first_replica: int = 0
    """Earlier replicas are left out."""


@dataclasses.dataclass(frozen=True)
class Retest:
    """How to run a sweep's best cell again."""

    replicas: int
    by: str | None = None
    """If it is "time_to_solution", that picks the cell, and not the success rate."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "replicas", checks.count("replicas of retest", self.replicas))
        if self.by is not None:
            object.__setattr__(self, "by", checks.choice("ranking", self.by, ["time_to_solution"]))


class Sweep:
    """Its settings are all checked before any cell runs."""

    def __init__(
        self, problem: Problem, annealer: Annealer, axes: Mapping[str, Any], options: SweepOptions
    ) -> None:
        check_annealer(annealer)
        self.problem, self.options, self.x64 = problem, options, jax.enable_x64.value
        steps, success, self.shared_noise, backend, block_size, self.first_replica = options
        self.steps = checks.count("steps", steps)
        self.backend = checks.choice("backend", backend, choice.NAMES)
        self.block_size = None if block_size is None else checks.count("block_size", block_size)
        self.layout, self.record = Layout.of(problem.x0), Record.of(problem.record)
        if (self.record.burn_in or 0) >= self.steps:
            raise ValueError(f"burn_in is {self.record.burn_in}, which leaves no steps to average")
        self.replicas = starts.replica_count(self.layout, problem.init, problem.replicas)
        self._check_size(cell_count(axes))
        if checks.is_staging() or checks.is_traced((vars(problem), annealer, axes)):
            raise TypeError("sweep returns a Dataset, so under jit, vmap or grad use anneal")
        self.grid = Grid.of(problem.fun, annealer, as_tuple(problem.args), axes)
        self.batches = list(self.grid.batches())
        self.group = math.lcm(*(batch.annealer.group_size for batch in self.batches))
        """The fewest replicas that make whole groups in every batch."""
        self.replicas = starts.replica_count(
            self.layout, self._problem_of(0).init, problem.replicas, self.group
        )
        self.problem = dataclasses.replace(problem, replicas=self.replicas)
        self.success = None if success is None else Success.given("success", success)
        if self.success:
            self.success.check(self.layout, self.record)

    def _check_size(self, cells: int) -> None:
        limits.check_count("steps", self.steps)
        what, size = f"{cells:,} cells of {self.replicas:,} replicas", cells * self.replicas
        remedy = "lower replicas, or the number of values on an axis"
        limits.check_fits(what, size * _LEAST_LANE_BYTES, limits.host_memory(), "memory", remedy)
        if not self.shared_noise:
            limits.check_count("cells with noise of their own", cells)

    @property
    def work(self) -> int:
        """The replica-steps of the whole sweep."""
        return self.schema.partition.blocks * self.schema.partition.lanes * self.steps

    def varied(self, axes: Mapping[str, Any], **changes: Any) -> "Sweep":
        """The sweep over other axes, with changes to its problem."""
        with jax.enable_x64(self.x64):
            problem = dataclasses.replace(self.problem, **changes)
            return Sweep(problem, self.grid.annealer, axes, self.options)

    def part(self, axes: Mapping[str, Any], replicas: range, steps: int) -> "Sweep":
        """The same sweep over other values, replicas and steps."""
        init = self.problem.init
        init = self.layout.first_of(init, replicas.stop) if self.layout.is_batch(init) else init
        problem = dataclasses.replace(self.problem, replicas=replicas.stop, init=init)
        options = self.options._replace(steps=steps, first_replica=replicas.start)
        with jax.enable_x64(self.x64):
            return Sweep(problem, self.grid.annealer, axes, options)

    def one_cell(self, replicas: int) -> "Sweep":
        """The first cell alone, which has the sizes of any other."""
        return self.varied(
            {axis.name: axis.values[:1] for axis in self.grid.axes}, replicas=replicas
        )

    def retest(self, data: xr.Dataset, retest: Retest) -> "Sweep":
        """The best cell of this sweep's results alone, with the next key.

        A cell that was picked for its score owes some of that score to luck; this one does not.
        """
        [best] = summary.ranked_cells(data, retest.by).head(1).to_dict("records")
        axes = {axis.name: {best[axis.name]: axis.at(best[axis.name])} for axis in self.grid.axes}
        return self.varied(axes, replicas=retest.replicas, key=(int(data.attrs["key"]) + 1) % 2**64)

    def check_retest(self, retest: Retest) -> "Sweep":
        """Raise now what a retest would, and give a sweep of its size."""
        if retest.by and self.record.first_hit is None:
            raise ValueError("a time to solution needs first hits: add record={'first_hit': level}")
        starts.replica_count(self.layout, None, retest.replicas, self.group)
        return self.one_cell(retest.replicas)

    @cached_property
    def examples(self) -> list[Ensemble]:
        """For each batch, an ensemble that has only the shapes of its replicas."""
        cells = np.arange(min(self.grid.cells, _MOST_EXAMPLE_CELLS))
        with jax.enable_x64(self.x64):
            return [
                Ensemble.start(
                    *self._block_inputs(i, cells),
                    range(batch.annealer.group_size),
                    shapes_only=True,
                )
                for i, batch in enumerate(self.batches)
            ]

    @cached_property
    def objectives(self) -> list[Objective]:
        """For each batch, the objective and `args` of those ensembles as they were given."""
        cells = np.arange(min(self.grid.cells, _MOST_EXAMPLE_CELLS))
        with jax.enable_x64(self.x64):
            given = [self.grid.at_cells(batch, cells)[1] for batch in self.batches]
            return [Objective.of(self.problem.fun, self.layout, args) for args in given]

    @property
    def stored_bytes(self) -> int:
        """The disk that its results take, with the state from which it could take more steps."""
        lanes = len(self.batches) * self.grid.cells * (self.replicas - self.first_replica)
        return self.schema.size + lanes * max(each.lane_bytes(0) for each in self.examples)

    @cached_property
    def lane_bytes(self) -> int:
        """The most memory that a lane takes while it runs."""
        return _COPIES * max(example.lane_bytes(self.steps) for example in self.examples)

    @cached_property
    def schema(self) -> DatasetSchema:
        """The blocks, the backends and the form of the results. It raises what running would."""
        made_with = self.problem, self.grid, self.steps, self.success, self.shared_noise
        judged_on = self.success and self.success.on
        with jax.enable_x64(self.x64):
            if self.success:
                list(map(self.success.condition, self.examples))
            partition = self._partition()
            return DatasetSchema(
                partition=partition,
                axes=[axis.described for axis in self.grid.axes],
                variables=self._variables(),
                thinning={"every": self.record.every, "at": self.record.at},
                criteria=self.success.fields if self.success else [],
                has_criterion_axis=not isinstance(judged_on, str | None),
                groups=self._groups(),
                settings=list(map(descriptions.as_json, self.settings)),
                choices=self._choices(partition),
                attributes=provenance.attributes(*made_with) | {"replicas": self.replicas},
                first_replica=self.first_replica,
            )

    @property
    def settings(self) -> list[dict[str, Any]]:
        """For each batch, its method and the keywords that do not vary within it."""
        annealers = (
            for_varying_values(each.annealer) if varying.found_in(each.args) else each.annealer
            for each in self.batches
        )
        return [provenance.fixed_settings(each, self.grid) for each in annealers]

    def _groups(self) -> dict[str, list[int]]:
        annealers = [batch.annealer for batch in self.batches]
        names = ["group_size", "rungs"] if self.group > 1 else []
        return {name: [getattr(each, name) for each in annealers] for name in names}

    def _choices(self, partition: blocks.Partition) -> list[choice.Choice]:
        return [each.choose(self.steps, self.backend, partition.lanes) for each in self.examples]

    def _partition(self) -> blocks.Partition:
        remedy = "thin the trace with every=, or lower the dimension"
        limits.check_fits("one replica", self.lane_bytes, limits.host_memory(), "memory", remedy)
        operations = self.steps * max(each.loop.cost.operations for each in self.examples)
        lanes = self.block_size or blocks.fitting_lanes(self.lane_bytes, operations)
        partition = blocks.Partition.of(
            len(self.batches),
            self.grid.cells,
            self.replicas - self.first_replica,
            lanes,
            self.group,
        )
        size = partition.lanes * self.lane_bytes
        limits.check_fits("one block", size, limits.host_memory(), "memory", "lower block_size")
        return partition

    def _variables(self) -> dict[str, dict[str, Any]]:
        points, forms = self.record.trace_length(0, self.steps), []
        for example in self.examples:
            leaves = labels.named_leaves(eqx.filter_eval_shape(_fields, example))
            forms.append({name: labels.described(name, leaf, points) for name, leaf in leaves})
        shared = [{k: v for k, v in form.items() if k not in _OF_SOME_BATCHES} for form in forms]
        if any(form != shared[0] for form in shared):
            raise ValueError(
                "the methods or matrices have different variables: name those to trace"
            )
        variables = {name: each for form in forms for name, each in form.items()}
        for axis in (axis for axis in self.grid.axes if axis.name in [*variables, *self._groups()]):
            raise ValueError(
                f"{axis.name!r} is also a result: call that axis 'args[{axis.argument}]'"
            )
        flag = variables["diverged"]
        return variables | {f"success.{name}": flag for name in getattr(self.success, "fields", [])}

    def check_starts(self) -> None:
        """Start some of every batch, to raise now what would be raised after others have run."""
        for batch in range(len(self.batches)):
            starts.check_started(self.sample(batch).replicas)

    def sample(self, batch: int, schema: DatasetSchema | None = None) -> Ensemble:
        """A block's worth of lanes from all over a batch, at step 0."""
        cells, replicas = (schema or self.schema).partition.sample()
        with jax.enable_x64(self.x64):
            return Ensemble.start(*self._block_inputs(batch, cells), self.first_replica + replicas)

    def run(self, progress: Progress) -> xr.Dataset:
        """Run every block in memory, in the precision in force when the sweep was made."""
        schema = self.schema
        remedy = "store them with out=, or lower replicas, the grid or the trace"
        limits.check_fits("the results", schema.size, limits.host_memory(), "memory", remedy)

        def finished(number: int) -> tuple[int, Arrays]:
            ensemble = self.advance(schema, number, self.start(schema, number), progress)
            return number, self.results(schema, number, ensemble)

        with jax.enable_x64(self.x64):
            return dataset.assembled(schema, map(finished, range(schema.partition.blocks)))

    def start(self, schema: DatasetSchema, number: int) -> Ensemble:
        """A block at step 0."""
        block = schema.partition.block(number)
        cells, replicas = schema.partition.padded(block)
        ensemble = Ensemble.start(
            *self._block_inputs(block.batch, cells), self.first_replica + replicas
        )
        if schema.partition.blocks == 1:
            starts.check_started(ensemble.replicas)
        return ensemble

    def advance(
        self,
        schema: DatasetSchema,
        number: int,
        ensemble: Ensemble,
        progress: Progress,
        seconds: float = math.inf,
    ) -> Ensemble:
        """A block at its last step, or after about so many seconds."""
        backend = schema.choices[schema.partition.block(number).batch].backend
        return ensemble.advance(self.steps - ensemble.step, backend, progress, seconds)

    def results(self, schema: DatasetSchema, number: int, ensemble: Ensemble) -> Arrays:
        """A finished block's variables, without its padding."""
        found, block = jax.device_get(_fields(ensemble)), schema.partition.block(number)
        if self.success:
            found["success"] = jax.device_get(self.success.judge(ensemble, found))
        leaves = labels.named_leaves(found)
        return {name: dataset.by_cell(leaf, ensemble.cells, block) for name, leaf in leaves}

    def _problem_of(self, batch: int) -> Problem:
        return dataclasses.replace(self.problem, **self.batches[batch].changes)

    @property
    def inits(self) -> list[Any]:
        """Where each batch starts, or all of them if that is no axis."""
        batches = range(len(self.batches) if self.batches[0].changes else 1)
        return [self._problem_of(batch).starts(self.layout) for batch in batches]

    def _block_inputs(self, batch: int, cells: np.ndarray) -> tuple[Problem, Annealer, Cells]:
        """What some cells of a batch start from."""
        annealer, args = self.grid.at_cells(self.batches[batch], cells)
        streams = 0 if self.shared_noise else PerCell(1 + batch * self.grid.cells + cells)
        return (
            dataclasses.replace(self._problem_of(batch), args=args),
            annealer,
            Cells(len(cells), streams),
        )


def _fields(ensemble: Ensemble) -> dict[str, Any]:
    """Methods differ in their variables, so those are left out unless traced."""
    return {name: field for name, field in fields.of(ensemble).items() if name != "state"}
