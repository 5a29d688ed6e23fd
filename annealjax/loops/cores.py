"""Sharing work among the processor's cores."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from annealjax import quotas

# Handing a task to a thread takes about as long as this many vector operations.
_SMALLEST_TASK = 500_000


def count() -> int:
    """How many cores this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, quotas.cores()))


def share[Task, Result](work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`work` on every task, on all cores. The work must release the GIL."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    # With a core for each task, this thread takes the first, which spares it a sleep and a waking.
    own = 1 if len(tasks) <= count() else 0
    others = _pool(os.getpid()).map(work, tasks[own:])
    return [*map(work, tasks[:own]), *others]


def tasks(tiles: int, operations: float) -> list[range]:
    """Ranges of nearly equal length that cover some tiles, each of so many operations."""
    most = int(tiles * operations / _SMALLEST_TASK)
    if most > 1:
        # Long work is cut finer, so that a core that is held up delays the others less.
        most = min(most, tiles, count() * (4 if most > 100 * count() else 1))
    parts = max(1, most)
    return [range(tiles * i // parts, tiles * (i + 1) // parts) for i in range(parts)]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(count(), thread_name_prefix="annealjax")
