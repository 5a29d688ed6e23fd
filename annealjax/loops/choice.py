"""Which backend runs: decided once a run, from sizes and never from timings."""

import math
from typing import NamedTuple

from annealjax import devices
from annealjax.compiler.llvm.cpu import processor
from annealjax.loops import cores, cpu, gpu, gpu_trial
from annealjax.loops.loop import Loop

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
_SCAN_OPERATION = 4.8e-10  # on one vector


class Choice(NamedTuple):
    """A backend, "fused" or "scan", and why it was chosen."""

    backend: str
    reason: str


UNDECIDED = Choice("auto", "no step has been taken")
DIFFERENTIATED = Choice("scan", "the run is differentiated")


def choose(requested: str, loop: Loop, lanes: int, steps: int) -> Choice:
    """The backend for so many steps of so many lanes, or an error if it cannot be as asked."""
    return whatever_the_size(requested, loop) or _faster(loop, lanes, steps)


def whatever_the_size(requested: str, loop: Loop) -> Choice | None:
    """The choice, if neither the lanes nor the steps bear on it."""
    if requested == "scan":
        return Choice("scan", "it was asked for")
    reason = _unsupported_reason(loop)
    if requested == "fused":
        if reason:
            raise ValueError(f"the fused backend cannot run this: {reason}")
        return Choice("fused", "it was asked for")
    if reason:
        return Choice("scan", reason)
    return _on_a_card(loop) if gpu.card_of(devices.local()[0]) else None


def _on_a_card(loop: Loop) -> Choice:
    if loop.cost.large_products > loop.cost.operations / 2:
        return Choice("scan", "a step is mostly large matrix products, which XLA does better")
    if failure := gpu_trial.failure(devices.local()[0]):
        return Choice("scan", failure)
    return Choice("fused", "the kernel passed its trial on this card")


def _unsupported_reason(loop: Loop) -> str | None:
    cost, device = loop.cost, devices.local()[0]
    if cost.unsupported_reason:
        return cost.unsupported_reason
    size = cost.instructions if cpu.is_rolled(loop) else cost.operations
    if size > _MOST_INSTRUCTIONS or cost.operations > _MOST_OPERATIONS:
        return f"a step is too large for the kernel, at about {cost.operations:,.0f} operations"
    if gpu.card_of(device):
        return gpu.unsupported_reason(loop)
    if device.platform == "cpu":
        return processor.host().unsupported_reason
    return f"there is no kernel for {device.device_kind} devices"


def _faster(loop: Loop, lanes: int, steps: int) -> Choice:
    """Compare estimates of compiling and running on each backend."""
    fused, scan = _kernel_seconds(loop, lanes), _scan_seconds(loop, lanes)
    size = f"about {loop.cost.operations:,.0f} operations a step"
    if fused.compiling + steps * fused.step < scan.compiling + steps * scan.step:
        return Choice("fused", f"it is faster for this run, at {size}")
    if fused.step >= scan.step:
        return Choice("scan", f"the kernel would be no faster, at {size}")
    return Choice("scan", f"the run is too small to repay compiling {size}")


class _Seconds(NamedTuple):
    compiling: float
    step: float


def _width(loop: Loop) -> int:
    return processor.host().vector_bytes // loop.source.widest_state


def _kernel_seconds(loop: Loop, lanes: int) -> _Seconds:
    cost, width = loop.cost, _width(loop)
    compiling, operation = cost.operations * _UNROLLED_COMPILING, _UNROLLED_OPERATION
    if cpu.is_rolled(loop):
        compiling = cost.instructions * _ROLLED_COMPILING + cost.operations * _TABULATING
        operation = _ROLLED_OPERATION
    vector_step = cost.operations * operation + cost.library_calls * width * _LIBRARY_CALL
    return _Seconds(compiling, vector_step * math.ceil(math.ceil(lanes / width) / cores.count()))


def _scan_seconds(loop: Loop, lanes: int) -> _Seconds:
    cost, lanes_per_core = loop.cost, math.ceil(lanes / cores.count())
    # With few lanes XLA fills its vectors along the arrays instead, if they are long.
    charged = lanes_per_core if cpu.is_rolled(loop) else max(lanes_per_core, 4)
    compiling = _SCAN_COMPILING + cost.instructions * _SCAN_INSTRUCTION
    return _Seconds(
        compiling, _SCAN_STEP + cost.operations * _SCAN_OPERATION * charged / _width(loop)
    )
