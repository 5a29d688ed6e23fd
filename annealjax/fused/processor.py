"""The host CPU, and machine code for it. LLVM loads on first use, so a GPU run never needs it."""

from functools import cache
from typing import Any, NamedTuple


class Processor(NamedTuple):
    """What LLVM needs to know about a CPU."""

    triple: str
    name: str
    features: str

    @property
    def architecture(self) -> str:
        """'x86_64', 'aarch64', or a kind that the kernel does not support."""
        return self.triple.split("-")[0].replace("arm64", "aarch64")

    @property
    def vector_bytes(self) -> int:
        """The width of a register: AVX-512, AVX2 or NEON."""
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16

    @property
    def obstacle(self) -> str | None:
        """Why the kernel cannot run here, if it cannot."""
        if self.architecture == "aarch64" or {"+avx2", "+fma"} <= set(self.features.split(",")):
            return None
        return "this processor has neither AVX2 nor NEON"


@cache
def host() -> Processor:
    """The processor that this program runs on."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def compile_function(text: str, name: str, processor: Processor) -> tuple[int, Any]:
    """The address of a function in some LLVM IR, and the engine that keeps its code alive."""
    from llvmlite import binding

    # The scalar program is already simplified and ordered, so only LLVM's code generator runs.
    machine = binding.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name, features=processor.features, opt=2, jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(text), machine)
    # LLVM's scheduler would undo that order. The option is the whole process's, so it is put back.
    binding.set_option("", "-enable-misched=false")
    try:
        engine.finalize_object()
    finally:
        binding.set_option("", "-enable-misched=true")
    return engine.get_function_address(name), engine
