"""What can be learnt of the GPU backends by compiling them, which needs no card."""

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import annealjax as aj
from annealjax.compiler.llvm.gpu.kernel import GpuCompiler
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.problem import Problem
from annealjax.loops import gpu, scan
from annealjax.loops.loop import Carry, Chunk, Loop
from annealjax.methods import METHODS
from benchmarks import assembly
from benchmarks.emulation import H100
from benchmarks.timing import report, verdict
from benchmarks.workloads import LARGER_WORKLOADS, WORKLOADS, Workload

ALPINE = WORKLOADS[0]
# The published limits of an H100 SXM, in the form that XLA reads.
_H100_LIMITS = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": H100.shared_bytes,
    "shared_memory_per_core": 228 * 2**10,
    "core_count": H100.multiprocessors,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "memory_bandwidth": 3352 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 10**9,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "cuda_compute_capability": "{ major: 9 }",
}


def annealers(matrices: Sequence[str] = ("A1", "A2", "A3")) -> Iterator[tuple[str, aj.Annealer]]:
    """All nine methods, the generalized ones with each matrix."""
    for name, method in METHODS.items():
        keywords: dict[str, Any] = {"step_size": 0.02, "energy": 1.0}
        keywords |= {"threshold": 1.0} if "threshold" in method.keywords else {}
        for matrix in matrices if "matrix" in method.keywords else [""]:
            yield (
                f"{name} {matrix}".strip(),
                method(**keywords, **({"matrix": matrix} if matrix else {})),
            )


def loop_of(fun: Any, start: Any, annealer: aj.Annealer, **options: Any) -> Loop:
    """A run's loop, with nothing compiled."""
    return Ensemble.start(
        Problem(fun, start, **options), annealer, numbers=[0], shapes_only=True
    ).loop


def traced_chunk(loop: Loop, fused: bool, sharding: Any = None, lanes: int = 4096) -> Any:
    """One backend's chunk for an H100, ready to lower."""

    def shaped(leading: tuple, buffer: Any, last: tuple = ()) -> Any:
        return jax.ShapeDtypeStruct(
            (*leading, *buffer.shape, *last), buffer.dtype, sharding=sharding
        )

    state, constants, rows = (loop.source.with_role(role) for role in ("state", "constant", "row"))
    counts = [
        jax.ShapeDtypeStruct(shape, np.int32, sharding=sharding)
        for shape in [(8,), (), (), (lanes,)]
    ]
    chunk = Chunk([shaped((), b) for b in constants], [shaped((8,), b) for b in rows], *counts)
    carry = Carry(
        [shaped((), b, (lanes,)) for b in state], [shaped((3,), b, (lanes,)) for b in loop.outputs]
    )
    take = partial(gpu.take_chunk, loop, H100) if fused else partial(scan.take_chunk, loop, False)
    return jax.jit(take, donate_argnums=1).trace(chunk, carry)


def check_methods() -> bool:
    """With one thread for each replica, no method spills a register."""
    rows = []
    for name, annealer in annealers():
        code = assembly.assemble(
            gpu.compiler(loop_of(ALPINE.fun, ALPINE.start, annealer)).kernel(None).ptx
        )
        figures = code.registers, code.spilled_bytes, len(assembly.step_instructions(code))
        rows.append([name, *(f"{each:,}" for each in figures), verdict(not code.spilled_bytes)])
    return report(
        ["Alpine-12 for sm_90", "registers", "bytes spilled", "instructions a step", ""], rows
    )


def check_workloads() -> bool:
    """Each workload's kernel for an H100 assembles without spills."""
    jobs = itertools.product(WORKLOADS + LARGER_WORKLOADS, (2**8, 2**12, 2**20))
    columns = [
        "replicas",
        "threads a replica",
        "arrays in",
        "registers",
        "bytes spilled",
        "s to write and assemble",
    ]
    return report(["for sm_90", *columns, ""], list(itertools.starmap(_workload_row, jobs)))


def _workload_row(workload: Workload, replicas: int) -> list[str]:
    source = gpu.compiler(loop_of(workload.fun, workload.start, workload.annealer())).source()
    started, compiler = time.perf_counter(), GpuCompiler(lambda: source)
    layout = compiler.choose(replicas, H100)
    code = assembly.assemble(compiler.kernel(layout).ptx)
    seconds = time.perf_counter() - started
    place = (
        "registers" if layout is None else "shared memory" if layout.in_shared else "global memory"
    )
    figures = (
        f"{replicas:,}",
        layout.team if layout else 1,
        place,
        code.registers,
        code.spilled_bytes,
    )
    return [workload.name, *map(str, figures), f"{seconds:.1f}", verdict(not code.spilled_bytes)]


def check_launch() -> bool:
    """XLA's CUDA compiler accepts the launch, and updates the state in place."""
    limits = " ".join(f"{name}: {value}" for name, value in _H100_LIMITS.items())
    versions = "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 13 }"
    target = f'gpu_device_info {{ {limits} }} platform_name: "CUDA" {versions}'
    target += ' device_description_str: "NVIDIA H100 80GB HBM3"'
    card = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    rows, sharding = [], NamedSharding(Mesh(np.array(card.devices), ("lanes",)), PartitionSpec())
    for workload in ALPINE, LARGER_WORKLOADS[0]:
        loop = loop_of(workload.fun, workload.start, workload.annealer(), record={"trace": "value"})
        text = (
            traced_chunk(loop, True, sharding)
            .lower()
            .compile({"xla_gpu_autotune_level": 0})
            .as_text()
        )
        rows.append([workload.name, verdict("xla.gpu.ptx" in text and " copy(" not in text)])
    return report(["compiled by XLA for an H100", ""], rows)
