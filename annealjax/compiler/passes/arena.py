"""Where a rolled program's scratch buffers lie. Reusing their memory keeps a step in the cache."""

from collections.abc import Container

from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Rolled, flattened


def packed(
    program: Rolled, lanes: int, alignment: int, skipped: Container[int] = ()
) -> dict[int, range]:
    """The bytes of each scratch buffer in use. Two overlap only if their lives do not."""
    body = [*program.step, *program.observation]
    sizes = {
        number: -(-buffer.size * lanes * buffer.dtype.itemsize // alignment) * alignment
        for number, buffer in enumerate(program.buffers)
        if buffer.role == Role.SCRATCH and number not in skipped
    }
    # A loop counts as one moment, since its buffers may carry values from turn to turn.
    uses = [
        sorted({view.buffer for stage in flattened([item]) for view in stage.views} & sizes.keys())
        for item in body
    ]
    last_use = {number: moment for moment, numbers in enumerate(uses) for number in numbers}
    places: dict[int, range] = {}
    alive: list[int] = []
    for moment, numbers in enumerate(uses):
        alive = [number for number in alive if last_use[number] >= moment]
        for number in numbers:
            if number not in places:
                places[number] = _first_gap([places[each] for each in alive], sizes[number])
                alive.append(number)
    return places


def _first_gap(taken: list[range], size: int) -> range:
    start = 0
    for place in sorted(taken, key=lambda place: place.start):
        if place.start - start >= size:
            break
        start = place.stop
    return range(start, start + size)
