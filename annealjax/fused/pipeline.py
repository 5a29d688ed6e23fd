"""Working one step ahead on what does not depend on the changing state, such as noise.

In one step the objective must wait for the noise, and each keeps only some of a processor's
units busy. The next step's noise can run beside this step's objective. No result changes.
"""

from typing import NamedTuple

from annealjax.fused import schedule
from annealjax.fused.buffers import Buffer, Place
from annealjax.fused.loop import Program
from annealjax.fused.scalar import Scalar

# A longer step overflows the cache of decoded instructions, and then only its length matters.
_LONGEST_CACHED = 3500


class Pipeline(NamedTuple):
    """A program whose step includes the work ahead, which it leaves in scratch buffers."""

    program: Program
    vectors: int
    """How many vectors of lanes take the step side by side."""
    ahead: list[Scalar]
    """The work ahead alone, which must also run before the first step."""
    upcoming: list[Scalar]
    """What that work reads of the next row. Each has its `Place` as detail."""
    handed: dict[Place, Scalar]
    """Its results that the next step uses."""


def pipelined(program: Program, vector_bytes: int) -> Pipeline:
    """A program in the order in which a CPU with such vectors should run it. Consumes it."""
    length = len(program.step) + len(program.updates)
    vectors = _vectors_for(length, vector_bytes)
    ahead = _work_ahead(program, vectors) if length < _LONGEST_CACHED else []
    early = set(ahead)
    rest = [scalar for scalar in program.step if scalar not in early]
    handed, upcoming = _hand_over(early, rest, len(program.buffers)), _next_row(ahead, program)
    # The vectors and the two streams already fill most waits, and more would cost registers.
    rest, ahead = (schedule.interleaved(each, 1 if vectors == 4 else 2) for each in (rest, ahead))
    program = program._replace(
        buffers=[*program.buffers, *(Buffer("scratch", (), x.dtype) for x in handed.values())],
        step=schedule.merged(rest, ahead),
        updates=program.updates | handed,
    )
    return Pipeline(program, vectors, ahead, upcoming, handed)


def _vectors_for(length: int, vector_bytes: int) -> int:
    """A short step is one long chain of waits, which several vectors can share."""
    # Narrower vectors come with half the registers, and so with longer code.
    longest_for_two = 1750 if vector_bytes == 64 else 1000
    return 4 if length < 400 else 2 if length < longest_for_two else 1


def _work_ahead(program: Program, vectors: int) -> list[Scalar]:
    """The slow operations that need no changing state, with all that they wait for.

    If there are registers to spare, what follows from them with no new input goes along.
    """
    bound = {*program.updates.values(), program.rare}
    for scalar in program.step:
        if any(x in bound or _is_updated(x, program) for x in scalar.operands):
            bound.add(scalar)
    free = [scalar for scalar in program.step if scalar not in bound]
    chosen = {scalar for scalar in free if scalar.operation in ("div", "sqrt")}
    for scalar in free if vectors < 4 else ():
        reads_input = any(x.operation == "input" for x in scalar.operands)
        if not reads_input and not chosen.isdisjoint(scalar.operands):
            chosen.add(scalar)
    needed = set(schedule.depth_first(chosen))
    return [scalar for scalar in free if scalar in needed]


def _is_updated(scalar: Scalar, program: Program) -> bool:
    return scalar.operation == "input" and scalar.detail in program.updates


def _hand_over(early: set[Scalar], rest: list[Scalar], first_buffer: int) -> dict[Place, Scalar]:
    """Make the rest of a step read the early results from buffers of their own."""
    results = dict.fromkeys(x for scalar in rest for x in scalar.operands if x in early)
    handed = {Place(first_buffer + i, 0): scalar for i, scalar in enumerate(results)}
    _redirect(rest, {x: x.graph.node("input", (), x.dtype, place) for place, x in handed.items()})
    return handed


def _next_row(ahead: list[Scalar], program: Program) -> list[Scalar]:
    """Make the work ahead read the next row in place of this one."""
    upcoming = {
        x: x.graph.node("upcoming", (), x.dtype, x.detail)
        for scalar in ahead
        for x in scalar.operands
        if x.operation == "input" and program.buffers[x.detail.buffer].role == "row"
    }
    _redirect(ahead, upcoming)
    return list(upcoming.values())


def _redirect(users: list[Scalar], replacements: dict[Scalar, Scalar]) -> None:
    for scalar in users:
        scalar.operands = tuple(replacements.get(x, x) for x in scalar.operands)
