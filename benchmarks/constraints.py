"""`aj.minimize` on constrained problems whose optima are published."""

import numpy as np

import annealjax as aj
from benchmarks import timing
from benchmarks.designs import DESIGNS, Design

SEEDS, LIMIT = 5, 10.0


def outcome(design: Design, seed: int) -> tuple[float, float, float]:
    """The relative error, the violation and the seconds of a call with no target."""
    with timing.Stopwatch() as stopwatch:
        result = aj.minimize(
            design.cost,
            design.bounds,
            constraints=design.constraint,
            integrality=design.integrality,
            rng=seed,
            max_time=LIMIT,
        )
        return abs(result.fun / design.optimum - 1), result.constr_violation, stopwatch.wall


@timing.published("constraints")
def main() -> None:
    """Print the table."""
    timing.print_header(["", "optimum", "reached", "largest violation", "median s"])
    for name, design in DESIGNS.items():
        errors, violations, seconds = np.array([outcome(design, i) for i in range(SEEDS)]).T
        reached, worst = f"{(errors < 1e-6).sum()} of {SEEDS}", f"{violations.max():.0g}"
        timing.print_row(
            [name, f"{design.optimum:.7g}", reached, worst, f"{np.median(seconds):.2f}"]
        )


if __name__ == "__main__":
    main()
