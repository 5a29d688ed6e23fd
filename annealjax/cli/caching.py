"""`annealjax cache`: showing and clearing the disk cache."""

import os
from collections.abc import Collection

from annealjax import disk_cache

_OFF = f"The cache is off, since {disk_cache.VARIABLE} says so."


def described() -> str:
    """Its folder and its size, and why it goes unused if it does."""
    if (root := disk_cache.folder()) is None:
        return _OFF
    size, most = _size(disk_cache.entries(root).values()), disk_cache.MOST_BYTES / 1e6
    lines = [f"{root}: {size}, of at most {most:.0f} MB"]
    if root.exists() and not disk_cache.is_private(root.stat()):
        lines.append("It is not used, since another user owns that folder or can write to it.")
    return "\n".join(lines)


def cleared() -> str:
    """Delete its entries and nothing else, and say so."""
    if (root := disk_cache.folder()) is None:
        return _OFF
    entries = disk_cache.entries(root)
    for path in entries:
        path.unlink(missing_ok=True)
    return f"Deleted {_size(entries.values())} from {root}"


def _size(files: Collection[os.stat_result]) -> str:
    return f"{len(files)} files of {sum(each.st_size for each in files) / 1e6:.1f} MB"
