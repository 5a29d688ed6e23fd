"""A job as a JAX operation: `jit` calls its kernel, `vmap` adds lanes, and `grad` takes `scan`."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec
from jax.tree_util import PyTreeDef

from annealjax import devices
from annealjax.loops import cells, choice, gpu, staged
from annealjax.loops.choice import Choice
from annealjax.loops.job import Job, Outcome
from annealjax.loops.loop import Loop, Operands

Arrays = Sequence[Array]


@dataclasses.dataclass(frozen=True, eq=False)
class _Call:
    """The static part of one use of the primitive, which gives the state and then the trace."""

    job: Job
    structure: PyTreeDef
    device: jax.Device
    on_scan: Callable[[Arrays], Arrays]
    """The same operation in plain JAX."""
    choices: list[Choice]
    """Each transformation around the call may revise the choice, and adds its own here."""

    def operands(self, arrays: Arrays) -> Operands:
        return jax.tree.unflatten(self.structure, arrays)

    def bind(self, arrays: Arrays) -> Arrays:
        self.choices.append(self.job.choose(self.operands(arrays).lanes))
        return _primitive.bind(*arrays, call=self)

    def __repr__(self) -> str:
        return f"{len(self.job.steps)} steps"


def run_traced(job: Job, operands: Operands) -> Outcome:
    """`job.run`, inside any JAX transformation."""
    (arrays, structure), device = jax.tree.flatten(operands), devices.local()[0]

    def on_scan(arrays: Arrays) -> Arrays:
        own = jax.tree.unflatten(structure, arrays)
        return jax.tree.leaves(staged.on_scan(job, device.platform == "cpu", own))

    choices = [choice.whatever_the_size(job.backend, job.loop) or choice.UNDECIDED]
    call = _Call(job, structure, device, on_scan, choices)
    results = on_scan(arrays) if choices[0].backend == "scan" else call.bind(arrays)
    fields = len(results) - len(job.loop.outputs)
    state = jax.tree.unflatten(jax.tree.structure(operands.state), results[:fields])
    return Outcome(job.steps.stop, state, list(results[fields:]), choices[-1])


def _evaluate(*arrays: Array, call: _Call) -> Arrays:
    outcome = call.job.run(call.operands(arrays))
    return jax.device_put(jax.tree.leaves((outcome.state, outcome.trace)))


def _result_types(*types: Array, call: _Call) -> list[jax.core.ShapedArray]:
    operands, points = call.operands(types), len(call.job.recording.points)
    state = [(x.shape, x.dtype) for x in jax.tree.leaves(operands.state)]
    trace = [((points, *b.shape, operands.lanes), b.dtype) for b in call.job.loop.outputs]
    whole = NamedSharding(jax.sharding.get_abstract_mesh(), PartitionSpec())
    return [jax.core.ShapedArray(shape, dtype, sharding=whole) for shape, dtype in state + trace]


def _lower(platform: str, context: mlir.LoweringRuleContext, *values: Any, call: _Call) -> Any:
    # Its arguments can take a jitted function to another platform, and exports hold no kernel.
    is_elsewhere = (
        platform != call.device.platform or context.module_context.lowering_parameters.for_export
    )

    def in_jax(*arrays: Array) -> Arrays:
        job, operands = call.job, call.operands(arrays)
        if is_elsewhere or job.choose(operands.lanes).backend == "scan":
            return call.on_scan(arrays)
        return jax.tree.leaves(staged.on_kernel(job, gpu.card_of(call.device), operands))

    return mlir.lower_fun(in_jax)(context, *values)


def _differentiate(arrays: Arrays, tangents: Arrays, *, call: _Call) -> tuple[Arrays, Arrays]:
    call.choices.append(choice.DIFFERENTIATED)
    slopes = {i: each for i, each in enumerate(tangents) if not isinstance(each, ad.Zero)}

    def function(moving: dict[int, Array]) -> Arrays:
        return call.on_scan([moving.get(i, array) for i, array in enumerate(arrays)])

    return jax.jvp(function, [{i: arrays[i] for i in slopes}], [slopes])


class _Batched(NamedTuple):
    """How one operand of a `vmap` becomes an operand of a job with `size` times the cells."""

    axis: int | None
    size: int
    has_last_axis: bool
    """Whether it already had lanes or cells."""

    @property
    def is_shared(self) -> bool:
        return self.axis is None and not self.has_last_axis

    def widened(self, array: Array, cell_count: int) -> Array:
        if self.is_shared:
            return array
        if self.axis is None:
            return array.repeat(self.size, -1)
        # One kernel takes every lane, so a batch that is explicitly sharded is gathered.
        last = jnp.moveaxis(devices.on_explicit_mesh(array), self.axis, -1)
        return _merged(last) if self.has_last_axis else jnp.tile(last, cell_count)

    def narrowed(self, wide: Array) -> Array:
        """The reverse, with the batch as the last axis."""
        if self.has_last_axis:
            return _split(wide, self.size)
        return wide if self.is_shared else wide[..., : self.size]


def _batch(arrays: Arrays, axes: Sequence[int | None], *, call: _Call) -> tuple[Arrays, list[int]]:
    """Each lane becomes `size` neighbouring lanes, and each cell as many cells."""
    example = next(i for i, axis in enumerate(axes) if axis is not None)
    kind, axis = jax.typeof(arrays[example]), axes[example]
    size, mesh_axis = kind.shape[axis], kind.sharding.spec[axis]
    if not size:
        results = jax.vmap(call.on_scan, (list(axes),))(list(arrays))
        return results, [0] * len(results)
    nodes, structure = jax.tree.flatten(call.operands(arrays), is_leaf=cells.is_per_cell)
    job, fields = call.job, len(jax.tree.leaves(call.job.loop.fields))
    batched = [
        _Batched(axes[i], size, i < fields or cells.is_per_cell(x)) for i, x in enumerate(nodes)
    ]

    def on_scan(wide: Arrays) -> Arrays:
        """As a `vmap`, since `scan` would copy each cell's data for each of its lanes."""
        mapped = jax.vmap(call.on_scan, ([None if each.is_shared else -1 for each in batched],), -1)
        return list(map(_merged, mapped(list(map(_Batched.narrowed, batched, wide)))))

    wide = [each.widened(array, job.cells) for each, array in zip(batched, arrays, strict=True)]
    nodes = [
        x if i < fields or batched[i].is_shared else cells.PerCell(x) for i, x in enumerate(wide)
    ]
    operands = jax.tree.unflatten(structure, nodes)
    wider = job._replace(loop=Loop.of(job.loop.body, operands), cells=job.cells * size)
    widened = _Call(wider, jax.tree.structure(operands), call.device, on_scan, call.choices)
    results = widened.bind(wide)
    split = [devices.on_explicit_mesh(_split(x, size), last_axis=mesh_axis) for x in results]
    return split, [x.ndim for x in results]


def _merged(array: Array) -> Array:
    return array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])


def _split(array: Array, size: int) -> Array:
    return array.reshape(*array.shape[:-1], array.shape[-1] // size, size)


_primitive = core.Primitive("annealjax_loop")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _differentiate
batching.primitive_batchers[_primitive] = _batch
for _name, _platform in {"cpu": "cpu", "cuda": "gpu", None: "other"}.items():
    mlir.register_lowering(_primitive, partial(_lower, _platform), _name)
