"""Compile a loop for this processor, and lay arrays out for it."""

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from annealjax.fused import stages
from annealjax.fused.loop import Buffer, Loop, Rolled
from annealjax.fused.pipeline import Pipeline, pipelined
from annealjax.fused.processor import Processor, compile_function, host
from annealjax.fused.rolled_llvm import RolledWriter
from annealjax.fused.unrolled_llvm import UnrolledWriter

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 6)
_ALIGNMENT = 64
_COMPILING = threading.Lock()


def _vectors_in_a_block(program: Pipeline | Rolled) -> int:
    if isinstance(program, Pipeline):
        return program.vectors
    # A scan over small arrays is one long chain of waits, which several vectors can share.
    loops = [item.body for item in program.step if isinstance(item, stages.Repeat)]
    sizes = [stage.order.size for body in loops for stage in stages.flattened(body)]
    return 4 if sizes and max(sizes) <= 16 else 1


def is_rolled(loop: Loop, most_unrolled: int = 15_000) -> bool:
    """Whether a loop's arrays stay in loops: if it is long, or its state far outgrows registers."""
    survey = loop.survey
    state = sum(math.prod(buffer.shape) for buffer in loop.buffers if buffer.role == "state")
    is_large = survey.operations > most_unrolled or state > 300
    return is_large and survey.operations > 2 * survey.instructions


class Kernel:
    """A loop as machine code. Calls release the GIL, so threads can share out the blocks."""

    def __init__(
        self, loop: Loop, processor: Processor | None = None, rolled: bool = False
    ) -> None:
        self.processor, self.buffers = processor or host(), loop.buffers
        self.size = int(loop.survey.operations)
        width = self.processor.vector_bytes
        self.program = loop.rolled() if rolled else pipelined(loop.program(), width)
        self.lanes = width // loop.widest_state * _vectors_in_a_block(self.program)
        self._compiled: dict[bool, tuple[Any, ...]] = {}
        self._function(careful=False)

    def _function(self, careful: bool) -> Any:
        """The machine code. Most runs never need the careful kernel, so it compiles on demand."""
        with _COMPILING:
            if careful not in self._compiled:
                writer = (
                    UnrolledWriter(self.program, self.lanes, careful)
                    if isinstance(self.program, Pipeline)
                    else RolledWriter(self.program, self.lanes)
                )
                text = writer.module_text(self.processor.architecture)
                address, engine = compile_function(text, "kernel", self.processor)
                self._compiled[careful] = _SIGNATURE(address), engine, writer.tables
        return self._compiled[careful][0]

    def blocked(self, array: np.ndarray) -> np.ndarray:
        """State of shape (..., lanes) as blocks. The last lane fills the last block."""
        lanes = array.shape[-1]
        rows = np.reshape(array, (-1, lanes))
        whole, rest = divmod(lanes, self.lanes)
        blocks = aligned((whole + bool(rest), len(rows), self.lanes), array.dtype)
        by_row = blocks.transpose(1, 0, 2)
        by_row[:, :whole] = rows[:, : lanes - rest].reshape(len(rows), whole, self.lanes)
        if rest:
            by_row[:, whole] = rows[:, -1:]
            by_row[:, whole, :rest] = rows[:, lanes - rest :]
        return blocks

    def unblocked(self, blocks: np.ndarray, shape: tuple[int, ...], lanes: int) -> np.ndarray:
        """Blocks of state or outputs as (..., *shape, lanes)."""
        padded = blocks.shape[-3] * self.lanes
        return blocks.swapaxes(-3, -2).reshape(*blocks.shape[:-3], *shape, padded)[..., :lanes]

    def empty_output(self, buffer: Buffer, slots: int, blocks: int) -> np.ndarray:
        """Room for an output at each of some slots."""
        return aligned((slots, blocks, math.prod(buffer.shape), self.lanes), buffer.dtype)

    def cyclic(self, array: np.ndarray) -> np.ndarray:
        """Varied values of shape (..., cells), repeated so that any block can read them."""
        cells = array.shape[-1]
        return np.concatenate([array, array[..., np.arange(self.lanes) % cells]], axis=-1)

    def bind(
        self, arrays: Sequence[np.ndarray], slots: np.ndarray, cells: int
    ) -> Callable[[range, range], None]:
        """A function `run(steps, blocks)` that takes some blocks through some steps, in place."""
        arrays = [
            np.require(array, buffer.dtype, "C")
            for array, buffer in zip(arrays, self.buffers, strict=True)
        ]
        pointers = np.array([array.ctypes.data for array in arrays], np.uintp)
        abandoned = np.zeros(len(arrays[0]), bool)

        def call(careful: bool, steps: range, first: int, last: int) -> None:
            addresses = pointers.ctypes.data, slots.ctypes.data, abandoned.ctypes.data
            counts = first, last, steps.start, steps.stop, cells, len(arrays[0])
            self._function(careful)(*addresses, *counts)

        def run(steps: range, blocks: range) -> None:
            call(False, steps, blocks.start, blocks.stop)
            for offset in abandoned[blocks.start : blocks.stop].nonzero()[0]:
                block = blocks[offset]
                call(True, steps, block, block + 1)
                abandoned[block] = False

        return run


@lru_cache(maxsize=128)
def compiled(loop: Loop) -> Kernel:
    """The kernel of a loop, compiled once."""
    return Kernel(loop, rolled=is_rolled(loop))


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
