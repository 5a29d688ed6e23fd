"""Lanes that repeat one step, in the fused kernel if it compiles quickly and else in XLA."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax import lax

from annealjax import devices
from annealjax.engine.backends import choice, scan, tiled
from annealjax.fused import Buffer, Loop, cpu
from annealjax.loops import cells, cores, lanewise

# `step(constants, count, state)` gives one lane's next state, a dict of arrays or of pytrees.
Step = Callable[[Any, Any, dict[str, Any]], dict[str, Any]]

_COUNTS = np.arange(2**15, dtype=np.int32)
_NO_SLOTS = np.full_like(_COUNTS, -1)
_CHUNK_OPERATIONS = 2e9
# A search compiles two kernels and is soon over, so it repays less unrolling than a long run.
_MOST_UNROLLED = 7000


class Program:
    """A step, traced and compiled once for all searches that differ only in their numbers."""

    def __init__(self, step: Step, structure: Any, buffers: tuple[Buffer, ...]) -> None:
        def flat(*leaves: Any) -> list:
            state, constants, count = jax.tree.unflatten(structure, leaves)
            return jax.tree.leaves(step(constants, count, state))

        self.step, self.loop = step, Loop.trace(flat, lambda *_: [], buffers)
        self.shapes: dict[str, Any] = jax.tree.unflatten(structure, buffers)[0]
        self.operations = self.loop.survey.operations
        self.kernel = None
        if choice.compiles_quickly(self.loop):
            self.kernel = cpu.Kernel(self.loop, rolled=cpu.is_rolled(self.loop, _MOST_UNROLLED))


def program(step: Step, constants: Any, state: dict[str, Any]) -> Program:
    """The program of a step whose lanes hold state of these shapes."""
    roles = {"state": state, "constant": constants, "row": _COUNTS[0]}
    buffers = [
        Buffer(role, leaf.shape, leaf.dtype)
        for role, tree in roles.items()
        for leaf in jax.tree.leaves(tree)
    ]
    structure = jax.tree.structure(tuple(roles.values()))
    return _cached_program(step, structure, tuple(buffers), devices.platform())


@lru_cache(maxsize=64)
def _cached_program(step: Step, structure: Any, buffers: tuple, _platform: str) -> Program:
    return Program(step, structure, buffers)


class Lanes:
    """The state of `count` lanes, held in blocks. Outside, each array has lanes first."""

    def __init__(self, program: Program, count: int) -> None:
        self.program, self.count, self.kernel = program, count, program.kernel
        self.longest = max(1, int(_CHUNK_OPERATIONS / (count * program.operations)))
        """The most steps to take at once, so that the clock and Ctrl-C are heard."""
        tile = min(scan.VECTOR, max(1, count // 2)) if devices.platform() == "cpu" else count
        self.width = self.kernel.lanes if self.kernel else tile
        blocks = math.ceil(count / self.width)
        self.blocks = jax.tree.map(
            lambda each: cpu.aligned((blocks, *each.shape, self.width), each.dtype),
            program.shapes,
            is_leaf=lambda node: isinstance(node, Buffer),
        )
        self.arrays = jax.tree.leaves(self.blocks)
        for array in self.arrays:
            array.fill(0)
        if self.kernel:
            self._constants = [
                np.empty(buffer.shape, buffer.dtype)
                for buffer in self.kernel.buffers
                if buffer.role == "constant"
            ]
            self._sources: list[Any] = [None] * len(self._constants)
            self._run = self.kernel.bind([*self.arrays, *self._constants, _COUNTS], _NO_SLOTS, 1)

    def read(self, name: str, count: int | None = None) -> np.ndarray:
        """A copy of the first `count` lanes, or of all."""
        count = count or self.count
        array = self.blocks[name][: math.ceil(count / self.width)]
        by_lane = array.transpose(0, -1, *range(1, array.ndim - 1)).copy()
        return by_lane.reshape(-1, *array.shape[1:-1])[:count]

    def one(self, name: str, lane: int) -> np.ndarray:
        """A copy of one lane."""
        return self.blocks[name][lane // self.width, ..., lane % self.width].copy()

    def __setitem__(self, name: str, rows: np.ndarray) -> None:
        """Set the first lanes. The last row fills its block."""
        padded = rows.take(np.arange(len(rows) + -len(rows) % self.width), axis=0, mode="clip")
        by_block = padded.reshape(-1, self.width, *rows.shape[1:])
        self.blocks[name][: len(by_block)] = by_block.transpose(0, *range(2, rows.ndim + 1), 1)

    def advance(self, constants: Any, steps: range, count: int) -> None:
        """Take the first `count` lanes through these steps."""
        blocks = math.ceil(count / self.width)
        if self.kernel is None:
            work = partial(self._advance_tile, constants, steps, jax.enable_x64.value)
            cores.share(work, range(blocks))
            return
        self._load(jax.tree.leaves(constants))
        tasks = cores.tasks(blocks, len(steps) * self.kernel.size, per_core=1)
        cores.share(partial(self._run, steps), tasks)

    def _load(self, constants: list[Any]) -> None:
        """Copy in the constants that are new. Binding the kernel again would take far longer."""
        for own, source, constant in zip(self._constants, self._sources, constants, strict=True):
            if constant is not source:
                own[...] = constant
        self._sources = constants

    def _advance_tile(self, constants: Any, steps: range, x64: bool, block: int) -> None:
        on_cpu = devices.platform() == "cpu"
        repeat = tiled.jit_for_tiles(_repeat, (0, 1), self.program.loop) if on_cpu else _on_device
        tile = jax.tree.map(lambda array: array[block], self.blocks)
        span = np.int32(steps.start), np.int32(steps.stop)
        # Each thread has its own JAX settings.
        with jax.enable_x64(x64):
            after = repeat(self.program.step, on_cpu, constants, span, tile)
        for array, new in zip(self.arrays, jax.tree.leaves(after), strict=True):
            array[block] = new


def _repeat(step: Step, on_cpu: bool, constants: Any, span: Any, state: dict[str, Any]) -> Any:
    fills_vectors = on_cpu and jax.tree.leaves(state)[0].shape[-1] >= scan.VECTOR
    vmap = lanewise.vmap_last if fills_vectors else cells.vmap_last
    first, last = span
    return lax.fori_loop(
        first, last, lambda i, state: vmap(partial(step, constants, i))(state), state
    )


_on_device = jax.jit(_repeat, static_argnums=(0, 1))
