"""From LLVM IR to PTX. It is written for the oldest card, and compiled further for the real one."""

import os
import sys
from functools import cache
from pathlib import Path

from annealjax.compiler.llvm import LLVM_LOCK

OLDEST_CAPABILITY = 7.5
_TRIPLE = "nvptx64-nvidia-cuda"


@cache
def libdevice() -> Path | None:
    """CUDA's library of elementary functions, from NVIDIA's Python packages or a toolkit."""
    packaged = [folder for root in sys.path for folder in Path(root).glob("nvidia/*")]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_ROOT"), "/usr/local/cuda"]
    roots = [*packaged, *map(Path, filter(None, toolkits))]
    return next(filter(Path.is_file, (x / "nvvm/libdevice/libdevice.10.bc" for x in roots)), None)


def compile_ptx(text: str) -> bytes:
    """The PTX of a kernel, with what it calls of libdevice."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    architecture, context = f"sm_{10 * OLDEST_CAPABILITY:.0f}", binding.create_context()
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine(architecture, "+ptx78")
    with LLVM_LOCK, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
        if "@__nv_" in text and (path := libdevice()):
            library = binding.parse_bitcode(path.read_bytes(), context)
            library.triple, library.data_layout = module.triple, module.data_layout
            # The linker then takes only the functions that are called.
            for each in (*library.functions, *library.global_variables):
                if not each.is_declaration:
                    each.linkage = "linkonce_odr"
            module.link_in(library)
            for each in (*module.functions, *module.global_variables):
                if each.name != "kernel" and not each.is_declaration:
                    each.linkage = "internal"
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.slp_vectorization = options.loop_vectorization = False
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_assembly(module).encode()
