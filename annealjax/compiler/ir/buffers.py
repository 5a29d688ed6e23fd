"""The arrays that a kernel reads and writes."""

import enum
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Role(enum.StrEnum):
    """What a buffer is for. The first four are the caller's, and come in this order."""

    STATE = enum.auto()
    """Each lane's own, carried from step to step."""
    CONSTANT = enum.auto()
    ROW = enum.auto()
    """Read from a table that has one row for each step."""
    OUTPUT = enum.auto()
    """Each lane's own, written at the steps that are recorded."""
    SCRATCH = enum.auto()
    """Each lane's own, and private to the kernel."""
    LITERAL = enum.auto()
    """Numbers that were known while compiling."""


class Buffer(NamedTuple):
    """One array, as a single lane and step see it."""

    role: Role
    shape: tuple[int, ...]
    dtype: np.dtype
    varied: bool = False
    """Whether a constant or a row has a value for each cell. Lane i reads cell i mod cells."""

    @property
    def size(self) -> int:
        """How many elements it has."""
        return math.prod(self.shape)

    @property
    def is_per_lane(self) -> bool:
        """Whether each lane has a copy of its own."""
        return self.role in (Role.STATE, Role.OUTPUT, Role.SCRATCH)


class Place(NamedTuple):
    """One element of one buffer."""

    buffer: int
    element: int


@dataclass(frozen=True, eq=False)
class Signature:
    """All the arrays that a kernel takes."""

    buffers: tuple[Buffer, ...]

    @cached_property
    def numbers(self) -> dict[Role, list[int]]:
        """Which buffers have each role."""
        roles = [buffer.role for buffer in self.buffers]
        return {role: [i for i, each in enumerate(roles) if each == role] for role in Role}

    def with_role(self, role: Role) -> list[Buffer]:
        """The buffers that have a role."""
        return [self.buffers[number] for number in self.numbers[role]]

    @cached_property
    def state_size(self) -> int:
        """How many numbers a lane carries."""
        return sum(buffer.size for buffer in self.with_role(Role.STATE))

    @cached_property
    def widest_state(self) -> int:
        """The bytes in the widest number of the state, which set how many fit in a register."""
        return max(4, *(buffer.dtype.itemsize for buffer in self.with_role(Role.STATE)))
