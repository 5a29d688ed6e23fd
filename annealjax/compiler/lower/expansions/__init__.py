"""Primitives that the kernel lacks, as JAX functions of those that it has."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import jax
from jax.extend import core

from annealjax import devices, tracing
from annealjax.compiler.lower.expansions import (
    convolution,
    gamma,
    indexing,
    linear,
    scaled,
    sorting,
)
from annealjax.compiler.lower.primitives import movement

RULES: dict[str, Callable[..., Any]] = {
    **convolution.RULES,
    **gamma.RULES,
    **linear.RULES,
    **scaled.RULES,
    **sorting.RULES,
}
"""Each takes a primitive's operands and parameters. It raises `NotImplementedError` to refuse."""


def rule_of(primitive: Any) -> Callable[..., Any] | None:
    """What a primitive expands to whatever its operands. JAX has its own rules for some."""
    name, family = primitive.name, primitive.name.partition("_")[0]
    if name == "call_hi_primitive":
        return primitive.to_lojax
    if family in ("bcoo", "bcsr", "coo", "csr"):
        return getattr(import_module(f"jax.experimental.sparse.{family}"), f"_{name}_impl", None)
    return RULES.get(name)


def is_expanded(equation: core.JaxprEqn, known: Sequence[bool]) -> bool:
    """Whether an equation has a rule here, given which of its operands are known."""
    indices = known[movement.INDICES.get(equation.primitive.name, slice(0))]
    return bool(rule_of(equation.primitive)) or not all(indices)


def expansion(equation: core.JaxprEqn) -> core.ClosedJaxpr:
    """A jaxpr with the equation's operands and results."""
    types = tuple(atom.aval for atom in equation.invars)
    key = equation.primitive, types, tracing.fingerprint_of(list(equation.params.items()))
    return _traced(_Equation(key, jax.enable_x64.value, equation))


@dataclass(frozen=True)
class _Equation:
    key: Hashable
    x64: bool
    equation: core.JaxprEqn = field(compare=False)


@lru_cache(maxsize=64)
def _traced(keyed: _Equation) -> core.ClosedJaxpr:
    """Sizing a program and lowering it each ask for the same expansions."""
    equation, name = keyed.equation, keyed.equation.primitive.name
    rule = rule_of(equation.primitive) or indexing.RULES[name]
    types: list[Any] = [atom.aval for atom in equation.invars]
    with devices.without_mesh():
        examples = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]
        return jax.make_jaxpr(partial(rule, **equation.params))(*examples)
