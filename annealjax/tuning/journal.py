"""The rounds of a tuning search in a file, so that one that was stopped can go on.

Only what the ensembles gave is kept. The optimizer takes its steps again, whatever its state is.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax import files

FORMAT_VERSION = 1


class Round(NamedTuple):
    """What one iteration found around its point."""

    slope: Any
    score: Any
    failed: int


class Journal:
    """The first round is always run again, and shows whether the search is the same."""

    def __init__(self, path: Path | None, overwrite: bool = False) -> None:
        self._path, self._overwrite, self._rounds = path, overwrite, []
        if path is not None and path.exists():
            self._rounds = self._read(path)

    def _read(self, path: Path) -> list[dict[str, Any]]:
        try:
            stored = json.loads(path.read_bytes())
            version, rounds = stored["search_format_version"], stored["rounds"]
        except (ValueError, KeyError, TypeError):
            self._refuse("something that is not a search")
            return []
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} was written by a newer annealjax; upgrade to read it")
        return rounds

    def _refuse(self, what: str) -> None:
        if not self._overwrite:
            raise ValueError(f"{self._path} holds {what}; choose another file, or delete it")

    def round(self, number: int, point: Any, run: Callable[[], Round]) -> Round:
        """A round at a point: from the file if it has that, and else run now and added to it."""
        stored = self._rounds[number] if number < len(self._rounds) else None
        if number and stored and _agree(stored["point"], _numbers(point)):
            slopes = zip(stored["slope"], jax.tree.leaves(point), strict=True)
            leaves = [np.asarray(x, like.dtype).reshape(like.shape) for x, like in slopes]
            slope = jax.tree.unflatten(jax.tree.structure(point), leaves)
            return Round(slope, leaves[0].dtype.type(stored["score"][0][0]), stored["failed"])
        found = run()
        parts = {"point": point, "slope": found.slope, "score": found.score}
        entry = {name: _numbers(each) for name, each in parts.items()}
        if stored and all(_agree(stored[name], each) for name, each in entry.items()):
            return found
        if stored:
            self._refuse("another search")
        self._write([*self._rounds[:number], entry | {"failed": found.failed}])
        return found

    def _write(self, rounds: list[dict[str, Any]]) -> None:
        self._rounds = rounds
        if self._path is not None:
            text = json.dumps({"search_format_version": FORMAT_VERSION, "rounds": rounds})
            self._path.parent.mkdir(parents=True, exist_ok=True)
            files.write_whole(self._path, lambda path: path.write_text(text, encoding="utf-8"))


def _numbers(tree: Any) -> list[list[float]]:
    return [np.ravel(leaf).tolist() for leaf in jax.tree.leaves(tree)]


def _agree(old: list[list[float]], new: list[list[float]]) -> bool:
    if list(map(len, old)) != list(map(len, new)):
        return False
    return np.allclose(np.concatenate(old), np.concatenate(new), rtol=1e-4, atol=0, equal_nan=True)
