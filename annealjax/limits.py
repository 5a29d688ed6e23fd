"""What a run cannot exceed: the words of the noise counter, and the memory of the machine."""

from functools import cache

import psutil

from annealjax import devices, quotas

MOST = {
    "steps": 2**31 - 2**16,
    "replicas": 2**31 - 1,
    "normals in a step": 2**32,
    "cells with noise of their own": 2**30,
}


def check_count(name: str, count: int) -> None:
    """Refuse a count at which the noise would repeat."""
    if count > MOST[name]:
        raise ValueError(f"a run has at most {MOST[name]:,} {name}, got {count:,}")


@cache
def host_memory() -> int:
    """The bytes of main memory that this process may use."""
    return int(min(psutil.virtual_memory().total, quotas.memory()))


def device_memory() -> int:
    """The bytes that the local devices hold between them."""
    sizes = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in devices.local()]
    return sum(sizes) or host_memory()


def check_fits(what: str, size: float, room: float, place: str, remedy: str) -> None:
    """Refuse what needs more bytes than there are."""
    if size > room:
        sizes = f"{in_bytes(size)} of {place}, and there is {in_bytes(room)}"
        raise ValueError(f"{what} would take {sizes}; {remedy}")


def in_bytes(size: float) -> str:
    """A size as people read it."""
    units = ["B", "kB", "MB", "GB", "TB", "PB"]
    power = min((len(f"{size:.0f}") - 1) // 3, len(units) - 1)
    return f"{size / 1000**power:.3g} {units[power]}"
