"""From LLVM IR to PTX. It is written for the oldest card, and compiled further for the real one."""

import os
import sys
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from annealjax.compiler.llvm import modules

if TYPE_CHECKING:
    from llvmlite.binding import ContextRef, ModuleRef

OLDEST_CAPABILITY = 7.5


@cache
def libdevice() -> Path | None:
    """CUDA's library of elementary functions, from NVIDIA's Python packages or a toolkit."""
    packaged = [folder for root in sys.path for folder in Path(root).glob("nvidia/*")]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_ROOT"), "/usr/local/cuda"]
    roots = [*packaged, *map(Path, filter(None, toolkits))]
    return next(filter(Path.is_file, (x / "nvvm/libdevice/libdevice.10.bc" for x in roots)), None)


def libdevice_digest() -> str:
    """A checksum of the library, parts of which become part of a kernel."""
    path = libdevice()
    return sha256(path.read_bytes() if path else b"").hexdigest()


def compile_ptx(text: str) -> bytes:
    """The PTX of a kernel, with what it calls of libdevice."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple("nvptx64-nvidia-cuda")
    machine = target.create_target_machine(f"sm_{10 * OLDEST_CAPABILITY:.0f}", "+ptx78")
    with modules.compiling(text, machine) as (module, context):
        if "@__nv_" in text and (path := libdevice()):
            _link(module, context, path)
        modules.optimize(module, machine)
        return machine.emit_assembly(module).encode()


def _link(module: "ModuleRef", context: "ContextRef", path: Path) -> None:
    """Take from a library only what the kernel calls."""
    from llvmlite import binding

    library = binding.parse_bitcode(path.read_bytes(), context)
    library.triple, library.data_layout = module.triple, module.data_layout
    _set_linkage(library, "linkonce_odr")
    module.link_in(library)
    _set_linkage(module, "internal")


def _set_linkage(module: "ModuleRef", linkage: str) -> None:
    for each in (*module.functions, *module.global_variables):
        if each.name != "kernel" and not each.is_declaration:
            each.linkage = linkage
