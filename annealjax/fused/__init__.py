"""Repeats any pure per-lane JAX function in one kernel. It knows nothing of annealing.

A `Loop` is traced to jaxprs, surveyed, unrolled or staged, and emitted for a target.
"""

from annealjax.fused.loop import Buffer, Loop

__all__ = ["Buffer", "Loop"]
