"""Which backend runs: decided once a run, from sizes and never from timings."""

import math
from typing import NamedTuple

from annealjax import devices
from annealjax.compiler.llvm.cpu import processor
from annealjax.loops import cores, cpu, gpu, gpu_trial
from annealjax.loops.loop import Loop

NAMES = ("auto", "fused", "scan")
ASKED_FOR = "it was asked for"

# Above these, compiling takes more time and memory than any run is likely to repay.
_MOST_INSTRUCTIONS = 300_000
_MOST_ELEMENTS = 50_000_000

# Seconds on one core, measured on an AVX-512 EPYC. Only their ratios matter.
_KERNEL_OPERATION = 1.6e-10  # on one vector
_LIBRARY_CALL = 6e-9
_SCAN_STEP = 1e-6
_SCAN_INSTRUCTION = 1e-9
_SCAN_OPERATION = 5.5e-10  # on one vector
# With more lanes than this for each core, the kernel was faster on every objective that was tried.
_FEW_LANES = 4


class Choice(NamedTuple):
    """A backend, "fused" or "scan", and why it was chosen."""

    backend: str
    reason: str


UNDECIDED = Choice("auto", "no step has been taken")
DIFFERENTIATED = Choice("scan", "the run is differentiated")


def choose(requested: str, loop: Loop, lanes: int) -> Choice:
    """The backend for so many lanes, or an error if it cannot be as asked."""
    return whatever_the_size(requested, loop) or _faster(loop, lanes)


def whatever_the_size(requested: str, loop: Loop) -> Choice | None:
    """The choice, if the count of lanes has no bearing on it."""
    if requested == "scan":
        return Choice("scan", ASKED_FOR)
    reason = _unsupported_reason(loop)
    if requested == "fused":
        if reason:
            raise ValueError(f"the fused backend cannot run this: {reason}")
        return Choice("fused", ASKED_FOR)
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
    if size > _MOST_INSTRUCTIONS or cost.elements > _MOST_ELEMENTS:
        return f"a step is too large for the kernel, at about {cost.operations:,.0f} operations"
    if gpu.card_of(device):
        return gpu.unsupported_reason(loop)
    if device.platform == "cpu":
        return processor.host().unsupported_reason
    return f"there is no kernel for {device.device_kind} devices"


def _faster(loop: Loop, lanes: int) -> Choice:
    """A few lanes leave the kernel's vectors empty, where XLA fills its own along the arrays."""
    cost, width = loop.cost, processor.host().vector_bytes // loop.signature.widest_state
    own, size = math.ceil(lanes / cores.count()), f"about {cost.operations:,.0f} operations a step"
    kernel = cost.operations * _KERNEL_OPERATION + cost.library_calls * width * _LIBRARY_CALL
    scan = _SCAN_STEP + cost.instructions * _SCAN_INSTRUCTION
    scan += cost.operations * _SCAN_OPERATION * own / width
    if own > _FEW_LANES or not cpu.is_rolled(loop) or kernel < scan:
        return Choice("fused", f"it is faster, at {size}")
    return Choice("scan", f"so few replicas would leave the kernel's vectors empty, at {size}")
