"""A run under `jit`, and under `jit` of `vmap`, beside the plain call."""

import jax
import numpy as np

import annealjax as aj
from benchmarks import timing
from benchmarks.cases import CASES, Case
from benchmarks.workloads import WORKLOADS

ENERGIES = np.linspace(0.2, 0.4, 8, dtype=np.float32)
JOBS = {
    **{
        w.name: Case(w.fun, w.start, keywords={"step_size": w.step_size}, replicas=w.replicas)
        for w in WORKLOADS
    },
    "`gle` on Levy-9": Case(aj.objectives.levy, np.ones(9), aj.gle),
    "8 replicas of 100 steps": Case(replicas=8, steps=100),
    **{name: CASES[name] for name in ("trace", "10⁶ replicas", "likelihood", "38 atoms")},
    "an FFT, on `scan`": Case(lambda x: aj.objectives.ackley(jax.numpy.fft.fft(x).real), steps=300),
}


def row(name: str, case: Case) -> list[str]:
    """The `vmap` shares the same replicas among eight energies."""

    def run(energy: float, replicas: int) -> aj.Run:
        annealer = case.method(
            **{"step_size": 0.002} | case.keywords, energy=energy, start_temperature=0.3
        )
        options = {"steps": case.steps, "replicas": replicas, "record": case.record}
        return aj.anneal(case.fun, case.start, annealer, **options, progress=False)

    jitted = jax.jit(lambda energy: run(energy, case.replicas))
    mapped = jax.jit(jax.vmap(lambda energy: run(energy, case.replicas // len(ENERGIES))))
    jobs = {
        "plain": lambda: run(0.3, case.replicas),
        "jit": lambda: jitted(0.3),
        "vmap": lambda: mapped(ENERGIES),
    }
    plain, *others = timing.race(jobs, rounds=7).values()
    return [name, f"{1e3 * plain:.3g}", *(f"{each / plain:.2f}" for each in others)]


@timing.published("transformations")
def main() -> None:
    """Print a row for each job."""
    header = ["", "plain call, ms", "`jit` / plain", "`jit` of `vmap` / plain"]
    timing.print_table(header, [row(name, case) for name, case in JOBS.items()])


if __name__ == "__main__":
    main()
