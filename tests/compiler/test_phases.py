"""What each phase of the compiler leaves behind."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernels import fused

import annealjax as aj
from annealjax.compiler.ir.text import show
from annealjax.compiler.lower.roll import roll
from annealjax.compiler.lower.unroll import unroll
from annealjax.compiler.passes.contract import contract_rolled, contract_unrolled
from annealjax.compiler.passes.hoist import hoist
from annealjax.compiler.passes.pipeline import pipeline
from annealjax.compiler.passes.share import share_results

POINTS = np.random.default_rng(0).normal(size=(3, 20)).astype(np.float32)
ORDER = np.random.default_rng(0).permutation(20)


@jax.value_and_grad
def function(x):
    return jnp.sum(jnp.sin(x[ORDER]) * x + jnp.arange(20.0) * x)


def test_passes_leave_their_input_as_it_was():
    run = aj.anneal(aj.objectives.alpine, POINTS[0, :3], aj.ksa(step_size=0.1, energy=1), steps=1)
    source = run.ensemble.loop.source
    chains = {
        unroll: [contract_unrolled, hoist, lambda program: pipeline(program, 32).scheduled],
        roll: [contract_rolled, share_results],
    }
    for lower, passes in chains.items():
        program = lower(source)
        for each in passes:
            before, result = show(program), each(program)
            assert show(program) == before != show(result)
            program = result


@pytest.mark.parametrize(
    ("form", "passes"),
    [
        ("unrolled", ["unroll", "contract", "hoist", "pipeline"]),
        ("rolled", ["roll", "contract", "share"]),
    ],
)
def test_each_phase_is_dumped_and_the_code_holds_no_address(form, passes, tmp_path, monkeypatch):
    monkeypatch.setenv("ANNEALJAX_DUMP", str(tmp_path / "dump"))
    for _ in range(2):
        fused(function, POINTS, form=form)
    first, second = (
        {path.name[3:]: path.read_bytes() for path in sorted(folder.iterdir())}
        for folder in (tmp_path / "dump").iterdir()
    )
    assert list(first) == ["source.jaxpr", *(f"{x}.txt" for x in passes), "kernel.ll", "kernel.o"]
    assert b"fallback sin(" in first["contract.txt"] and b"inttoptr" not in first["kernel.ll"]
    assert first["kernel.o"] == second["kernel.o"]
