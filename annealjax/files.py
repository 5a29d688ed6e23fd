"""Writing a file whole or not at all."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

UNFINISHED = ".unfinished-"
_ABANDONED_SECONDS = 3600


def write_whole(path: Path, writer: Callable[[Path], object]) -> Path:
    """Have `writer` fill a temporary file, and move that into place once it is on the disk."""
    temporary = temporary_name(path)
    try:
        with explaining(path):
            writer(temporary)
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            return temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """A failed write names its place and its cause, and says what to do."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        message = f"cannot write {path}: {reason}. Finished work is kept, so run again to resume"
        raise type(error)(message) from None


def temporary_name(path: Path) -> Path:
    """A name beside `path` that no other process, on any host, will pick."""
    return path.with_name(f"{UNFINISHED}{uuid.uuid4().hex}{path.suffix}")


def is_temporary(path: Path) -> bool:
    """Whether a file is, or was, still being written."""
    return path.name.startswith(UNFINISHED)


def remove_abandoned(folder: Path) -> None:
    """Delete the temporary files that killed processes left behind."""
    for path in folder.glob(f"{UNFINISHED}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def file_name(name: str, suffix: str) -> str:
    """A file name for any name of a user's, which cannot lead out of its folder."""
    return "".join(c if c.isalnum() or c in " -_." else quote(c, safe="") for c in name) + suffix
