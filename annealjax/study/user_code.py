"""Functions that a study names as `file.py:function`."""

import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import jax

from annealjax import checks


class UserCode:
    """Loads each file once. Paths are relative to the study's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.digests: dict[str, str] = {}
        """The SHA-256 of each file that was loaded, and of each neighbour that it imported."""
        self._namespaces: dict[Path, dict[str, Any]] = {}

    def function(self, reference: str) -> Callable[..., Any]:
        """The function that `file.py:name` names."""
        file, _, name = reference.rpartition(":")
        if not file or not name:
            raise ValueError(f"{reference!r} must name a function, as 'file.py:function'")
        namespace = self._load((self.folder / Path(file.strip()).expanduser()).resolve())
        functions = [key for key, value in namespace.items() if callable(value)]
        if name.strip() not in functions:
            hint = checks.suggestion(name, functions) if functions else "it defines none"
            raise ValueError(f"{file} has no function {name!r}; {hint}")
        return namespace[name.strip()]

    def resolved(self, value: Any) -> Any:
        """The function that a value names, if it names one, and else the value."""
        return self.function(value) if isinstance(value, str) and ":" in value else value

    def _load(self, path: Path) -> dict[str, Any]:
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        if path not in self._namespaces:
            self._note(path)
            with self._importing_from(path.parent):
                self._namespaces[path] = runpy.run_path(str(path))
        return self._namespaces[path]

    def _note(self, path: Path) -> None:
        self.digests[str(path)] = sha256(path.read_bytes()).hexdigest()

    @contextmanager
    def _importing_from(self, folder: Path) -> Iterator[None]:
        """As when Python runs a script, a file can import its neighbours, and not another's."""
        before = set(sys.modules)
        sys.path.insert(0, str(folder))
        try:
            yield
        finally:
            sys.path.append(sys.path.pop(sys.path.index(str(folder))))
            for name in sys.modules.keys() - before:
                file = Path(getattr(sys.modules[name], "__file__", None) or "/")
                top = folder / name.partition(".")[0]
                if file.is_relative_to(top) or file == top.with_suffix(".py"):
                    self._note(file)
                    del sys.modules[name]

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Turn an error raised under the user's code into a message that shows their line."""
        try:
            yield
        except SyntaxError as error:
            raise ValueError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
        except jax.errors.JaxRuntimeError as error:
            # A check that fails in compiled code arrives with the whole stack in its text.
            reasons = re.findall(r"^\S*Error: (.*)", str(error), re.MULTILINE) or [str(error)]
            raise ValueError(f"the compiled objective failed: {reasons[-1]}") from None
        except (Exception, SystemExit) as error:
            frame = self._last_frame(error)
            if frame is None:
                raise
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            raise ValueError(
                f"{frame.filename}, line {frame.lineno}: {frame.line}\n{reason}"
            ) from None

    def _last_frame(self, error: BaseException | None) -> traceback.FrameSummary | None:
        if error is None:
            return None
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.filename in self.digests]
        return theirs[-1] if theirs else self._last_frame(error.__cause__ or error.__context__)
