"""Working one step ahead on what does not depend on the changing state, such as noise.

In one step the objective must wait for the noise, and each keeps only some of a processor's
units busy. The next step's noise can run beside this step's objective. No result changes.
"""

from typing import NamedTuple

from annealjax.compiler.ir.buffers import Buffer, Place, Role
from annealjax.compiler.ir.scalar import Copies, Op, Scalar, depth_first
from annealjax.compiler.ir.unrolled import Scheduled, Unrolled
from annealjax.compiler.passes import schedule

# A longer step overflows the cache of decoded instructions, and then only its length matters.
_LONGEST_CACHED = 3500


class Pipeline(NamedTuple):
    """A program whose step includes the work ahead, which it leaves in scratch buffers."""

    scheduled: Scheduled
    vectors: int
    """How many vectors of lanes take the step side by side."""
    ahead: list[Scalar]
    """The work ahead alone, which must also run before the first step."""
    handed: dict[Place, Scalar]
    """Its results that the next step uses."""


def pipeline(scheduled: Scheduled, vector_bytes: int) -> Pipeline:
    """The program in the order in which a CPU with such vectors should run it."""
    length = len(scheduled.step) + len(scheduled.program.updates)
    vectors = _vectors_for(length, vector_bytes)
    ahead = _work_ahead(scheduled, vectors) if length < _LONGEST_CACHED else []
    handed: dict[Place, Scalar] = {}
    if ahead:
        scheduled, ahead, handed = _split(scheduled, ahead)
    # The vectors and the two streams already fill most waits, and more would cost registers.
    distance = 1 if vectors == 4 else 2
    rest, ahead = (schedule.interleaved(each, distance) for each in (scheduled.step, ahead))
    return Pipeline(scheduled._replace(step=schedule.merged(rest, ahead)), vectors, ahead, handed)


def _vectors_for(length: int, vector_bytes: int) -> int:
    """A short step is one long chain of waits, which several vectors can share."""
    # Narrower vectors come with half the registers, and so with longer code.
    longest_for_two = 1750 if vector_bytes == 64 else 1000
    return 4 if length < 400 else 2 if length < longest_for_two else 1


def _work_ahead(scheduled: Scheduled, vectors: int) -> list[Scalar]:
    """The slow operations that need no changing state, with all that they wait for.

    If there are registers to spare, what follows from them with no new input goes along.
    """
    bound, updates = set(scheduled.program.roots), scheduled.program.updates
    for scalar in scheduled.step:
        if any(x in bound or (x.op == Op.INPUT and x.place in updates) for x in scalar.operands):
            bound.add(scalar)
    free = [scalar for scalar in scheduled.step if scalar not in bound]
    chosen = {scalar for scalar in free if scalar.op in (Op.DIV, Op.SQRT)}
    for scalar in free if vectors < 4 else ():
        reads_input = any(x.op == Op.INPUT for x in scalar.operands)
        if not reads_input and not chosen.isdisjoint(scalar.operands):
            chosen.add(scalar)
    needed = set(depth_first(chosen))
    return [scalar for scalar in free if scalar in needed]


def _split(
    scheduled: Scheduled, ahead: list[Scalar]
) -> tuple[Scheduled, list[Scalar], dict[Place, Scalar]]:
    """The rest of the step, which reads scratch buffers; the work ahead; and what it stores."""
    program, is_early, late = scheduled.program, set(ahead), Copies()
    rest = [scalar for scalar in scheduled.step if scalar not in is_early]
    setup = [late[scalar] for scalar in scheduled.setup]
    early = _on_next_row(ahead, program.buffers, late)
    results = dict.fromkeys(x for scalar in rest for x in scalar.operands if x in is_early)
    places = {x: Place(len(program.buffers) + i, 0) for i, x in enumerate(results)}
    late.update({x: late.graph.input(place, x.dtype) for x, place in places.items()})
    step, handed = [late[x] for x in rest], {place: early[x] for x, place in places.items()}
    program = Unrolled(
        (*program.buffers, *(Buffer(Role.SCRATCH, (), x.dtype) for x in places)),
        {place: late[scalar] for place, scalar in program.updates.items()} | handed,
        program.needs_exact and late[program.needs_exact],
        program.outputs,
    )
    return Scheduled(program, setup, step, scheduled.observation), list(early.values()), handed


def _on_next_row(
    ahead: list[Scalar], buffers: tuple[Buffer, ...], others: Copies
) -> dict[Scalar, Scalar]:
    """Copies of some operations that read the next row in place of this one."""
    copies: dict[Scalar, Scalar] = {}

    def operand(x: Scalar) -> Scalar:
        if x.op == Op.INPUT and buffers[x.place.buffer].role == Role.ROW:
            return others.graph.input(x.place, x.dtype, Op.NEXT_ROW)
        return copies.get(x) or others[x]

    for scalar in ahead:
        copies[scalar] = others.graph.like(scalar, tuple(map(operand, scalar.operands)))
    return copies
