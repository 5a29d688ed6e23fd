"""Running along a long axis of data in blocks, so that what is computed from it stays in cache.

A likelihood and its gradient are elementwise along the data and then summed over it. All of that
becomes one loop over blocks, which carries the sums. What needs a finished sum takes another pass.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from annealjax import jaxprs
from annealjax.compiler.lower import data_axis
from annealjax.compiler.lower.primitives import movement
from annealjax.compiler.source import Source

_SHORTEST_AXIS, _SHORTEST_BLOCK = 128, 16
# The elements of the largest array, from which on blocks pay. Gathers turn into look-ups in a
# block, and further passes compute things again, so those need more.
_PLAIN, _WITH_INDICES, _WITH_PASSES = 768, 2000, 8192
# More sums than this in a row would lose digits, so their error is carried along.
_LONGEST_CHAIN = 32

Variable = Any


def in_blocks(source: Source, elements: int) -> core.ClosedJaxpr:
    """The step, with blocks whose largest array has about so many elements."""
    closed, own = source.step, {n for b in source.buffers if b.is_per_lane for n in b.shape}
    shapes = (_shape(x) for each in jaxprs.equations(closed.jaxpr) for x in each.outvars)
    lengths = Counter(n for shape in shapes for n in shape if n >= _SHORTEST_AXIS and n not in own)
    flat = jaxprs.inlined(closed, jaxprs.CALLS) if lengths else closed
    for length, _ in lengths.most_common(4):
        plan = _Plan(flat, length)
        if plan.pays():
            closed = flat = jaxprs.retraced(flat, partial(plan.run, plan.block(elements)))
    return closed


def _shape(atom: Variable) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())


class _Plan:
    """Which equations of a jaxpr run in blocks along the axis of some length, and in which pass."""

    def __init__(self, closed: core.ClosedJaxpr, length: int) -> None:
        self.closed, self.length = closed, length
        self.blocked: dict[Variable, core.JaxprEqn] = {}
        """The long arrays that are computed a block at a time."""
        self.sums: list[tuple[int, core.JaxprEqn]] = []
        self.whole: list[tuple[int, core.JaxprEqn]] = []
        """The other equations, each with the count of passes that it waits for."""
        self.passes: dict[Variable, int] = {}
        self._known = set(closed.jaxpr.constvars)
        for equation in closed.jaxpr.eqns:
            self._place(equation)
        users = [x for _, each in self.whole for x in each.invars] + list(closed.jaxpr.outvars)
        self.stacked = [x for x in dict.fromkeys(jaxprs.variables(users)) if self._is_computed(x)]
        """Long arrays that are also needed whole."""

    def _is_computed(self, variable: Variable) -> bool:
        return variable in self.blocked and variable not in self._known

    def _place(self, equation: core.JaxprEqn) -> None:
        inputs, kind = jaxprs.variables(equation.invars), data_axis.kind(equation, self.length)
        level = max((self.passes.get(x, 0) for x in inputs), default=0)
        if all(x in self._known for x in inputs):
            # It is folded, unless it only repeats a number along the axis.
            self._known.update(equation.outvars)
            self.whole.append((0, equation))
            long = [x for x in inputs if self.length in _shape(x)]
            if kind == data_axis.KEEPS and all(x in self.blocked for x in long):
                self.blocked |= dict.fromkeys(equation.outvars, equation)
        elif kind == data_axis.KEEPS:
            self.blocked |= dict.fromkeys(equation.outvars, equation)
        elif kind:
            self.sums.append((level, equation))
            level += 1
        else:
            level = max(self.passes.get(x, 0) + self._is_computed(x) for x in inputs)
            self.whole.append((level, equation))
        self.passes |= dict.fromkeys(equation.outvars, level)

    @property
    def largest(self) -> int:
        """The most elements in any long array that takes room."""
        computed = [
            x for x, each in self.blocked.items() if each.primitive.name not in movement.RULES
        ]
        return max([0, *(math.prod(_shape(x)) for x in computed if x not in self._known)])

    def pays(self) -> bool:
        """Whether blocks would be faster than whole arrays."""
        if self.stacked or not self.sums:
            return False
        names = {
            each.primitive.name for each in (*self.blocked.values(), *(x for _, x in self.sums))
        }
        least = _WITH_INDICES if names & movement.INDICES.keys() else _PLAIN
        return self.largest >= (_WITH_PASSES if len({n for n, _ in self.sums}) > 1 else least)

    def block(self, elements: int) -> int:
        """The length of a block. One that divides the axis needs no code for a shorter one."""
        ideal = min(max(_SHORTEST_BLOCK, elements * self.length // self.largest), self.length // 2)
        near = sorted(
            range(ideal * 2 // 3, ideal * 3 // 2), key=lambda n: (n % 4 > 0, abs(n - ideal))
        )
        return next((n for n in near if self.length % n == 0), ideal)

    def run(self, block: int, inputs: list[Array]) -> list[Array]:
        """The jaxpr's results."""
        jaxpr = self.closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*self.closed.consts, *inputs], strict=True)
        )
        for level in range(max(self.passes.values()) + 1):
            for equation in (each for own, each in self.whole if own == level):
                results = jaxprs.bind(equation, *jaxprs.read(values, equation.invars))
                values |= zip(equation.outvars, results, strict=True)
            if sums := [each for own, each in self.sums if own == level]:
                totals = _Pass(self, sums, values).totals(block)
                values |= zip((each.outvars[0] for each in sums), totals, strict=True)
        return jaxprs.read(values, jaxpr.outvars)


class _Pass:
    """One loop over the blocks, for some sums."""

    def __init__(
        self, plan: _Plan, sums: list[core.JaxprEqn], values: dict[Variable, Array]
    ) -> None:
        self.length, self.sums, self.values = plan.length, sums, values
        blocked = [
            each
            for each in plan.closed.jaxpr.eqns
            if each.outvars and each.outvars[0] in plan.blocked
        ]
        self.equations = jaxprs.needed_for(blocked, [x for each in sums for x in each.invars])
        used = dict.fromkeys(
            x for each in (*self.equations, *sums) for x in jaxprs.variables(each.invars)
        )
        self.data = [x for x in used if x not in plan.blocked and self.length in _shape(x)]

    def totals(self, block: int) -> list[Array]:
        """The results of the sums."""
        count, rest = divmod(self.length, block)
        rows = [jnp.moveaxis(self.values[x], _shape(x).index(self.length), 0) for x in self.data]
        starts = [data_axis.start(each, partial(jaxprs.read, self.values)) for each in self.sums]
        is_long = [count > _LONGEST_CHAIN and data_axis.is_rounded(each) for each in self.sums]
        carried = [
            (x, jnp.zeros_like(x) if own else None) for x, own in zip(starts, is_long, strict=True)
        ]
        blocks = [x[: count * block].reshape(count, block, *x.shape[1:]) for x in rows]
        carried, _ = lax.scan(
            lambda now, own: (self._add(block, now, own), None), carried, blocks, count
        )
        carried = self._add(rest, carried, [x[-rest:] for x in rows]) if rest else carried
        return [total for total, _ in carried]

    def _add(self, block: int, carried: list[tuple], rows: list[Array]) -> list[tuple]:
        values = dict(self.values)
        for variable, row in zip(self.data, rows, strict=True):
            values[variable] = jnp.moveaxis(row, 0, _shape(variable).index(self.length))

        def results(equation: core.JaxprEqn) -> list[Array]:
            return data_axis.on_a_block(
                equation, jaxprs.read(values, equation.invars), self.length, block
            )

        for equation in self.equations:
            values |= zip(equation.outvars, results(equation), strict=True)
        parts = [(data_axis.join(each), results(each)[0]) for each in self.sums]
        return [_added(join, part, *own) for (join, part), own in zip(parts, carried, strict=True)]


def _added(join: Callable[[Array, Array], Array], part: Array, total: Array, error: Any) -> tuple:
    if error is None:
        return join(total, part), None
    new = total + (part + error)
    lost = (part + error) - (new - total)
    # An infinite sum stays infinite, where its error would make it NaN.
    return new, jnp.where(abs(lost) < np.inf, lost, 0)
