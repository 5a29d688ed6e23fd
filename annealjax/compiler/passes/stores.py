"""Finds arrays that a step only ever overwrites under one condition, such as a best position.

They need no registers, and a step at which the condition fails need not touch them.
"""

from collections import Counter, defaultdict

from annealjax.compiler.ir.buffers import Place
from annealjax.compiler.ir.scalar import Op, Scalar
from annealjax.compiler.ir.unrolled import Scheduled

# A branch costs about as much as this many selections.
_FEWEST_ELEMENTS = 4


def conditional_stores(scheduled: Scheduled) -> Scheduled:
    """The program with such arrays as `stores` in place of `updates`."""
    program, stores = scheduled.program, dict[Scalar, dict[Place, Scalar]]()
    operands = (x for scalar in (*scheduled.setup, *scheduled.step) for x in scalar.operands)
    uses = Counter([*program.roots, *operands])
    by_buffer: dict[int, dict[Place, Scalar]] = defaultdict(dict)
    for place, scalar in program.updates.items():
        by_buffer[place.buffer][place] = scalar
    for number, updates in by_buffer.items():
        is_whole = len(updates) == program.buffers[number].size >= _FEWEST_ELEMENTS
        if is_whole and all(_only_overwrites(place, x, uses) for place, x in updates.items()):
            for place, scalar in updates.items():
                condition, new, _ = scalar.operands
                stores.setdefault(condition, {})[place] = new
    places = {place for values in stores.values() for place in values}
    dropped = {program.updates[place] for place in places}
    updates = {place: x for place, x in program.updates.items() if place not in places}
    step = [scalar for scalar in scheduled.step if scalar not in dropped]
    return scheduled._replace(program=program._replace(updates=updates, stores=stores), step=step)


def _only_overwrites(place: Place, update: Scalar, uses: Counter[Scalar]) -> bool:
    if update.op != Op.SELECT or uses[update] > 1:
        return False
    old = update.operands[2]
    return old.op == Op.INPUT and old.place == place and uses[old] == 1
