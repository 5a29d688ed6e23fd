"""A `vmap` that keeps lanes on the last axis of every intermediate value.

`jax.vmap` moves them to the front at the first broadcast. XLA's CPU loops then run along a
replica's few coordinates, and leave most of each vector register empty.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from annealjax import jaxprs

# These take arrays of any one shape, so they need only have their operands broadcast.
_ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type
    copy cos cosh div eq erf erfc exp exp2 expm1 floor fma fmuladd ge gt integer_pow is_finite le
    log log1p log2 logistic lt max min mul name ne neg not one_minus_square or polynomial pow rem
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt
    square stop_gradient sub tan tanh xor
    """.split()  # noqa: SIM905
)


class _Value(NamedTuple):
    array: Any
    has_lanes: bool


def vmap_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap(function, in_axes=-1, out_axes=-1)`, laid out for vector registers."""

    def mapped(*arguments: Any) -> Any:
        examples = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), arguments)
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        leaves = jax.tree.leaves(arguments)
        lanes = leaves[0].shape[-1]
        outputs = _run(jaxpr, [_Value(leaf, True) for leaf in leaves], lanes)
        arrays = [_spread(v, a.shape, lanes) for v, a in zip(outputs, jaxpr.out_avals, strict=True)]
        return jax.tree.unflatten(jax.tree.structure(shapes), arrays)

    return mapped


def _run(closed: Any, inputs: Sequence[_Value], lanes: int) -> list[_Value]:
    def shared(value: Any, _type: Any = None) -> _Value:
        return _Value(value, False)

    return jaxprs.interpret(closed, inputs, shared, lambda eqn, xs: _equation(eqn, xs, lanes))


def _equation(equation: core.JaxprEqn, inputs: list[_Value], lanes: int) -> list[_Value]:
    name, arrays = equation.primitive.name, [value.array for value in inputs]
    if not any(value.has_lanes for value in inputs):
        return [_Value(array, False) for array in jaxprs.bind(equation, *arrays)]
    if name == "jit":
        return _run(jaxprs.callee(equation), inputs, lanes)
    if _is_elementwise(equation):
        result: Any = equation.outvars[0].aval
        outputs = jaxprs.bind(equation, *(_spread(value, result.shape, lanes) for value in inputs))
        return [_Value(array, True) for array in outputs]
    return _mapped(equation, inputs)


def _mapped(equation: core.JaxprEqn, inputs: list[_Value]) -> list[_Value]:
    """A result that `vmap` leaves without lanes must stay so: libraries branch on such values."""
    has_lanes: list[bool] = []
    spy = jax.custom_batching.custom_vmap(lambda batched, results: results)

    @spy.def_vmap
    def note(_size: int, is_batched: list[Any], _batched: Array, results: list[Array]) -> Any:
        has_lanes.extend(is_batched[1])
        return results, is_batched[1]

    def bound(arrays: list[Array]) -> tuple[list[Any], list[Any]]:
        results = jaxprs.bind(equation, *arrays)
        if hasattr(jax.lax, f"{equation.primitive.name}_p") and not _has_bodies(equation):
            return results, [None] * len(results)
        spy(next(x for x, value in zip(arrays, inputs, strict=True) if value.has_lanes), results)
        return eqx.partition(results, has_lanes)

    axes = [-1 if value.has_lanes else None for value in inputs]
    own, shared = jax.vmap(bound, (axes,), (-1, None))([value.array for value in inputs])
    return [_Value(y if x is None else x, x is not None) for x, y in zip(own, shared, strict=True)]


def _has_bodies(equation: core.JaxprEqn) -> bool:
    return any(True for _ in core.jaxprs_in_params(equation.params))


def _is_elementwise(equation: core.JaxprEqn) -> bool:
    types: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    if equation.primitive.name == "bitcast_convert_type":
        return types[0].shape == types[1].shape
    return equation.primitive.name in _ELEMENTWISE


def _spread(value: _Value, shape: tuple[int, ...], lanes: int) -> Array:
    array = value.array if value.has_lanes else jnp.expand_dims(value.array, -1)
    return jnp.broadcast_to(array, (*shape, lanes))
