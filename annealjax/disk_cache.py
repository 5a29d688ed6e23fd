"""Compiled code that outlasts a process. Whatever goes wrong here only costs a compilation.

An entry is one file: a checksum of its key and its content, a line of JSON, and some binary parts.
"""

import hashlib
import itertools
import json
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from annealjax import files

VARIABLE = "ANNEALJAX_CACHE"
MOST_BYTES = 250_000_000

_SUFFIX = ".annealjax"
_CHECKSUM_BYTES = 32


class Entry(NamedTuple):
    """What is kept under one key."""

    facts: dict[str, Any]
    """Plain JSON."""
    parts: tuple[bytes, ...] = ()


def folder() -> Path | None:
    """Where entries go, unless the cache is off."""
    chosen = os.environ.get(VARIABLE, "")
    if chosen.lower() in ("off", "0"):
        return None
    default = platformdirs.user_cache_path("annealjax", appauthor=False)
    return Path(chosen).expanduser() if chosen else default


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can change a file or folder. Windows keeps that elsewhere."""
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not is_shared)


def read(key: str | None) -> Entry | None:
    """The entry of a key, if it is there, whole, and certainly this user's own."""
    if key is None or (root := folder()) is None:
        return None
    with suppress(OSError), (path := root / f"{key}{_SUFFIX}").open("rb") as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        is_ours = is_private(root.stat()) and is_private(os.fstat(file.fileno()))
        if is_ours and checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(path)
            return _decoded(content)
    return None


def kept(key: str | None, make: Callable[[], Entry]) -> Entry:
    """The entry of a key, which is made if it is not there."""
    if (entry := read(key)) is None:
        write(key, entry := make())
    return entry


def derived(key: str | None, plain: object) -> str | None:
    """The key of something that also depends on a value which its `repr` tells whole."""
    return key and hashlib.sha256(repr((key, plain)).encode()).hexdigest()


def write(key: str | None, entry: Entry) -> None:
    """Keep an entry if that is possible. A key of None keeps nothing."""
    if key is not None and (root := folder()) is not None:
        with suppress(OSError):
            root.mkdir(0o700, parents=True, exist_ok=True)
            if is_private(root.stat()):
                content = _encoded(entry)
                _replace(root / f"{key}{_SUFFIX}", _checksum(key, content) + content)
                _trim(root)


def entries(root: Path) -> dict[Path, os.stat_result]:
    """The files of the cache. A user's own files in its folder are not among them."""
    found = {}
    for path in root.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):
            found[path] = path.stat()
    return found


def _replace(path: Path, content: bytes) -> None:
    # A temporary file is private from the start. One that a kill leaves is trimmed like an entry.
    handle, name = tempfile.mkstemp(_SUFFIX, files.UNFINISHED, path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(content)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def _trim(root: Path) -> None:
    """Drop what was used longest ago."""
    total = 0
    for path, status in sorted(entries(root).items(), key=lambda item: -item[1].st_mtime_ns):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _encoded(entry: Entry) -> bytes:
    header = json.dumps([entry.facts, list(map(len, entry.parts))])
    return b"".join([header.encode(), b"\n", *entry.parts])


def _decoded(content: bytes) -> Entry:
    header, _, rest = content.partition(b"\n")
    facts, sizes = json.loads(header)
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return Entry(facts, tuple(rest[start:end] for start, end in ends))
