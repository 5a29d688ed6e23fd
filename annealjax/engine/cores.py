"""Sharing work among the processor's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def count() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`work` on every task, on all cores. The work must release the GIL."""
    return list(map(work, tasks) if len(tasks) == 1 else _pool(os.getpid()).map(work, tasks))


def split(total: int, parts: int) -> list[range]:
    """At most `parts` ranges of nearly equal length that cover range(total)."""
    parts = max(1, min(parts, total))
    return [range(total * i // parts, total * (i + 1) // parts) for i in range(parts)]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(count(), thread_name_prefix="annealjax")
