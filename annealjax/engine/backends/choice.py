"""Which backend runs: decided once a run, from sizes and never from timings."""

from typing import NamedTuple

from annealjax.engine import cores
from annealjax.engine.backends.base import Backend
from annealjax.engine.backends.fused_cpu import FusedCpu
from annealjax.engine.backends.scan import Scan
from annealjax.engine.plan import Plan
from annealjax.fused import cpu

NAMES = ("auto", "fused", "scan")

# Above this, unrolling takes more time and memory than any run is likely to repay.
_MOST_OPERATIONS = 300_000


class Choice(NamedTuple):
    """A backend, and why it was chosen."""

    backend: str
    reason: str


UNDECIDED = Choice("auto", "no step has been taken")


def choose(requested: str, plan: Plan, lanes: int, steps: int, traced: bool) -> Choice:
    """The backend for a run; `traced` says that it is inside a JAX transformation."""
    if requested == "scan":
        return Choice("scan", "it was asked for")
    obstacle = "the run is inside jit, vmap or grad" if traced else _obstacle(plan)
    if requested == "fused":
        if obstacle:
            raise ValueError(f"the fused backend cannot run this: {obstacle}")
        return Choice("fused", "it was asked for")
    if obstacle:
        return Choice("scan", obstacle)
    operations = plan.loop.survey.operations
    if _seconds_saved(plan, lanes, steps) < _extra_compile_seconds(operations):
        return Choice("scan", f"the run is too small to repay compiling {operations:,.0f} operations")
    return Choice("fused", f"the run repays compiling {operations:,.0f} operations")


def _obstacle(plan: Plan) -> str | None:
    survey = plan.loop.survey
    if survey.obstacle is None and survey.operations > _MOST_OPERATIONS:
        return f"a step is too large to unroll, at about {survey.operations:,.0f} operations"
    return survey.obstacle or cpu.host().obstacle


def _seconds_saved(plan: Plan, lanes: int, steps: int) -> float:
    return lanes * steps * plan.loop.survey.operations * 1e-10 / cores.count()


def _extra_compile_seconds(operations: float) -> float:
    return operations * 1e-4


def backend_class(chosen: Choice) -> type[Backend]:
    """The class that runs a choice."""
    return FusedCpu if chosen.backend == "fused" else Scan
