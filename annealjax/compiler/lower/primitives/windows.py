"""Which elements a gather reads or a scatter writes, for known indices or for traced ones."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

Axes = tuple[int, ...]


class Windows(NamedTuple):
    """Each row of indices is the start of a window on an array."""

    shape: Axes
    """Of that array."""
    sizes: Axes
    """Of a window, along each of its axes."""
    started: Axes
    """The array's axes that a row has indices for."""
    kept: Axes
    """The array's axes that a window keeps."""
    laid_out: Axes
    """The shape of all the windows together."""
    within: Axes
    """The axes of that which run within a window."""
    batches: tuple[tuple[int, int], ...] = ()
    """Pairs of an axis of the array and an axis of the rows that go together."""

    @classmethod
    def of_gather(cls, shape: Axes, indices: Axes, parameters: dict[str, Any]) -> "Windows":
        """From the shapes of a gather's operands."""
        numbers, sizes = parameters["dimension_numbers"], parameters["slice_sizes"]
        kept = _others(shape, (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims))
        laid_out = list(indices[:-1])
        for place, axis in zip(numbers.offset_dims, kept, strict=True):
            laid_out.insert(place, sizes[axis])
        batches = zip(
            numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
        )
        within = numbers.offset_dims
        return cls(
            shape, sizes, numbers.start_index_map, kept, tuple(laid_out), within, tuple(batches)
        )

    @classmethod
    def of_scatter(cls, shape: Axes, updates: Axes, parameters: dict[str, Any]) -> "Windows":
        """From the shapes of a scatter's target and updates."""
        numbers = parameters["dimension_numbers"]
        kept = _others(shape, (*numbers.inserted_window_dims, *numbers.operand_batching_dims))
        within, started = numbers.update_window_dims, numbers.scatter_dims_to_operand_dims
        lengths = {axis: updates[place] for axis, place in zip(kept, within, strict=True)}
        sizes = tuple(lengths.get(axis, 1) for axis in range(len(shape)))
        batches = zip(
            numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
        )
        return cls(shape, sizes, started, kept, updates, within, tuple(batches))

    def places(self, indices: Any, xp: ModuleType) -> tuple[Any, Any]:
        """Each element's flat place with its window moved inside, and whether that was inside."""
        starts = [indices[..., i] for i in range(len(self.started))]
        return self.from_starts(starts, indices.shape[:-1], xp)

    def from_starts(self, starts: Sequence[Any], rows: Axes, xp: ModuleType) -> tuple[Any, Any]:
        """The same, from an array of indices for each axis."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        first, is_inside = np.zeros(rows, np.int32), np.ones(rows, bool)
        for axis, start in zip(self.started, starts, strict=True):
            last = min(self.shape[axis] - self.sizes[axis], np.iinfo(start.dtype).max)
            moved = xp.minimum(xp.maximum(start, 0), last)
            first = first + moved.astype(np.int32) * strides[axis]
            is_inside = is_inside & (moved == start)
        for axis, place in self.batches:
            first = first + _counting(rows, place) * strides[axis]
        first, is_inside = (xp.expand_dims(x, self.within) for x in (first, is_inside))
        pairs = zip(self.within, self.kept, strict=True)
        offsets = sum(_counting(self.laid_out, place) * strides[axis] for place, axis in pairs)
        return xp.broadcast_to(first + offsets, self.laid_out), is_inside


def _others(shape: Axes, axes: Axes) -> Axes:
    return tuple(axis for axis in range(len(shape)) if axis not in axes)


def _counting(shape: Axes, axis: int) -> np.ndarray:
    return np.expand_dims(np.arange(shape[axis], dtype=np.int32), _others(shape, (axis,)))
