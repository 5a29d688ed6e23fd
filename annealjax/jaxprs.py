"""The structure of jaxprs, read in the same way on every supported JAX."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.extend import core

CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")


def opened(jaxpr: Any) -> tuple[core.Jaxpr, list[Any]]:
    """A jaxpr and its constants, whether or not it was closed."""
    return getattr(jaxpr, "jaxpr", jaxpr), list(getattr(jaxpr, "consts", ()))


def callee(equation: core.JaxprEqn) -> Any:
    """The jaxpr that a call or a loop runs."""
    return equation.params.get("call_jaxpr") or equation.params["jaxpr"]


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation of a jaxpr and of the jaxprs nested in it."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def rewritten(value: Any, change: Callable[[core.JaxprEqn], core.JaxprEqn]) -> Any:
    """A jaxpr, or any parameter of an equation, with each equation in it changed."""

    def changed(equation: core.JaxprEqn) -> core.JaxprEqn:
        parameters = {name: rewritten(each, change) for name, each in equation.params.items()}
        return change(equation.replace(params=parameters))

    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=list(map(changed, value.eqns)))
    if isinstance(value, core.ClosedJaxpr):
        return value.map_jaxpr(lambda jaxpr: rewritten(jaxpr, change))
    kinds = core.Jaxpr, core.ClosedJaxpr
    if isinstance(value, tuple) and any(isinstance(each, kinds) for each in value):
        return getattr(value, "_make", tuple)(rewritten(each, change) for each in value)
    return value


def bind(equation: core.JaxprEqn, *inputs: Any) -> list[Any]:
    """The results of an equation, as JAX computes them."""
    primitive = equation.primitive
    return listed(equation, primitive.bind(*inputs, **primitive.get_bind_params(equation.params)))


def listed(equation: core.JaxprEqn, results: Any) -> list[Any]:
    """An equation's results as a list, even if there is just one."""
    return list(results) if equation.primitive.multiple_results else [results]


def interpret[Value](
    closed: Any,
    inputs: Sequence[Value],
    constant: Callable[[Any, Any], Value],
    evaluate: Callable[[core.JaxprEqn, list[Value]], Sequence[Value]],
) -> list[Value]:
    """Run a jaxpr on values of any kind. `constant` makes one from an array and its type."""
    jaxpr, constants = opened(closed)
    values = {v: constant(x, v.aval) for v, x in zip(jaxpr.constvars, constants, strict=True)}
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def value_of(atom: Any) -> Value:
        return constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = evaluate(equation, list(map(value_of, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(value_of, jaxpr.outvars))


def variables(atoms: Iterable[Any]) -> list[Any]:
    """The atoms that are not literals."""
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def read(values: Mapping[Any, Any], atoms: Iterable[Any]) -> list[Any]:
    """The values of some atoms."""
    return [x.val if isinstance(x, core.Literal) else values[x] for x in atoms]


def evaluate(
    chosen: Iterable[core.JaxprEqn], given: Mapping[Any, Any], wanted: Iterable[Any]
) -> list[Any]:
    """Some atoms, once these equations have run on the given variables."""
    values = dict(given)
    for equation in chosen:
        values |= zip(equation.outvars, bind(equation, *read(values, equation.invars)), strict=True)
    return read(values, wanted)


def needed_for(chosen: Sequence[core.JaxprEqn], wanted: Iterable[Any]) -> list[core.JaxprEqn]:
    """Of some equations, those that have effects or lead to the wanted atoms."""
    needed, kept = set(variables(wanted)), []
    for equation in reversed(chosen):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            kept.append(equation)
            needed.update(variables(equation.invars))
    return kept[::-1]


def inlined(closed: core.ClosedJaxpr, calls: Container[str]) -> core.ClosedJaxpr:
    """The jaxpr with the bodies of these kinds of call in their places."""

    def run(jaxpr: Any, inputs: Sequence[Any]) -> list[Any]:
        return interpret(jaxpr, inputs, lambda value, _: value, results)

    def results(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
        is_call = equation.primitive.name in calls
        return run(callee(equation), inputs) if is_call else bind(equation, *inputs)

    return retraced(closed, partial(run, closed))


def retraced(closed: core.ClosedJaxpr, function: Callable[[list[Any]], Any]) -> core.ClosedJaxpr:
    """The jaxpr of a function of a list of the same inputs."""
    types: list[Any] = list(closed.in_avals)
    examples = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]
    return jax.make_jaxpr(function)(examples)


def while_parts[Value](equation: core.JaxprEqn, inputs: list[Value]) -> tuple[list[Value], ...]:
    """A while loop's operands: the constants of its test and of its body, and what it carries."""
    first = equation.params["cond_nconsts"]
    second = first + equation.params["body_nconsts"]
    return inputs[:first], inputs[first:second], inputs[second:]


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
