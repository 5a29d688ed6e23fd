"""The order in which a target emits the operations of a scalar program.

Depth-first order keeps few values alive, but each operation then waits for the one before it.
Breadth-first order never waits, but spills everything. This takes depth-first order and weaves
in just enough later work to cover the waits.
"""

import heapq
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence

from annealjax.fused.scalar import Scalar

# How many other operations should come between a value and its first use.
_DISTANCE = 4


def depth_first(roots: Iterable[Scalar], done: Collection[Scalar] = ()) -> list[Scalar]:
    """The operations that the roots need, each after its operands."""
    order: dict[Scalar, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        scalar, expanded = stack.pop()
        if scalar in order or scalar in done or not scalar.operands:
            continue
        if expanded:
            order[scalar] = None
        else:
            stack.append((scalar, True))
            stack.extend((operand, False) for operand in reversed(scalar.operands))
    return list(order)


def contracted(roots: Collection[Scalar]) -> list[Scalar]:
    """`depth_first`, after each product with one use has been fused into the sum that uses it.

    Left to the compiler, this choice would vary with the target, and so would the rounding.
    """
    order = depth_first(roots)
    uses = Counter([*roots, *(operand for scalar in order for operand in scalar.operands)])
    for scalar in order:
        if scalar.operation in ("add", "sub") and scalar.dtype.kind == "f":
            left, right = scalar.operands
            negated = scalar.operation == "sub"
            if right.operation == "mul" and uses[right] == 1:
                factor, other = right.operands
                scalar.operation, scalar.operands = (
                    "fma",
                    (factor, -other if negated else other, left),
                )
            elif left.operation == "mul" and uses[left] == 1:
                scalar.operation, scalar.operands = (
                    "fma",
                    (*left.operands, -right if negated else right),
                )
    return depth_first(roots)


def interleaved(order: Sequence[Scalar]) -> list[Scalar]:
    """Reorder a depth-first order so that independent chains overlap."""
    rank = {scalar: i for i, scalar in enumerate(order)}
    users: dict[Scalar, list[Scalar]] = {scalar: [] for scalar in order}
    needs = {scalar: [x for x in dict.fromkeys(scalar.operands) if x in rank] for scalar in order}
    for scalar in order:
        for operand in needs[scalar]:
            users[operand].append(scalar)
    missing = {scalar: len(needs[scalar]) for scalar in order}
    uses_left = {scalar: len(users[scalar]) for scalar in order}
    ready = [(rank[scalar], rank[scalar]) for scalar in order if not missing[scalar]]
    in_flight: deque[Scalar | None] = deque([None] * _DISTANCE)
    result: dict[Scalar, None] = {}

    def offer(scalar: Scalar) -> None:
        # An operation that ends a value's life frees a register, so it goes first.
        frees = any(uses_left[operand] == 1 for operand in needs[scalar])
        heapq.heappush(ready, (rank[scalar] - len(order) * frees, rank[scalar]))

    while len(result) < len(order):
        while ready and order[ready[0][1]] in result:
            heapq.heappop(ready)
        chosen = order[heapq.heappop(ready)[1]] if ready else None
        if chosen is not None:
            result[chosen] = None
            for operand in needs[chosen]:
                uses_left[operand] -= 1
                if uses_left[operand] == 1:
                    last = next(user for user in users[operand] if user not in result)
                    if not missing[last]:
                        offer(last)
        in_flight.append(chosen)
        if (finished := in_flight.popleft()) is not None:
            for user in users[finished]:
                missing[user] -= 1
                if not missing[user]:
                    offer(user)
    return list(result)
