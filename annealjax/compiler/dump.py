"""With ANNEALJAX_DUMP set to a folder, each phase of a compilation leaves its output there."""

import itertools
import os
import tempfile
from pathlib import Path

from annealjax.compiler.ir import text
from annealjax.compiler.ir.rolled import Rolled
from annealjax.compiler.ir.unrolled import Scheduled, Unrolled
from annealjax.compiler.source import Source

_VARIABLE = "ANNEALJAX_DUMP"


def unless_dumping(key: str | None) -> str | None:
    """A kernel's key in the disk cache. It has none if its phases are to be written out."""
    return None if os.environ.get(_VARIABLE) else key


class Dump:
    """The files of one kernel, in a folder of their own and numbered in order."""

    def __init__(self, target: str) -> None:
        self._folder, self._numbers = None, itertools.count(1)
        if root := os.environ.get(_VARIABLE):
            Path(root).mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix=f"{target}-", dir=root))

    def __call__[Output: (Source, Unrolled, Scheduled, Rolled, str, bytes)](
        self, name: str, output: Output
    ) -> Output:
        """Write a phase's output if that was asked for, and pass it on."""
        if self._folder:
            (self._folder / f"{next(self._numbers):02}-{name}").write_bytes(_content(output))
        return output


def _content(output: Source | Unrolled | Scheduled | Rolled | str | bytes) -> bytes:
    if isinstance(output, Source):
        output = f"step = {output.step}\n\nobserve = {output.observe}\n"
    elif not isinstance(output, str | bytes):
        output = text.show(output)
    return output.encode() if isinstance(output, str) else output
