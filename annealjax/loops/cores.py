"""Sharing work among the processor's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# Handing a task to a thread takes about as long as this many vector operations.
_SMALLEST_TASK = 10**6


def count() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`work` on every task, on all cores. The work must release the GIL."""
    # With a core for each task, this thread takes the first, which spares it a sleep and a waking.
    own = 1 if len(tasks) <= count() else 0
    others = _pool(os.getpid()).map(work, tasks[own:])
    return [*map(work, tasks[:own]), *others]


def tasks(blocks: int, operations: int, per_core: int) -> list[range]:
    """Ranges of nearly equal length that cover some blocks, each of so many operations."""
    parts = max(1, min(blocks * operations // _SMALLEST_TASK, per_core * count(), blocks))
    return [range(blocks * i // parts, blocks * (i + 1) // parts) for i in range(parts)]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(count(), thread_name_prefix="annealjax")
