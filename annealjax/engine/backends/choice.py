"""Which backend runs: decided once a run, from sizes and never from timings."""

import math
from typing import Any, NamedTuple

from annealjax import devices
from annealjax.engine.backends.base import Backend
from annealjax.engine.backends.fused_cpu import FusedCpu
from annealjax.engine.backends.sharded import FusedGpu, ShardedScan
from annealjax.engine.backends.tiled import TiledScan
from annealjax.engine.plan import Plan
from annealjax.fused import Loop, cpu, processor
from annealjax.loops import cores

NAMES = ("auto", "fused", "scan")

# Above these, compiling takes more time and memory than any run is likely to repay.
_MOST_INSTRUCTIONS = 300_000
_MOST_OPERATIONS = 30_000_000

# Seconds on one core, measured on an AVX-512 EPYC. Only their ratios matter.
_UNROLLED_COMPILING = 6e-5  # an operation
_ROLLED_COMPILING = 1.5e-4  # an instruction
_TABULATING = 1e-7  # an operation
_UNROLLED_OPERATION = 1.3e-10  # on one vector
_ROLLED_OPERATION = 2e-10
_LIBRARY_CALL = 6e-9
_SCAN_COMPILING = 0.25
_SCAN_INSTRUCTION = 2e-4
_SCAN_STEP = 2e-6
_SCAN_OPERATION = 3e-11  # on one lane


class Choice(NamedTuple):
    """A backend, and why it was chosen."""

    backend: str
    reason: str


UNDECIDED = Choice("auto", "no step has been taken")


def choose(requested: str, plan: Plan, lanes: int, steps: int, traced: bool) -> Choice:
    """The backend for a run; `traced` says that it is inside a JAX transformation."""
    if requested == "scan":
        return Choice("scan", "it was asked for")
    obstacle = "the run is inside jit, vmap or grad" if traced else _obstacle(plan.loop)
    if requested == "fused":
        if obstacle:
            raise ValueError(f"the fused backend cannot run this: {obstacle}")
        return Choice("fused", "it was asked for")
    if obstacle:
        return Choice("scan", obstacle)
    if devices.platform() == "gpu":
        return Choice("scan", "the GPU kernel has not been run on a real card yet")
    return _faster(plan, lanes, steps)


def compiles_quickly(loop: Loop) -> bool:
    """Whether a loop becomes a CPU kernel in about a second."""
    return devices.platform() == "cpu" and not _obstacle(loop) and _compiling(loop) < 1.5


def _compiling(loop: Loop) -> float:
    if not cpu.is_rolled(loop):
        return loop.survey.operations * _UNROLLED_COMPILING
    return loop.survey.instructions * _ROLLED_COMPILING + loop.survey.operations * _TABULATING


def _obstacle(loop: Loop) -> str | None:
    survey = loop.survey
    is_rolled = devices.platform() == "cpu" and cpu.is_rolled(loop)
    size = survey.instructions if is_rolled else survey.operations
    if not survey.obstacle and (size > _MOST_INSTRUCTIONS or survey.operations > _MOST_OPERATIONS):
        return f"a step is too large for the kernel, at about {survey.operations:,.0f} operations"
    return survey.obstacle or _device_obstacle(devices.local()[0])


def _device_obstacle(device: Any) -> str | None:
    if device.platform == "cpu":
        return processor.host().obstacle
    if "cuda" not in device.client.platform_version.lower():
        return f"there is no kernel for {device.device_kind} devices"
    if float(device.compute_capability) < 9:
        return f"the GPU kernel needs an H100 or later, and this is a {device.device_kind}"
    return None


def _faster(plan: Plan, lanes: int, steps: int) -> Choice:
    """Compare estimates of compiling and running on each backend."""
    survey, is_rolled = plan.loop.survey, cpu.is_rolled(plan.loop)
    width = processor.host().vector_bytes // plan.loop.widest_state
    vectors = math.ceil(lanes / width)
    operation = _ROLLED_OPERATION if is_rolled else _UNROLLED_OPERATION
    vector_step = survey.operations * operation + survey.library_calls * width * _LIBRARY_CALL
    fused = steps * vector_step * math.ceil(vectors / cores.count())
    lanes_per_core = math.ceil(lanes / cores.count())
    # With few lanes XLA fills its vectors along the arrays instead, if they are long.
    charged = lanes_per_core if is_rolled else max(lanes_per_core, 4)
    scan = steps * (_SCAN_STEP + survey.operations * _SCAN_OPERATION * charged)
    scan_compiling = _SCAN_COMPILING + survey.instructions * _SCAN_INSTRUCTION
    size = f"about {survey.operations:,.0f} operations a step"
    if fused + _compiling(plan.loop) < scan + scan_compiling:
        return Choice("fused", f"it is faster for this run, at {size}")
    if fused >= scan:
        return Choice("scan", f"the kernel would be no faster, at {size}")
    return Choice("scan", f"the run is too small to repay compiling {size}")


def backend_class(chosen: Choice) -> type[Backend]:
    """The class that runs a choice."""
    on_cpu = devices.platform() == "cpu"
    if chosen.backend == "fused":
        return FusedCpu if on_cpu else FusedGpu
    return TiledScan if on_cpu and len(devices.local()) == 1 else ShardedScan
