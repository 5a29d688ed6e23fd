"""Orders of operations that keep a processor busy.

Depth-first order keeps few values alive, but each operation then waits for the one before it.
Breadth-first order never waits, but spills everything. This takes depth-first order and weaves
in just enough later work to cover the waits.
"""

import heapq
from collections import deque
from collections.abc import Sequence

from annealjax.compiler.ir.scalar import Scalar


def interleaved(order: Sequence[Scalar], distance: int = 4) -> list[Scalar]:
    """Reorder so that about `distance` other operations come between a value and its first use."""
    queue = _ReadyQueue(order)
    in_flight: deque[Scalar | None] = deque([None] * distance)
    while len(queue.issued) < len(order):
        in_flight.append(queue.issue())
        if (finished := in_flight.popleft()) is not None:
            queue.finish(finished)
    return list(queue.issued)


def merged(*orders: Sequence[Scalar]) -> list[Scalar]:
    """Independent orders as one, with each spread evenly along it."""
    shares = {scalar: i / len(order) for order in orders for i, scalar in enumerate(order)}
    return sorted(shares, key=shares.__getitem__)


class _ReadyQueue:
    """The operations whose operands have finished, earliest first."""

    def __init__(self, order: Sequence[Scalar]) -> None:
        self.order, self.rank = order, {scalar: i for i, scalar in enumerate(order)}
        self.needs = {s: [x for x in dict.fromkeys(s.operands) if x in self.rank] for s in order}
        self.users: dict[Scalar, list[Scalar]] = {scalar: [] for scalar in order}
        for scalar in order:
            for operand in self.needs[scalar]:
                self.users[operand].append(scalar)
        self.missing = {scalar: len(self.needs[scalar]) for scalar in order}
        self.uses_left = {scalar: len(self.users[scalar]) for scalar in order}
        self.heap = [(i, i) for i, scalar in enumerate(order) if not self.missing[scalar]]
        self.issued: dict[Scalar, None] = {}

    def issue(self) -> Scalar | None:
        """Take the next operation, or None if all are waiting."""
        while self.heap:
            scalar = self.order[heapq.heappop(self.heap)[1]]
            if scalar not in self.issued:
                self.issued[scalar] = None
                for operand in self.needs[scalar]:
                    self._use(operand)
                return scalar
        return None

    def finish(self, scalar: Scalar) -> None:
        """Make an operation's result available."""
        for user in self.users[scalar]:
            self.missing[user] -= 1
            self._offer(user)

    def _use(self, operand: Scalar) -> None:
        self.uses_left[operand] -= 1
        if self.uses_left[operand] == 1:
            self._offer(next(user for user in self.users[operand] if user not in self.issued))

    def _offer(self, scalar: Scalar) -> None:
        if not self.missing[scalar]:
            # An operation that ends a value's life frees a register, so it goes first.
            frees = any(self.uses_left[operand] == 1 for operand in self.needs[scalar])
            rank = self.rank[scalar]
            heapq.heappush(self.heap, (rank - len(self.order) * frees, rank))
