"""Whether a source can be compiled and how large it would be, from its shapes alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend import core

from annealjax import jaxprs
from annealjax.compiler.lower import expansions
from annealjax.compiler.lower.primitives import elementwise, indexed, movement, reductions
from annealjax.compiler.source import Source

_TYPES = {np.dtype(code) for code in "?bhiqBHIQfd"}
# The instructions around one loop of a rolled kernel.
_STAGE = 20
_LARGE_PRODUCT = 64
USUAL_TURNS = 8
"""What a while loop is taken to need."""
# A look-up in a longer vector needs it in memory, and in a shorter one can select among registers.
_MOST_SELECTED = 8
_LOOK_UP = 8
# Up to this many instructions, a loop is written out if its counter then turns into fixed indices.
_MOST_WRITTEN_OUT = 3000
_MOVES = {*movement.RULES, *movement.INDICES}


@dataclass
class Cost:
    """What compiling a function would take."""

    operations: float = 0
    """About how many scalar operations it unrolls to."""
    instructions: float = 0
    """About how many it takes if arrays stay in loops."""
    elements: float = 0
    """How many are moved or combined in those loops. Compiling works out the place of each."""
    library_calls: float = 0
    """How many of them call the C library, one lane at a time."""
    large_products: float = 0
    """How many are in products that a GPU's matrix library would do better."""
    look_ups: float = 0
    """How many elements it reads or writes at places that are known only at run time."""
    needs_memory: bool = False
    """Whether it cannot be unrolled, or only at great length."""
    has_while: bool = False
    unsupported_reason: str | None = None
    """Why it cannot be compiled, if it cannot."""

    def add(self, other: "Cost", times: int = 1) -> None:
        """Count another piece in."""
        self.operations += times * other.operations
        self.instructions += times * other.instructions
        self.elements += times * other.elements
        self.library_calls += times * other.library_calls
        self.large_products += times * other.large_products
        self.look_ups += times * other.look_ups
        self.needs_memory |= other.needs_memory
        self.has_while |= other.has_while
        self.unsupported_reason = self.unsupported_reason or other.unsupported_reason


def cost_of(source: Source) -> Cost:
    """The cost of a step and its observation. Nothing is unrolled."""
    total = Cost(unsupported_reason=source.unsupported_reason)
    for jaxpr in source.step, source.observe:
        if jaxpr.effects:
            total.add(
                Cost(unsupported_reason="it has side effects, such as printing or a callback")
            )
        total.add(_walk(jaxpr, [False] * len(jaxpr.in_avals))[0])
        total.add(Cost(unsupported_reason=_unsupported_type([*jaxpr.in_avals, *jaxpr.out_avals])))
    return total


def _walk(closed: Any, known_inputs: Sequence[bool]) -> tuple[Cost, list[bool]]:
    """The cost of a jaxpr, and which of its outputs are known while compiling."""
    jaxpr, _ = jaxprs.opened(closed)
    unknown = {var for var, known in zip(jaxpr.invars, known_inputs, strict=True) if not known}

    def are_known(atoms: Sequence[Any]) -> list[bool]:
        return [isinstance(atom, core.Literal) or atom not in unknown for atom in atoms]

    total = Cost()
    for equation in jaxpr.eqns:
        known = are_known(equation.invars)
        if not all(known):
            part, outputs = _equation(equation, known)
            total.add(part)
            unknown.update(v for v, k in zip(equation.outvars, outputs, strict=True) if not k)
    return total, are_known(jaxpr.outvars)


def _equation(equation: core.JaxprEqn, known: list[bool]) -> tuple[Cost, list[bool]]:
    name = equation.primitive.name
    if name in jaxprs.CALLS:
        return _walk(jaxprs.callee(equation), known)
    if name == "scan":
        return _loop(equation, known)
    result = Cost(unsupported_reason=_unsupported_operand(equation))
    outputs = [False] * len(equation.outvars)
    if name == "cond":
        parts, each = zip(*(_walk(x, known[1:]) for x in equation.params["branches"]), strict=True)
        outputs = [known[0] and all(cases) for cases in zip(*each, strict=True)]
        for part in parts:
            result.add(part)
    elif name == "while":
        result.add(_while(equation, known))
    elif name == "scatter" and equation.params["update_jaxpr"] is not None:
        result.add(Cost(unsupported_reason="the kernel has no rule for `.at[].apply`"))
    elif expansions.is_expanded(equation, known) and not result.unsupported_reason:
        result.add(_expanded(equation, known))
    else:
        result.add(_primitive(equation, known))
    return result, outputs


def _expanded(equation: core.JaxprEqn, known: list[bool]) -> Cost:
    try:
        return _walk(expansions.expansion(equation), known)[0]
    except NotImplementedError as refusal:
        return Cost(max(map(_size, equation.invars)), unsupported_reason=str(refusal))


def _while(equation: core.JaxprEqn, known: list[bool]) -> Cost:
    for_test, for_body, carried = jaxprs.while_parts(equation, known)
    total = Cost(instructions=_STAGE, needs_memory=True, has_while=True)
    for name, constants in ("cond_jaxpr", for_test), ("body_jaxpr", for_body):
        turn, _ = _walk(equation.params[name], [*constants, *[False] * len(carried)])
        total.add(turn, USUAL_TURNS)
        total.instructions -= (USUAL_TURNS - 1) * turn.instructions
    return total


def _loop(equation: core.JaxprEqn, known: list[bool]) -> tuple[Cost, list[bool]]:
    parts = jaxprs.loop_parts(equation)
    body, outputs = _walk(jaxprs.callee(equation), known)
    # A carried value stays known, as a counter does, only if the body keeps it so.
    carried = [a and b for a, b in zip(known[parts.carried], outputs, strict=False)]
    if carried != known[parts.carried]:
        return _loop(equation, [*known[parts.constants], *carried, *known[parts.rows]])
    total = Cost(operations=equation.params["length"])
    total.add(body, equation.params["length"])
    if rolled := stays_rolled(equation, known):
        total.instructions, total.elements = rolled.instructions, rolled.elements
    return total, [*carried, *outputs[parts.carried_count :]]


def stays_rolled(equation: core.JaxprEqn, known: list[bool]) -> Cost | None:
    """The cost of a scan's body, if one copy of it can serve every turn."""
    fixed = known[jaxprs.loop_parts(equation).constants]
    body, _ = _walk(jaxprs.callee(equation), fixed + [False] * (len(known) - len(fixed)))
    length, carried = equation.params["length"], known[len(fixed) :]
    if body.look_ups and any(carried) and length * body.instructions <= _MOST_WRITTEN_OUT:
        first_turn, _ = _walk(jaxprs.callee(equation), known)
        return body if length > 1 and first_turn.look_ups == body.look_ups else None
    return body if length > 1 and not body.unsupported_reason else None


def _primitive(equation: core.JaxprEqn, known: list[bool]) -> Cost:
    name = equation.primitive.name
    size = max(map(_size, [*equation.invars, *equation.outvars]))
    if name in indexed.NAMES:
        length, count = map(_size, equation.invars[:2])
        operations = count * _LOOK_UP + length * (name == "combine_at")
        return Cost(operations, _STAGE, look_ups=count, needs_memory=length > _MOST_SELECTED)
    if name in elementwise.RULES:
        each, calls = elementwise.RULES[name].size, size * (name in elementwise.LIBRARY)
        return Cost(size * each, each, library_calls=calls)
    if name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        length = math.prod(_type(equation.invars[0]).shape[axis] for axis in summed)
        results = _size(equation.outvars[0])
        operations, is_large = 2 * length * results, min(length, results) >= _LARGE_PRODUCT
        return Cost(operations, _STAGE, operations / 2, large_products=operations * is_large)
    if name in reductions.RULES:
        return Cost(size * (60 if name == "cumlogsumexp" else 1), _STAGE, size)
    if name not in _MOVES:
        return Cost(size, unsupported_reason=f"the kernel has no rule for the primitive {name!r}")
    # Moving emits nothing, but even handling an enormous array would take long.
    updates = _size(equation.invars[2]) if name in movement.SCATTERS else 0
    return Cost(size / 100 + updates, _STAGE / 4, size)


def _unsupported_operand(equation: core.JaxprEqn) -> str | None:
    types = [_type(atom) for atom in [*equation.invars, *equation.outvars]]
    if equation.primitive.name == "bitcast_convert_type" and types[0].shape != types[1].shape:
        return "the kernel has no bitcast between types of different widths"
    return _unsupported_type(types)


def _unsupported_type(types: Sequence[Any]) -> str | None:
    others = [each for each in types if getattr(each, "dtype", None) not in _TYPES]
    return f"the kernel has no values of type {others[0].str_short()}" if others else None


def _type(atom: Any) -> Any:
    return atom.aval


def _size(atom: Any) -> int:
    return math.prod(getattr(atom.aval, "shape", ()))
