"""Launching PTX from inside `jit`. All that depends on XLA's undocumented custom call is here."""

from collections.abc import Sequence

import jax
from jax import Array

from annealjax.compiler.llvm.gpu.kernel import GpuKernel


def launch(
    kernel: GpuKernel,
    thread_blocks: int,
    operands: Sequence[Array],
    results: Sequence[jax.ShapeDtypeStruct],
    aliases: dict[int, int],
) -> Sequence[Array]:
    """The kernel takes a pointer to each operand and then to each result.

    `aliases` gives, for some operands, the result that starts with their contents.
    """
    code = kernel.ptx.decode().replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    settings = {
        "name": '"kernel"',
        "kernel_type": '"ptx"',
        "kernel_data": f'"{code.expandtabs(1)}"',
        **{"grid_x": thread_blocks, "grid_y": 1, "grid_z": 1},
        **{"block_x": kernel.threads, "block_y": 1, "block_z": 1},
        "shared_mem_bytes": kernel.shared_bytes,
    }
    config = "{" + ", ".join(f"{name} = {value}" for name, value in settings.items()) + "}"
    call = jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx",
        results,
        input_output_aliases=aliases,
        custom_call_api_version=2,
        legacy_backend_config=config,
    )
    return call(*operands)
