"""Work that is done a step ahead must meet the step that it belongs to."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest

from annealjax.loops import cpu
from annealjax.loops.cells import PerCell
from annealjax.loops.job import Job
from annealjax.loops.loop import Body, Loop, Operands

LANES, CELLS, STEPS = 70, 3, 9


class Rows(NamedTuple):
    rows: np.ndarray

    def at(self, step):
        return self.rows[step]

    def check(self, table, used):
        pass


def step(xp, total, scale, row):
    """`root` needs no changing state, and a large one is a rare case of the sine."""
    root = xp.sqrt(scale * row[0]) / row[1]
    return total / 2 + xp.where(root > 1, xp.sin(root), root) * row[1] + row[0] / 2.0**40


@pytest.mark.exhaustive
@pytest.mark.parametrize("size", [1, 16, 50])
@pytest.mark.parametrize("huge_at", [None, 0, 4, STEPS - 1])
def test_chunks_of_any_length_follow_a_plain_loop(size, huge_at):
    random = np.random.default_rng(size)
    # Powers of 4 have exact roots, so that even a huge angle has one right sine.
    scale = np.float32(4.0 ** random.integers(-2, 3, (size, LANES)))
    rows = np.float32(4.0 ** random.integers(-1, 2, (STEPS, 2, CELLS)))
    if huge_at is not None:
        rows[huge_at, 0, 1] = 2.0**44
    expected = np.zeros((size, LANES))
    for row in rows[..., np.arange(LANES) % CELLS].astype(float):
        expected = step(np, expected, scale, row)

    def body(_constants, row, state, _normals):
        return step(jnp, *state, row.values), state[1]

    operands = Operands((np.zeros_like(scale), scale), None, Rows(PerCell(rows)))
    loop = Loop.of(Body(body), operands)
    executor = Job(loop, range(STEPS), "fused", CELLS).executor(LANES, operands.schedule)
    executor.load(operands.state)
    assert cpu.kernel(loop)._compiler().program.ahead
    for steps in (range(1), range(1, 5), range(5, STEPS)):
        executor.advance(steps)
    np.testing.assert_allclose(executor.state()[0], expected, atol=1e-5)
