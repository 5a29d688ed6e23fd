"""What NVIDIA's assembler makes of a kernel. It needs no card."""

import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

ARCHITECTURES = ("sm_75", "sm_80", "sm_89", "sm_90", "sm_120")


class Assembled(NamedTuple):
    """The assembler's report, and the machine code."""

    registers: int
    spilled_bytes: int
    binary: bytes


def tool(name: str) -> str | None:
    """One of CUDA's programs, from NVIDIA's Python packages or else on the PATH."""
    packaged = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    return shutil.which(name, path=packaged) or shutil.which(name)


def _run(name: str, *options: str | Path) -> str:
    done = subprocess.run([str(tool(name)), *options], capture_output=True, text=True)
    if done.returncode:
        raise ValueError(f"{name} failed: {done.stderr}")
    return done.stdout + done.stderr


def assemble(ptx: bytes, architecture: str = "sm_90") -> Assembled:
    """Assemble PTX for a card."""
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_bytes(ptx)
        report = _run("ptxas", "-v", f"-arch={architecture}", source, "-o", binary)
        registers = max(map(int, re.findall(r"Used (\d+) registers", report)))
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        return Assembled(registers, spilled, binary.read_bytes())


def step_instructions(code: Assembled) -> list[str]:
    """The opcodes that an unrolled kernel runs in a step that meets no rare case."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(code.binary)
        listing = _run("nvdisasm", "-c", Path(folder, "kernel.cubin"))
    instructions, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(instructions)
        elif found := re.match(
            r"\s+/\*[0-9a-f]+\*/\s+(@\S+ )?(\w+)\S* ?(!?U?P\d)?(?:.*`\((\S+)\))?", line
        ):
            instructions.append((found[2], bool(found[1] or found[3]), found[4]))
    branches = {
        i: labels[x[2]] for i, x in enumerate(instructions) if x[0] == "BRA" and x[2] in labels
    }
    last, first = max(branches.items(), key=lambda jump: jump[0] - jump[1])
    # Rare cases only ever add instructions, so the usual path is the shortest.
    paths: dict[int, list[str]] = {first: []}
    for i in range(first, last):
        opcode, is_conditional, _ = instructions[i]
        onward = [branches[i]] if branches.get(i, 0) > i else []
        onward += [i + 1] if is_conditional or opcode != "BRA" else []
        for target in onward if i in paths else ():
            if target not in paths or len(paths[i]) + 1 < len(paths[target]):
                paths[target] = [*paths[i], opcode]
    return [*paths[last], "BRA"]
