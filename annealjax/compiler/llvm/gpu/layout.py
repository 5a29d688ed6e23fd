"""How many threads take each lane, and where its arrays lie.

The choice rests on counts of instructions and on the card's limits, and never on timings.
"""

import math
from typing import NamedTuple

import numpy as np

from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Repeat, Rolled, Stage, Stages
from annealjax.compiler.llvm.gpu.frame import WARP
from annealjax.compiler.passes import arena

TEAMS = tuple(2**power for power in range(10))
# The warps that share a multiprocessor's registers, so that a thread has 128 or 255.
RESIDENT_WARPS, RESIDENT_UNROLLED_WARPS = 16, 8

# A lone thread keeps a buffer of up to this many elements in registers.
_MOST_IN_REGISTERS = 8
_SHARED_BANKS_BYTES = 128
# How many instructions a multiprocessor issues in a cycle.
_SCHEDULERS = 4
# The cycles from one instruction of a warp to its next, when it runs alone.
_REGISTER_WAIT, _SHARED_WAIT, _GLOBAL_WAIT = 2, 6, 20


class Card(NamedTuple):
    """What the choice needs to know of a GPU."""

    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one thread block can have."""


class Layout(NamedTuple):
    """How a rolled program runs."""

    team: int
    """The threads that share one lane."""
    in_shared: bool
    """Whether the lane's arrays are in shared memory, and not in global memory."""

    @property
    def threads(self) -> int:
        """The size of a thread block: one team, or one warp of several."""
        return max(self.team, WARP)

    @property
    def lanes(self) -> int:
        """The lanes of a thread block."""
        return self.threads // self.team


class Memory(NamedTuple):
    """Where one lane's state and scratch buffers lie."""

    in_registers: set[int]
    starts: dict[int, int]
    """The first byte of each of the others."""
    size: int

    @classmethod
    def of(cls, program: Rolled, team: int) -> "Memory":
        """The scratch buffers packed together, and then the state."""
        own = {i: b for i, b in enumerate(program.buffers) if b.role in (Role.STATE, Role.SCRATCH)}
        small = {i for i, buffer in own.items() if team == 1 and buffer.size <= _MOST_IN_REGISTERS}
        # Lone threads interleave their elements and never wait for each other. Were memory
        # reused for elements of another width, one thread's would lie on another's.
        widths = {i: own[i].dtype.itemsize if team == 1 else 0 for i in own if i not in small}
        starts, size = dict[int, int](), 0
        for width in sorted(set(widths.values())):
            skipped = {i for i in own if widths.get(i) != width}
            places = arena.packed(program, lanes=1, alignment=8, skipped=skipped)
            starts |= {number: size + place.start for number, place in places.items()}
            size += max([0, *(place.stop for place in places.values())])
        for number in (i for i in widths if own[i].role == Role.STATE):
            starts[number] = size
            size += -(-own[number].size * own[number].dtype.itemsize // 8) * 8
        # The teams of one warp then start in different banks.
        return cls(
            small, starts, size + (4 * team - size) % _SHARED_BANKS_BYTES * (1 < team < WARP)
        )


def sharing(stage: Stage, team: int) -> int:
    """How many neighbouring threads add up one row of a reduction."""
    height, length = stage.order.shape
    return 2 ** int(math.log2(max(1, min(WARP, length, team // height))))


def unrolled_cycles(instructions: int, lanes: int, card: Card) -> float:
    """About how long a step of all lanes takes, with one thread for each."""
    return _cycles(instructions, lanes / WARP, RESIDENT_UNROLLED_WARPS, _REGISTER_WAIT, card)


def rolled_cycles(program: Rolled, lanes: int, card: Card) -> dict[Layout, float]:
    """The same for each layout that the card has room for."""
    cycles, sizes = {}, {team: Memory.of(program, team).size for team in (1, WARP)}
    for team in TEAMS:
        instructions, shared = _instructions(program.step, team), Layout(team, in_shared=True)
        warps = math.ceil(lanes * team / WARP)
        cycles[Layout(team, False)] = _cycles(
            instructions, warps, RESIDENT_WARPS, _GLOBAL_WAIT, card
        )
        size = shared.lanes * (sizes[1 if team == 1 else WARP] + _SHARED_BANKS_BYTES)
        if size <= card.shared_bytes:
            resident = min(RESIDENT_WARPS, card.shared_bytes // size * shared.threads // WARP)
            cycles[shared] = _cycles(instructions, warps, resident, _SHARED_WAIT, card)
    return cycles


def _cycles(instructions: float, warps: float, resident: int, wait: int, card: Card) -> float:
    """A multiprocessor is held up by its warps' waits if it has few, and else by issuing."""
    own = math.ceil(warps / card.multiprocessors)
    return instructions * (wait * max(1, own / resident) + own / _SCHEDULERS)


def _instructions(body: Stages, team: int) -> float:
    """How many one thread runs."""
    return sum(
        item.counter.length * _instructions(item.body, team)
        if isinstance(item, Repeat)
        else _stage_instructions(item, team)
        for item in body
    )


def _stage_instructions(stage: Stage, team: int) -> float:
    (height, length), element = stage.order.shape, len(stage.operations) + 2 * len(stage.views)
    overhead = 0 if team == 1 else 4
    if stage.chains:
        lengths = np.diff(stage.chains.starts)
        return overhead + element * max(lengths.max(), math.ceil(height / team))
    threads = sharing(stage, team) if stage.total else 1
    row = element * math.ceil(length / threads) + 3 * math.log2(threads) + overhead
    return math.ceil(height * threads / team) * row
