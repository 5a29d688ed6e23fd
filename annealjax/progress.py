"""A progress bar on standard error, for runs long enough to need one."""

import sys
import time
from typing import Any

_QUIET_SECONDS = 1.0


class Progress:
    """Counts replica-steps. With `show=None` a bar appears on a terminal, after a second."""

    def __init__(self, description: str, total: int, show: bool | None = None) -> None:
        self.description, self.total, self.done = description, total, 0
        self._wanted = sys.stderr.isatty() if show is None else show
        self._appears = time.monotonic() + (_QUIET_SECONDS if show is None else 0)
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def advance(self, amount: int) -> None:
        """Count finished work."""
        self.done += amount
        if self._bar is None and self._wanted and time.monotonic() >= self._appears:
            self._bar = self._start_bar()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self.done)

    def _start_bar(self) -> Any:
        from rich import console, progress

        label = progress.TextColumn("{task.description}", markup=False)
        columns = progress.Progress.get_default_columns()[1:]
        terminal = console.Console(stderr=True)
        bar = progress.Progress(label, *columns, console=terminal, redirect_stdout=False)
        bar.add_task(self.description, total=self.total, completed=self.done)
        bar.start()
        return bar
