"""`aj.anneal`, as users call it, beside plain JAX, BlackJAX and Diffrax in one run."""

import annealjax as aj
from benchmarks import peers, picture, timing
from benchmarks.workloads import WORKLOADS, Workload

# Each tool runs for a few tenths of a second, since all are linear in the step count.
STEPS = {"fused": 10_000, "scan": 1_000} | dict.fromkeys(peers.PEERS, 250)
BACKENDS = ("fused", "scan")


def ours(workload: Workload, backend: str, steps: int, seed: int = 0) -> timing.Job:
    """A whole call: tracing the objective, the start, the steps and the result."""
    return lambda: (
        aj.anneal(
            workload.fun,
            workload.start,
            workload.annealer(energy=0.3 + seed / 100),
            steps=steps,
            replicas=workload.replicas,
            key=seed,
            backend=backend,
            progress=False,
        ).best_value
    )


def measure(workload: Workload) -> dict[str, str]:
    """One column of the table."""
    jobs = {backend: ours(workload, backend, STEPS[backend]) for backend in BACKENDS}
    first = {backend: timing.seconds(jobs[backend]) for backend in BACKENDS}
    with timing.counting_compilations() as compilations:
        for backend in BACKENDS:
            ours(workload, backend, STEPS[backend] // 2, seed=1)()
    for peer in peers.PEERS:
        jobs[peer] = timing.fastest(peers.variants(peer, workload, STEPS[peer]))
    times = timing.race(jobs)
    rates = {name: workload.replicas * STEPS[name] / times[name] / 1e6 for name in jobs}
    best_peer = max(rates[peer] for peer in peers.PEERS)
    return {
        **{f"{name}, million replica-steps/s": f"{rate:.3g}" for name, rate in rates.items()},
        **{
            f"**{name} / fastest peer**": f"**{rates[name] / best_peer:.1f}×**" for name in BACKENDS
        },
        **{f"{name}, first call adds": f"{first[name] - times[name]:.1f} s" for name in BACKENDS},
        "compilations for new numbers": str(len(compilations)),
    }


def main() -> None:
    """Print the table."""
    columns = [measure(workload) for workload in WORKLOADS]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    with timing.published("throughput"):
        timing.print_table(["", *(workload.name for workload in WORKLOADS)], rows)
    picture.main()


if __name__ == "__main__":
    main()
