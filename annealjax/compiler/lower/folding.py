"""Equations whose inputs are all known are computed while compiling."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

from annealjax import jaxprs, tracing
from annealjax.compiler.ir.scalar import FOLDS, Op
from annealjax.compiler.lower.primitives import movement

Array = np.ndarray

_ON_FLOATS = {"div": np.divide, "sqrt": np.sqrt, "expm1": np.expm1}


def concrete(value: Any, kind: Any) -> Any:
    """NumPy holds everything but random keys, which only JAX can compute with."""
    is_key = jax.dtypes.issubdtype(kind.dtype, jax.dtypes.prng_key)
    return value if is_key else np.asarray(value, kind.dtype)


def evaluate(equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
    """Compute an equation now. NumPy goes first, because JAX compiles each new operation."""
    if equation.primitive.name in jaxprs.CALLS:
        return jaxprs.interpret(jaxprs.callee(equation), inputs, concrete, evaluate)
    if equation.primitive.name == "gather" and all(isinstance(x, np.ndarray) for x in inputs):
        sources = movement.gather_sources(inputs[0].shape, inputs[1], equation.params)
        return [np.asarray(np.append(inputs[0], movement.gather_fill(equation))[sources])]
    shortcut = _in_numpy(equation) if all(isinstance(x, np.ndarray) for x in inputs) else None
    with np.errstate(all="ignore"):
        results = jaxprs.listed(equation, shortcut(*inputs)) if shortcut else None
    if not results and equation.primitive.name == "scan":
        key = tracing.fingerprint_of([list(equation.params.items()), inputs])
        results = _loop_results(_KnownLoop(key, equation, inputs))
    results = results or jaxprs.bind(equation, *inputs)
    return [concrete(x, var.aval) for x, var in zip(results, equation.outvars, strict=True)]


@dataclass(frozen=True)
class _KnownLoop:
    fingerprint: Hashable
    equation: core.JaxprEqn = field(compare=False)
    inputs: list[Array] = field(compare=False)


@lru_cache(maxsize=16)
def _loop_results(loop: _KnownLoop) -> list[Array]:
    """JAX would compile an equal loop anew for each program that has one, and keep the code."""
    return jaxprs.bind(loop.equation, *loop.inputs)


def _in_numpy(equation: core.JaxprEqn) -> Callable[..., Any] | None:
    name, parameters = equation.primitive.name, equation.params
    if name in movement.RULES:
        return partial(movement.RULES[name], **parameters)
    if name == "convert_element_type":
        source: Any = equation.invars[0].aval
        return (
            np.asarray if np.can_cast(source.dtype, parameters["new_dtype"], "same_kind") else None
        )
    if name in ("max", "min"):
        return getattr(np, f"{name}imum")
    if name in _ON_FLOATS and getattr(equation.outvars[0].aval, "dtype", None) in ("f4", "f8"):
        return _ON_FLOATS[name]
    if name == "select_n":
        return lambda which, *cases: np.choose(which, cases)
    return FOLDS[Op(name)] if name in FOLDS and not parameters.get("out_dtype") else None
