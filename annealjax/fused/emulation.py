"""Scalar operations as JAX operations, for running the GPU kernel in Pallas's interpreter."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax.fused.scalar import Fragment, Scalar

_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(lax, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "select": jnp.where,
    "round": jnp.round,
    "copy": lambda x: x,
    # XLA fuses this on every processor that has the instruction.
    "fma": lambda x, y, z: x * y + z,
}


def evaluate(fragment: Fragment, inputs: Mapping[Scalar, Array], threads: int) -> list[Array]:
    """The wanted scalars in every thread."""

    def constant(value: Any, dtype: np.dtype) -> Array:
        # Hidden from XLA, which would otherwise cancel the constants that round to an integer.
        return lax.optimization_barrier(np.asarray(value, dtype))

    # A float32 power is computed in float64.
    with jax.enable_x64(True):
        values = fragment.run(inputs, constant, _operation)
    return [jnp.broadcast_to(value, (threads,)) for value in values]


def _operation(scalar: Scalar, operands: list[Array]) -> Array:
    name = scalar.operation
    if name == "convert":
        return operands[0].astype(scalar.dtype)
    if name == "bitcast":
        return lax.bitcast_convert_type(operands[0], scalar.dtype)
    if name == "unless":
        return jnp.where(operands[0], getattr(lax, scalar.detail)(*operands[2:]), operands[1])
    name = scalar.detail if name == "library" else name
    return (_OPERATIONS.get(name) or getattr(lax, name))(*operands)
