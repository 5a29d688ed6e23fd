"""Every kind of run beside plain JAX: seconds for a first and a second call, and memory."""

import multiprocessing
import resource
import sys

import jax

import annealjax as aj
from benchmarks.cases import CASES
from benchmarks.timing import print_table, published, seconds

TOOLS = ("plain", "auto", "fused", "scan")


def measure(name: str, tool: str) -> tuple[float, float, float]:
    """In a new process: the first call, the best of the next two, and the megabytes added."""
    case = CASES[name]
    jax.config.update("jax_enable_x64", case.wide)
    jax.block_until_ready(jax.jit(lambda x: x + 1)(0))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    job = case.plain() if tool == "plain" else case.ours(tool)
    first, *again = (seconds(job) for _ in range(3))
    return first, min(again), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3


def row(name: str, pool: "multiprocessing.pool.Pool") -> list[str]:
    """One case."""
    plain, auto, *backends = (pool.apply(measure, (name, tool)) for tool in TOOLS)
    return [
        name,
        f"{plain[0]:.2f} / {plain[1]:.3f}",
        f"{auto[0]:.2f} / {auto[1]:.3f}",
        f"{plain[0] / auto[0]:.1f}× / {plain[1] / auto[1]:.1f}×",
        " / ".join(f"{each[0]:.2f}" for each in backends),
        f"{plain[2]:.0f} / {auto[2]:.0f}",
    ]


@published("breadth")
def main() -> None:
    """Measure every case, or those whose names contain one of the arguments."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([aj.sweep.__module__, aj.anneal.__module__, "benchmarks.cases"])
    names = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    with context.Pool(1, maxtasksperchild=1) as pool:
        rows = [row(name, pool) for name in names]
    header = ["plain, s", "annealjax, s", "lead", "first call, fused / scan", "MB, plain / ours"]
    print_table(["first call / second", *header], rows)


if __name__ == "__main__":
    main()
