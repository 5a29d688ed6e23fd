"""Keeping float32 in products. Batching turns `A @ x` into a product of matrices, which a GPU
would compute in TF32 and a TPU in bfloat16."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax
from jax.extend import core

Inputs = TypeVar("Inputs")
Result = TypeVar("Result")

_PRODUCTS = ("dot_general", "conv_general_dilated")


def full(function: Callable[[Inputs], Result]) -> Callable[[Inputs], Result]:
    """The function, with the highest precision in each product for which the user set none."""

    def precise(inputs: Inputs) -> Result:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(inputs)
        results = jax.core.eval_jaxpr(
            _raised(closed.jaxpr), closed.consts, *jax.tree.leaves(inputs)
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return precise


def _raised(value: Any) -> Any:
    """A jaxpr, or any parameter of an equation, with its products' precision set."""
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=list(map(_equation, value.eqns)))
    if isinstance(value, core.ClosedJaxpr):
        return value.map_jaxpr(_raised)
    if isinstance(value, tuple) and any(
        isinstance(x, core.Jaxpr | core.ClosedJaxpr) for x in value
    ):
        return getattr(value, "_make", tuple)(map(_raised, value))
    return value


def _equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    parameters = {name: _raised(value) for name, value in equation.params.items()}
    if equation.primitive.name in _PRODUCTS and parameters["precision"] is None:
        parameters["precision"] = lax.Precision.HIGHEST, lax.Precision.HIGHEST
    return equation.replace(params=parameters)
