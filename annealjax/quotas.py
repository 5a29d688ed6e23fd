"""The memory and the cores that a container or a batch job allows, from Linux's cgroups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def memory() -> float:
    """In bytes; infinite if there is no limit."""
    limits = _numbers("memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min((limit for [limit] in limits), default=math.inf)


@cache
def cores() -> float:
    """How many cores' worth of time; infinite if there is no limit."""
    limits = _numbers("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((time / period for time, period in limits if time > 0), default=math.inf)


def _numbers(controller: str, version_2: list[str], version_1: list[str]) -> Iterator[list[int]]:
    """What some files hold, in this process's group and in each around it that sets a limit."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            names, own = version_1 if controllers else version_2, Path(group.lstrip("/"))
            for folder in own, *own.parents:
                # A file may be absent, or say "max".
                with suppress(OSError, ValueError):
                    texts = [(_GROUPS / controllers / folder / name).read_text() for name in names]
                    yield list(map(int, " ".join(texts).split()))
