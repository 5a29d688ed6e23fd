"""LLVM's modules, for one compilation at a time. LLVM loads on first use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llvmlite.binding import ContextRef, ModuleRef, TargetMachine

_LOCK = threading.Lock()


@contextmanager
def compiling(text: str, machine: "TargetMachine") -> Iterator[tuple["ModuleRef", "ContextRef"]]:
    """Some IR as a module for a machine. Its context is its own, so nothing outlives it."""
    from llvmlite import binding

    context = binding.create_context()
    with _LOCK, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # LLVM's scheduler would undo the order of our passes. The option is the whole process's.
        binding.set_option("", "-enable-misched=false")
        try:
            yield module, context
        finally:
            binding.set_option("", "-enable-misched=true")


def optimize(module: "ModuleRef", machine: "TargetMachine") -> None:
    """LLVM's usual passes, without vectorising."""
    from llvmlite import binding

    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = options.loop_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
