"""Splitting off what an objective computes from its data alone, to compute it once for a run.

A kernel would otherwise repeat it for each replica and step, and could not run all of it.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from annealjax import jaxprs, tracing
from annealjax.compiler.lower.primitives import movement
from annealjax.loops import cache, cells, jitted

# Less arithmetic than this does not repay compiling it apart.
_LEAST_ELEMENTS = 64


class _Split(NamedTuple):
    early: tracing.Traced
    """From the data to the real arrays that `late` takes."""
    late: tracing.Traced
    """Of the position, those arrays, the arguments that vary over cells, and any clock."""


def split(function: tracing.Traced, args: Any) -> tuple[tracing.Traced, Any]:
    """A function of the position and some arguments that equals this one, and those arguments."""
    nodes = jax.tree.leaves(args, is_leaf=cells.is_per_cell)
    varied = [node for node in nodes if cells.is_per_cell(node)]
    data = [x for x in (*function.data, *nodes) if x is not None and not cells.is_per_cell(x)]
    if all(x.size <= 1 and x.dtype in ("f4", "f8") for x in data):
        return function, args
    parts = _split(function.program, tuple(map(cells.is_per_cell, nodes)))
    if parts is None:
        return function, args
    return parts.late, (jitted.call(_applied, (parts.early, data)), varied)


def _applied(inputs: tuple[tracing.Traced, list[Array]], _static: None) -> list[Any]:
    return inputs[0](inputs[1])


@cache.cached
def _split(program: tracing.Program, varies: tuple[bool, ...]) -> _Split | None:
    count = len(program.fixed)
    closed = jaxprs.inlined(core.ClosedJaxpr(program.jaxpr, ()), ("jit",))
    jaxpr, inputs = closed.jaxpr, closed.jaxpr.invars
    known = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    known |= {
        x: fixed for x, fixed in zip(inputs, program.fixed, strict=False) if fixed is not None
    }
    # Whatever follows the arguments is the clock.
    arguments = itertools.zip_longest(inputs[count + 1 :], varies, fillvalue=True)
    changing: list[Any] = [inputs[count], *(x for x, is_varied in arguments if is_varied)]
    data = [x for x in inputs if x not in known and x not in changing]
    late, handed = _late_part(jaxpr, changing, data)
    early = jaxprs.needed_for(jaxpr.eqns, handed)
    if not _is_worth_it(early, [*handed, *data]):
        return None

    def before(arrays: list[Array]) -> list[Any]:
        results = jaxprs.evaluate(early, known | dict(zip(data, arrays, strict=True)), handed)
        return [(x.real, x.imag) if jnp.iscomplexobj(x) else x for x in results]

    def after(position: Array, arguments: tuple[list[Any], list[Array]]) -> Any:
        arrays = [lax.complex(*x) if isinstance(x, tuple) else x for x in arguments[0]]
        given = zip([*changing, *handed], [position, *arguments[1], *arrays], strict=True)
        results = jaxprs.evaluate(late, known | dict(given), jaxpr.outvars)
        return jax.tree.unflatten(program.out_tree, results)

    position, *varied = map(_example, changing)
    first = tracing.trace("the objective", before, list(map(_example, data)))
    return _Split(first, tracing.trace("the objective", after, position, (first.shapes, varied)))


def _late_part(
    jaxpr: core.Jaxpr, changing: list[core.Var], data: list[core.Var]
) -> tuple[list[core.JaxprEqn], list[core.Var]]:
    """The equations that must run at each step, and the variables that they take from the data."""
    is_late, from_data, kept = set(changing), set(data), []
    for equation in jaxpr.eqns:
        inputs = jaxprs.variables(equation.invars)
        if equation.effects or not is_late.isdisjoint(inputs):
            is_late.update(equation.outvars)
        elif not from_data.isdisjoint(inputs):
            from_data.update(equation.outvars)
            # A kernel moves elements at no cost, and a stored broadcast could be huge.
            if not _is_view(equation):
                continue
        kept.append(equation)
    late = jaxprs.needed_for(kept, jaxpr.outvars)
    made = {x for equation in late for x in equation.outvars}
    used = jaxprs.variables([*(x for equation in late for x in equation.invars), *jaxpr.outvars])
    return late, [x for x in dict.fromkeys(used) if x in from_data and x not in made]


def _is_view(equation: core.JaxprEqn) -> bool:
    return equation.primitive.name in ("broadcast_in_dim", "reshape", "squeeze", "transpose")


def _is_worth_it(early: list[core.JaxprEqn], arrays: list[core.Var]) -> bool:
    """A random key among the arrays would rule out the kernel, even if nothing read it."""
    computed = [
        x for each in early if each.primitive.name not in movement.RULES for x in each.outvars
    ]
    types: list[Any] = [x.aval for x in (*arrays, *(x for each in early for x in each.invars))]
    is_plain = all(str(each.dtype).startswith(("float", "int", "bool")) for each in types)
    return not is_plain or sum(math.prod(_example(x).shape) for x in computed) >= _LEAST_ELEMENTS


def _example(variable: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype)
