"""Orders an unrolled program depth first, and takes what never changes out of its loop."""

from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.scalar import Op, Scalar, depth_first
from annealjax.compiler.ir.unrolled import Scheduled, Unrolled


def hoist(program: Unrolled) -> Scheduled:
    """The program's operations, as a setup, a step and an observation."""
    order, changing = depth_first(program.roots), set()

    def changes(scalar: Scalar) -> bool:
        if scalar.op != Op.INPUT:
            return scalar in changing
        place = scalar.place
        return place in program.updates or program.buffers[place.buffer].role == Role.ROW

    for scalar in order:
        if any(map(changes, scalar.operands)):
            changing.add(scalar)
    setup = [scalar for scalar in order if scalar not in changing]
    step = [scalar for scalar in order if scalar in changing]
    return Scheduled(program, setup, step, depth_first(program.outputs.values()))
