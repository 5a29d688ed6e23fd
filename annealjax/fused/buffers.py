"""The arrays that a kernel reads and writes."""

from typing import NamedTuple

import numpy as np


class Buffer(NamedTuple):
    """One array, as a single lane and step see it."""

    role: str
    """'state', 'constant', 'row' or 'output'. A rolled program has more of its own."""
    shape: tuple[int, ...]
    dtype: np.dtype
    varied: bool = False


class Place(NamedTuple):
    """One element of one buffer."""

    buffer: int
    element: int
