"""An unrolled program: one scalar operation for each number that a step computes."""

from collections.abc import Mapping
from typing import NamedTuple

from annealjax.compiler.ir.buffers import Buffer, Place
from annealjax.compiler.ir.scalar import Scalar


class Unrolled(NamedTuple):
    """What a step computes, in no particular order."""

    buffers: tuple[Buffer, ...]
    updates: dict[Place, Scalar]
    """The state's new values. Elements that never change are left out."""
    needs_exact: Scalar | None
    """Whether the step met a rare case, such as a huge angle, that needs the library.

    Branching on each such case would cost a quarter of the speed. So a target runs fast code
    that only notes them, and then exact code if it must. Both give the same bits wherever both
    apply.
    """
    outputs: dict[Place, Scalar]
    """Computed from the new state, and only at the steps that are recorded."""
    stores: Mapping[Scalar, Mapping[Place, Scalar]] = {}
    """More new values of the state, under the conditions on which they are stored."""

    @property
    def roots(self) -> list[Scalar]:
        """The scalars that every step exists to compute."""
        stored = [
            x for condition, values in self.stores.items() for x in (condition, *values.values())
        ]
        return [*self.updates.values(), *stored, *filter(None, [self.needs_exact])]


class Scheduled(NamedTuple):
    """An unrolled program with its operations in the order in which they run."""

    program: Unrolled
    setup: list[Scalar]
    """Operations whose results are the same at every step."""
    step: list[Scalar]
    observation: list[Scalar]
