"""The host CPU, and machine code for it."""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from annealjax.compiler.llvm import modules

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine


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
        features = _listed(self.features)
        return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16

    @property
    def unsupported_reason(self) -> str | None:
        """Why the kernel cannot run here, if it cannot."""
        if self.architecture == "aarch64" or {"+avx2", "+fma"} <= _listed(self.features):
            return None
        return "this processor has neither AVX2 nor NEON"


@cache
def _listed(features: str) -> frozenset[str]:
    return frozenset(features.split(","))


@cache
def host() -> Processor:
    """The processor that this program runs on."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def compile_object(text: str, processor: Processor) -> bytes:
    """The object code of some LLVM IR. It holds no address, so any process can load it."""
    machine = _machine(processor)
    # The program is already simplified and ordered, so only LLVM's code generator runs.
    with modules.compiling(text, machine) as (module, _):
        return machine.emit_object(module)


class Loaded:
    """Object code in executable memory, which is freed with this object."""

    def __init__(self, code: bytes, processor: Processor) -> None:
        from llvmlite import binding

        empty = binding.parse_assembly("", binding.create_context())
        self._engine = binding.create_mcjit_compiler(empty, _machine(processor))
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        # LLVM reads the bytes in place.
        self._code = code

    def address(self, function: str) -> int:
        """Where a function starts."""
        return self._engine.get_function_address(function)


def _machine(processor: Processor) -> "TargetMachine":
    from llvmlite import binding

    target = binding.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, opt=2, jit=True)
