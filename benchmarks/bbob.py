"""`aj.minimize` on the 24 noiseless BBOB functions, in 10 and in 40 dimensions."""

import sys

import bbobax
import jax
import numpy as np

import annealjax as aj
from benchmarks import timing

# The defaults were chosen on the instances 0 to 5.
INSTANCES, DIMENSIONS = (101, 102, 103), (10, 40)
SECONDS, PRECISION = 5.0, 0.01


def outcomes(problem: bbobax.BBOBProblem) -> list[tuple[float, float]]:
    """The error and the seconds on each instance, once the kernels are compiled."""

    def run(instance: int, seconds: float) -> tuple[float, float]:
        key = jax.random.key(instance)
        parameters = problem.sample(key)
        with timing.Stopwatch() as stopwatch:
            result = aj.minimize(
                lambda x, own: problem.evaluate(key, x, own).fitness,
                [problem.x_range] * problem.num_dims,
                args=(parameters,),
                rng=instance,
                target=PRECISION,
                max_time=seconds,
            )
            return result.fun, stopwatch.wall

    with jax.enable_x64(True):
        run(0, SECONDS)
        return [run(instance, SECONDS) for instance in INSTANCES]


def shown(results: list[tuple[float, float]]) -> str:
    """The median time if most were solved, and else the median error."""
    errors, seconds = np.array(results).T
    solved = (errors <= PRECISION).sum()
    middle = np.median(np.where(errors <= PRECISION, seconds, np.inf))
    figure = f"{middle:.2f} s" if middle < np.inf else f"error {np.median(errors):.2g}"
    return f"{solved} of {len(results)}, {figure}"


@timing.published("bbob")
def main() -> None:
    """Solve every function, or those whose names contain one of the arguments."""
    timing.print_header(["solved, median", *(f"{each}-D" for each in DIMENSIONS)])
    solved, longest = np.zeros((len(DIMENSIONS), len(INSTANCES)), int), 0.0
    for name, kind in bbobax.BBOB_PROBLEMS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            results = [outcomes(kind(num_dims=each)) for each in DIMENSIONS]
            timing.print_row([name.replace("_", " "), *map(shown, results)])
            solved += np.array(results)[..., 0] <= PRECISION
            longest = max(longest, np.array(results)[..., 1].max())
    timing.print_row(["**on each instance**", *(", ".join(map(str, row)) for row in solved)])
    print(f"\nWith `max_time={SECONDS:g}`, the longest call took {longest:.2f} s.")


if __name__ == "__main__":
    main()
