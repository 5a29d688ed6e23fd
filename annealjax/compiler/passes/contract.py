"""Fuses each product that has one use into the sum that uses it.

Left to LLVM, this choice would vary with the target, and so would the rounding.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection

from annealjax.compiler.ir import rolled
from annealjax.compiler.ir.rolled import Rolled, Scatter, Stage, Stages, Total
from annealjax.compiler.ir.scalar import Copies, Op, Scalar, depth_first
from annealjax.compiler.ir.unrolled import Unrolled


def contract_unrolled(program: Unrolled) -> Unrolled:
    """The program with fused multiply-adds."""
    step, observation = _contracted(program.roots), _contracted(program.outputs.values())
    return Unrolled(
        program.buffers,
        {place: step[scalar] for place, scalar in program.updates.items()},
        program.needs_exact and step[program.needs_exact],
        {place: observation[scalar] for place, scalar in program.outputs.items()},
    )


def contract_rolled(program: Rolled) -> Rolled:
    """The program with fused multiply-adds."""
    return program._replace(step=_stages(program.step), observation=_stages(program.observation))


def _stages(body: Stages) -> Stages:
    new = _contracted([root for stage in rolled.flattened(body) for root in stage.roots])

    def change(stage: Stage) -> Stage:
        old, stores = stage.total, [(new[scalar], view) for scalar, view in stage.stores]
        total = old and Total(new[old.start], new[old.running], new[old.update], old.combine)
        scatter = stage.scatter and Scatter(*(new[scalar] for scalar in stage.scatter))
        return dataclasses.replace(stage, stores=stores, total=total, scatter=scatter)

    return rolled.mapped(body, change)


def _contracted(roots: Collection[Scalar]) -> Copies:
    order, new = depth_first(roots), Copies()
    uses = Counter([*roots, *(operand for scalar in order for operand in scalar.operands)])
    for scalar in order:
        is_sum = scalar.op in (Op.ADD, Op.SUB) and scalar.dtype.kind == "f"
        new[scalar] = (is_sum and _multiply_add(scalar, uses, new)) or new[scalar]
    return new


def _multiply_add(total: Scalar, uses: Counter[Scalar], new: Copies) -> Scalar | None:
    left, right = total.operands

    def signed(term: Scalar) -> Scalar:
        return -new[term] if total.op == Op.SUB else new[term]

    if right.op == Op.MUL and uses[right] == 1:
        operands = new[right.operands[0]], signed(right.operands[1]), new[left]
    elif left.op == Op.MUL and uses[left] == 1:
        operands = new[left.operands[0]], new[left.operands[1]], signed(right)
    else:
        return None
    return new.graph.node(Op.FMA, operands, total.dtype)
