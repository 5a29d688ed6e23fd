"""Keeping float32 in products. Batching turns `A @ x` into a product of matrices, which a GPU
would compute in TF32 and a TPU in bfloat16."""

from collections.abc import Callable

import jax
from jax import lax
from jax.extend import core

from annealjax import jaxprs

_PRODUCTS = ("dot_general", "conv_general_dilated")


def full[Inputs, Result](function: Callable[[Inputs], Result]) -> Callable[[Inputs], Result]:
    """The function, with the highest precision in each product for which the user set none."""

    def precise(inputs: Inputs) -> Result:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(inputs)
        results = jax.core.eval_jaxpr(
            jaxprs.rewritten(closed.jaxpr, _raised), closed.consts, *jax.tree.leaves(inputs)
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return precise


def _raised(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive.name not in _PRODUCTS or equation.params["precision"] is not None:
        return equation
    return equation.replace(params=equation.params | {"precision": (lax.Precision.HIGHEST,) * 2})
