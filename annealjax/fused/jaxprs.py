"""The structure of jaxprs, read in the same way on every supported JAX."""

from typing import Any, NamedTuple

from jax.extend import core

CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")


def opened(jaxpr: Any) -> tuple[core.Jaxpr, list[Any]]:
    """A jaxpr and its constants, whether or not it was closed."""
    return getattr(jaxpr, "jaxpr", jaxpr), list(getattr(jaxpr, "consts", ()))


def callee(equation: core.JaxprEqn) -> Any:
    """The jaxpr that a call or a loop runs."""
    return equation.params.get("call_jaxpr") or equation.params["jaxpr"]


class LoopParts(NamedTuple):
    """Which of a scan's operands are constants, carried values and rows."""

    constants: slice
    carried: slice
    rows: slice
    carried_count: int


def loop_parts(equation: core.JaxprEqn) -> LoopParts:
    """Tell a scan's operands apart by rank: only rows have one more axis than the body sees."""
    body, _ = opened(callee(equation))

    def same_rank(outer: Any, inner: Any) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    whole = same_rank(equation.invars, body.invars)
    carried = same_rank(equation.outvars, body.outvars)
    first = whole - carried
    return LoopParts(slice(first), slice(first, whole), slice(whole, None), carried)
