"""What can be learnt about the GPU backends on a machine that has no GPU."""

import math
import os
import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from annealjax.engine import table
from annealjax.engine.backends import choice, sharded
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.plan import Plan, plan_for

# The published limits of an H100 SXM, in the form that XLA reads.
_H100 = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "core_count": 132,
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


class Interpreted(sharded.FusedGpu):
    """The GPU backend, with its kernel run by Pallas's interpreter."""

    interpret = True


@contextmanager
def interpreting() -> Iterator[None]:
    """Make `backend="fused"` mean the interpreted GPU kernel."""
    usual = choice.backend_class

    def backend_class(chosen: choice.Choice) -> Any:
        return Interpreted if chosen.backend == "fused" else usual(chosen)

    with mock.patch.object(choice, "backend_class", backend_class):
        yield


def _plan(ensemble: Ensemble) -> Plan:
    return plan_for(ensemble.simulation, ensemble.replicas, ensemble.cells)


def _chunk(
    kind: Any, ensemble: Ensemble, platform: str, careful: bool = False
) -> tuple[Any, tuple]:
    """A backend's chunk for one device, and arguments for it."""
    simulation, replicas = ensemble.simulation, ensemble.replicas
    plan = _plan(ensemble)
    rows = table.tabulate(simulation.annealer, np.int32(0), plan.window, plan.recipe)
    cells, slots = np.zeros(ensemble.lanes, np.int32), np.zeros(plan.window, np.int32)
    arguments = simulation, cells, rows, slots, (np.int32(0), np.int32(1)), replicas
    return jax.jit(kind.chunk(plan, 4, platform, careful)), arguments


def lower(kind: Any, ensemble: Ensemble, platform: str, careful: bool = False) -> str:
    """A backend's chunk as StableHLO for "cuda" or "tpu"."""
    chunk, arguments = _chunk(kind, ensemble, platform, careful)
    return chunk.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def row_size(ensemble: Ensemble) -> int:
    """How many coefficients the table holds for one step."""
    buffers = _plan(ensemble).loop.buffers
    return sum(math.prod(buffer.shape) for buffer in buffers if buffer.role == "row")


class Compiled(NamedTuple):
    """What the CUDA assembler made of a kernel. The last three count within the step loop."""

    registers: int
    spilled_bytes: int
    instructions: int
    loads: int
    stores: int


_COMPILED: dict[Plan, Compiled] = {}


def compile_for_h100(ensemble: Ensemble) -> Compiled:
    """Compile the fused kernel for an H100, and read the assembler's report and its code."""
    # Mosaic writes a kernel out only the first time that it sees it, and A2 and A3 share one.
    plan = _plan(ensemble)
    if plan not in _COMPILED:
        _COMPILED[plan] = _compile(ensemble)
    return _COMPILED[plan]


def _compile(ensemble: Ensemble) -> Compiled:
    chunk, arguments = _chunk(sharded.FusedGpu, ensemble, "gpu")
    on_card = NamedSharding(Mesh(np.array([_h100()]), ("lanes",)), PartitionSpec())
    types = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_card), arguments
    )
    with (
        tempfile.TemporaryDirectory() as dump,
        mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_TO=dump),
    ):
        chunk.lower(*types).compile({"xla_gpu_autotune_level": 0})
        report, code = _assemble(next(Path(dump).glob("*.ptx")))
    registers = re.findall(r"Used (\d+) registers", report)
    spills = re.findall(r"(\d+) bytes spill", report)
    path = _step_loop(code)
    loads, stores = (
        sum(bool(re.match(f"U?{kind}[GLS]\\b", x)) for x in path) for kind in ("LD", "ST")
    )
    return Compiled(int(registers[-1]), sum(map(int, spills)), len(path), loads, stores)


def _h100() -> Any:
    limits = " ".join(f"{name}: {value}" for name, value in _H100.items())
    versions = "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 13 }"
    target = f'gpu_device_info {{ {limits} }} platform_name: "CUDA" {versions}'
    target += ' device_description_str: "NVIDIA H100 80GB HBM3"'
    return topologies.get_topology_desc(
        "h100", "cuda", target_config=target, topology="1x1x1"
    ).devices[0]


def _assemble(ptx: Path) -> tuple[str, str]:
    """The assembler's report, and the disassembled machine code."""
    tools, binary = (
        Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin"),
        ptx.with_suffix(".cubin"),
    )
    options: dict[str, Any] = {"check": True, "capture_output": True, "text": True}
    report = subprocess.run([tools / "ptxas", "-v", "-arch=sm_90a", ptx, "-o", binary], **options)
    return report.stderr, subprocess.run([tools / "nvdisasm", "-c", binary], **options).stdout


def _step_loop(code: str) -> list[str]:
    """The opcodes from the longest backward branch's target to that branch."""
    opcodes: list[str] = []
    labels, loops = {}, []
    for line in code.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(
            r"\s+/\*[0-9a-f]+\*/\s+(?:@\S+ )?(\w+)(?:.*`\((\S+)\))?", line
        ):
            opcodes.append(instruction[1])
            if instruction[1] == "BRA" and instruction[2] in labels:
                loops.append(opcodes[labels[instruction[2]] :])
    return max(loops, key=len)
