"""Rounds on the CPU kernel. A round may last under a millisecond, so XLA has no part in it."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jax import Array

from annealjax import devices, disk_cache
from annealjax.compiler.ir.buffers import Buffer, Role
from annealjax.compiler.llvm.cpu import processor
from annealjax.compiler.llvm.cpu.kernel import Binding, CpuKernel, Form
from annealjax.compiler.llvm.cpu.rounds import RoundsKernel, TakeRounds
from annealjax.compiler.source import Source
from annealjax.loops import cache, cores, rounds
from annealjax.loops.loop import Loop

# Cores with groups of their own never wait for each other, which repays shares this uneven.
_MOST_UNEVEN = 1.35


class Kernels(NamedTuple):
    """What groups need beside the step."""

    decider: CpuKernel
    """Its one lane is a whole span of the loop's. It sets the ledger, and then each lane's move."""
    driver: RoundsKernel
    span: int
    places: dict[int, int]
    """For each of the loop's buffers that the decider has, its number there."""


@cache.cached
def kernels(loop: Loop, cells: int, width: int) -> Kernels:
    """Those for so many cells, in tiles of this width."""
    span, fields = rounds.groups_of(loop).span(cells), rounds.deciding_fields(loop)
    shared = [i for i, buffer in enumerate(loop.inputs) if buffer.role != Role.STATE]
    buffers = (
        *(Buffer(Role.STATE, (span,), loop.inputs[i].dtype) for i in fields),
        Buffer(Role.STATE, (span,), np.dtype(np.int32)),
        *(_with_every_cell(loop.inputs[i], cells) for i in shared),
    )

    def decide(leaves: list[Array]) -> list[Array]:
        moves, ledger = rounds.decided(
            loop, cells, leaves[: len(fields)], leaves[len(fields) + 1 :]
        )
        new = dict(zip(rounds.ledger_fields(loop), ledger, strict=True))
        return [*map(new.get, fields, leaves), moves]

    source = devices.deferred(lambda: Source.trace(decide, lambda _: [], buffers))
    key = disk_cache.derived(loop.key, ("deciding", cells))
    decider = CpuKernel(buffers, source, Form.SCALAR, processor.host(), key)
    driver = RoundsKernel([loop.inputs[i] for i in rounds.copied_fields(loop)], width, span)
    places = {number: place for place, number in enumerate([*fields, -1, *shared])}
    return Kernels(decider, driver, span, places)


def _with_every_cell(buffer: Buffer, cells: int) -> Buffer:
    return Buffer(buffer.role, buffer.shape + (cells,) * buffer.varied, buffer.dtype)


class Rounds:
    """The groups of one run."""

    def __init__(self, loop: Loop, kernels: Kernels, step: Binding, lanes: int) -> None:
        self._loop, self._kernels, self._step, self._lanes = loop, kernels, step, lanes
        self._every, self._arrays = rounds.groups_of(loop).every, dict[int, np.ndarray]()
        self._decide = Binding(kernels.decider, lanes // kernels.span, 1)
        self._moves = np.zeros(lanes, np.int32)
        self._decide.bind(kernels.places[-1], self._moves)

    def bind(self, number: int, values: np.ndarray) -> None:
        """Give one of the loop's buffers its array."""
        self._arrays[number] = values
        if number in self._kernels.places:
            self._decide.bind(self._kernels.places[number], values)

    def run(self, rows: range, slots: bytes, on_all_cores: Callable[[range], None]) -> None:
        """Take these rows, given what takes all lanes through some with no interaction."""
        steps = self._arrays[self._loop.signature.numbers[Role.ROW][0]]
        # These finish a round that an earlier chunk began.
        if begun := rows[: -int(steps[rows.start]) % self._every]:
            on_all_cores(begun)
        rows = rows[len(begun) :]
        if parts := self._parts(len(rows)):
            cores.share(partial(self._take_alone, rows, slots), parts)
            return
        interact = self._bound(slots, range(self._step.tiles), stepped=range(0))
        for start in rows[:: self._every]:
            interact(range(start, start + 1), 1)
            on_all_cores(range(start, min(start + self._every, rows.stop)))

    def _parts(self, steps: int) -> list[range]:
        """Tiles with whole groups for each core, if they can be shared out evenly enough."""
        count, width = self._step.tiles, self._step.kernel.width
        unit = math.lcm(self._kernels.span, width) // width
        units, operations = math.ceil(count / unit), self._every * self._loop.cost.operations
        busy = min(cores.count(), len(cores.tasks(count, operations)))
        if math.ceil(units / busy) * busy > _MOST_UNEVEN * units:
            return []
        shares = cores.tasks(units, unit * steps * self._loop.cost.operations)
        return [range(each.start * unit, min(each.stop * unit, count)) for each in shares]

    def _take_alone(self, rows: range, slots: bytes, tiles: range) -> None:
        take = self._bound(slots, tiles, stepped=tiles)
        while rows:
            rest = range(take(rows, self._every), rows.stop)
            self._step.redo_rare_cases(rest[: self._every], slots, tiles)
            rows = rest[self._every :]

    def _bound(self, slots: bytes, tiles: range, stepped: range) -> TakeRounds:
        width, span = self._step.kernel.width, self._kernels.span
        lanes = range(tiles.start * width, min(tiles.stop * width, self._lanes))
        decide = self._decide.call(slots, range(lanes.start // span, lanes.stop // span))
        copied = [self._arrays[field] for field in rounds.copied_fields(self._loop)]
        return self._kernels.driver.bound(
            decide, self._step.call(slots, stepped), copied, self._moves, lanes
        )
