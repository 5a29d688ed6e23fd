"""Cutting a run into chunks. Between them Ctrl-C is heard, and their length changes no result."""

import time

_CHUNK_SECONDS = 0.3
_FIRST_CHUNK_OPERATIONS = 3e9
_GROWTH = 8


class Pacer:
    """Adjusts the `steps` in a chunk until it takes `_CHUNK_SECONDS`."""

    def __init__(self, operations: float) -> None:
        """`operations` is the size of one step of all lanes."""
        self.steps = max(1, int(_FIRST_CHUNK_OPERATIONS / max(operations, 1)))
        self._longest = self.steps
        self.start()

    def start(self) -> None:
        """Work begins now."""
        self._since = time.perf_counter()

    def finished(self, steps: int) -> None:
        """So many steps have ended since the start, or since the last that did."""
        since = self._since
        self.start()
        fitting = steps * _CHUNK_SECONDS / max(self._since - since, 1e-9)
        self._longest = max(self._longest, steps)
        self.steps = max(1, int(min(fitting, _GROWTH * self._longest)))
