"""Which code this is, more exactly than the version says."""

from functools import cache
from hashlib import sha256
from pathlib import Path


@cache
def source_digest() -> str:
    """A checksum of the package's own source."""
    checksum = sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        checksum.update(path.read_bytes())
    return checksum.hexdigest()[:16]
