"""What an equation does to the axis of some length: keeps it, sums over it, or neither."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from annealjax import jaxprs
from annealjax.compiler.lower.expansions import gamma
from annealjax.compiler.lower.primitives import elementwise, reductions
from annealjax.compiler.lower.primitives.windows import Windows

KEEPS, SUMS = "keeps", "sums"

_JOINS = {
    **{"sum": jnp.add, "prod": jnp.multiply, "max": jnp.maximum, "min": jnp.minimum},
    **{"and": jnp.bitwise_and, "or": jnp.bitwise_or},
}
_ALWAYS = {*elementwise.RULES, *gamma.RULES, "broadcast_in_dim", "squeeze", "transpose"}
# These keep every axis but the ones that a parameter names.
_ALONG = {
    **{"concatenate": "dimension", "split": "axis", "rev": "dimensions", "unstack": "axis"},
    **{name: "axis" for name in reductions.RULES if name.startswith("cum")},
}
_SHAPE_PARAMETERS = ("shape", "new_sizes", "limit_indices", "slice_sizes")


def kind(equation: core.JaxprEqn, length: int) -> str | None:
    """`KEEPS` if each index along the axis can be computed alone, `SUMS` if parts can be joined."""
    inputs, outputs = ([_shape(x) for x in atoms] for atoms in (equation.invars, equation.outvars))
    counts = {shape.count(length) for shape in (*inputs, *outputs)}
    if max(counts, default=0) != 1:
        return None
    if all(length in shape for shape in outputs):
        return KEEPS if _keeps(equation, inputs, outputs[0], length) else None
    return SUMS if _sums(equation, inputs, length) else None


def _keeps(equation: core.JaxprEqn, inputs: list[tuple], result: tuple, length: int) -> bool:
    name, parameters, axis = equation.primitive.name, equation.params, result.index(length)
    if name in _ALWAYS:
        return True
    if name == "gather":
        # Either the rows of indices or the windows run along the axis.
        windows = Windows.of_gather(inputs[0], inputs[1], parameters)
        if length not in inputs[0]:
            return length in inputs[1][:-1]
        own = inputs[0].index(length)
        is_batch = any(each == own for each, _ in windows.batches)
        return is_batch or (windows.sizes[own] == length and length not in inputs[1])
    if name == "dot_general":
        (summed, _), _ = parameters["dimension_numbers"]
        return all(inputs[0][each] != length for each in summed)
    if not inputs or length not in inputs[0]:
        return False
    own = inputs[0].index(length)
    if name == "reshape":
        is_plain = parameters["dimensions"] is None
        return is_plain and math.prod(inputs[0][:own]) == math.prod(result[:axis])
    if name == "pad":
        return own == axis and not any(parameters["padding_config"][own])
    if name == "slice":
        return (
            own == axis
            and length not in parameters["start_indices"]
            and parameters["limit_indices"].count(length) == 1
        )
    if name in _ALONG:
        is_shared = all(shape[own : own + 1] == (length,) for shape in inputs)
        return is_shared and own not in np.ravel(parameters[_ALONG[name]])
    return name == "stack" or name in reductions.RULES


def _sums(equation: core.JaxprEqn, inputs: list[tuple], length: int) -> bool:
    name = equation.primitive.name
    if name == "scatter-add":
        return length not in inputs[0] and length in inputs[1][:-1]
    if name == "dot_general":
        return _type(equation.outvars[0]).dtype.kind != "b"
    return name.startswith("reduce_") and _operation(equation) in _JOINS


def on_a_block(
    equation: core.JaxprEqn, inputs: list[Array], length: int, block: int
) -> list[Array]:
    """An equation's results for one block. For a sum, that block's part."""
    if equation.primitive.name == "scatter-add":
        inputs = [jnp.zeros_like(inputs[0]), *inputs[1:]]
    shortened = {
        name: tuple(block if size == length else size for size in equation.params[name])
        for name in _SHAPE_PARAMETERS
        if name in equation.params
    }
    return jaxprs.bind(equation.replace(params=equation.params | shortened), *inputs)


def start(equation: core.JaxprEqn, read: Callable[[Sequence[Any]], list[Array]]) -> Array:
    """A sum before its first block."""
    if equation.primitive.name == "scatter-add":
        return jnp.asarray(read(equation.invars[:1])[0])
    result = _type(equation.outvars[0])
    return lax.full(
        result.shape, reductions.identity(_operation(equation), result.dtype), result.dtype
    )


def join(equation: core.JaxprEqn) -> Callable[[Array, Array], Array]:
    """What joins two parts of a sum."""
    return _JOINS[_operation(equation)]


def is_rounded(equation: core.JaxprEqn) -> bool:
    """Whether a sum adds floats."""
    return _operation(equation) == "sum" and _type(equation.outvars[0]).dtype.kind == "f"


def _operation(equation: core.JaxprEqn) -> str:
    name = equation.primitive.name
    return name.removeprefix("reduce_") if name.startswith("reduce_") else "sum"


def _type(atom: Any) -> Any:
    return atom.aval


def _shape(atom: Any) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())
