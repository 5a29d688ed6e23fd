"""Generated objectives give JAX's values and gradients. PROGRAMS=0:2000 runs a long campaign."""

import os

import jax
import numpy as np
import programs
import pytest
from kernels import fused, in_jax, loop_of

import annealjax as aj

SEEDS = range(*map(int, os.environ.get("PROGRAMS", "0:12").split(":")))
POINTS = np.random.default_rng(0).normal(size=(5, 6))


# Seed 209 has an empty complex array.
@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", sorted({*SEEDS, 209}))
def test_every_form_of_kernel_agrees_with_jax(seed, x64):
    is_smooth = seed % 4 > 0
    objective = programs.objective(seed, is_smooth)
    function = jax.value_and_grad(objective) if is_smooth else objective
    cost, expected = loop_of(function, POINTS).cost, in_jax(function, POINTS)
    assert cost.unsupported_reason is None
    forms = ["rolled"]
    if not cost.has_while:
        forms.append(["GPU rolled", "GPU team", "GPU rolled"][seed % 3])
        forms += ["unrolled", "GPU thread"][: 2 - seed % 2] * (cost.operations < 15_000)
    for form in forms:
        lanes = slice(1 if form == "GPU team" else None)
        for ours, theirs in zip(fused(function, POINTS[lanes], form=form), expected, strict=True):
            np.testing.assert_allclose(ours, theirs[lanes], 1e-8, 1e-9, err_msg=form)
    if seed % 50 == 49:
        jax.clear_caches()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 106))
def test_backends_agree(seed, x64):
    annealer = [aj.sa, aj.iaksa, aj.gle][seed % 3](step_size=1e-3, energy=1)
    job = programs.objective(seed, smooth=False), POINTS[0], annealer
    first, second = (aj.anneal(*job, steps=5, init=POINTS, backend=b) for b in ("fused", "scan"))
    np.testing.assert_allclose(first.position, second.position, atol=1e-8)
    np.testing.assert_allclose(first.best_value, second.best_value, atol=1e-8)
