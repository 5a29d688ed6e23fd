"""`aj.tune` beside random search and Optuna's TPE, and what a learned matrix and schedule gain."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optuna
from jax.flatten_util import ravel_pytree

import annealjax as aj
from annealjax.sweeps.statistics import wilson_interval
from annealjax.tuning.coordinates import Coordinates
from benchmarks import timing

ALPINE = {"fun": aj.objectives.alpine, "x0": np.full(12, 6.0), "steps": 50_000}
CHOI = {
    "fun": aj.objectives.choi,
    "x0": np.full(6, 1.7),
    "steps": 10_000,
    "bounds": (-np.pi, np.pi),
}
IN_REGION, NEAR_MINIMUM = {"within": 2.0}, {"below": -10.2, "on": "best_value"}
POOR = aj.gle(step_size=0.02, speed=3, energy=1, start_temperature=5, strength=4)
SEEDS, RUNS, FRESH = range(5), 1920, 2000
# Random search and TPE look this far to either side of the start, in `tune`'s own coordinates.
REACHES = (1.5, 3.0)


def rate(problem: dict, success: dict, annealer: aj.Annealer, replicas: int, key: int) -> float:
    """The success rate of one setting."""
    options = {"replicas": replicas, "key": key, "success": success, "progress": False}
    return aj.sweep(**problem, annealer=annealer, axes={}, **options)["success_rate"].item()


def many_parameters() -> tuple[aj.Annealer, list[str]]:
    """The poor start again, with a 3×3 block, a coupling and eight knots: 22 numbers."""
    steps = np.round(ALPINE["steps"] * np.linspace(0, 1, 8) ** 2)
    knots = aj.Knots(steps, [POOR.temperature(np.int32(step)) for step in steps])
    annealer = POOR.replace(temperature=knots, matrix=np.eye(3), coupling=[1, 0, 0])
    return annealer, ["temperature", "matrix", "coupling", "strength", "friction"]


def by_gradient(start: aj.Annealer, names: list[str], seed: int) -> aj.Annealer:
    """`tune` with its defaults, and as many replicas as the budget allows."""
    pairs = 3 if len(names) == 3 else 8
    options = {"replicas": RUNS // (20 * 2 * pairs), "key": seed, "progress": False}
    return aj.tune(**ALPINE, annealer=start, names=names, measure=IN_REGION, **options).annealer


def by_sampling(sampler: Any, reach: float, replicas: int) -> Callable[..., aj.Annealer]:
    """A search that tries settings one after another, and keeps the one that scored best."""

    def search(start: aj.Annealer, names: list[str], seed: int) -> aj.Annealer:
        coordinates = Coordinates(start.prepared(np.float32), names, ALPINE["steps"])
        centre, unravel = ravel_pytree(coordinates.start)

        def annealer(trial: Any) -> aj.Annealer:
            offsets = [trial.suggest_float(str(i), -reach, reach) for i in range(centre.size)]
            return start.replace(
                **jax.device_get(coordinates.natural(unravel(centre + np.array(offsets))))
            )

        def score(trial: Any) -> float:
            try:
                setting = annealer(trial)
            except ValueError:  # a matrix too extreme for float32
                return 0.0
            return rate(ALPINE, IN_REGION, setting, replicas, 1000 * seed + trial.number)

        study = optuna.create_study(direction="maximize", sampler=sampler(seed=seed))
        study.optimize(score, n_trials=RUNS // replicas)
        return annealer(study.best_trial)

    return search


@timing.published("searches")
def compare_searches() -> None:
    """Each search's fresh success rates over the seeds. The peers get their better reach."""
    samplers = {"random search": optuna.samplers.RandomSampler, "TPE": optuna.samplers.TPESampler}
    searches = {
        name: [by_sampling(s, reach, 16) for reach in REACHES] for name, s in samplers.items()
    }
    searches = {"`tune`": [by_gradient], **searches}
    rows = []
    for size, (start, names) in {
        3: (POOR, ["energy", "strength", "friction"]),
        22: many_parameters(),
    }.items():
        row = [str(size), f"{rate(ALPINE, IN_REGION, start, FRESH, 10**6):.2f}"]
        for variants in searches.values():
            rates = [
                [
                    rate(ALPINE, IN_REGION, search(start, names, seed), FRESH, 10**6)
                    for seed in SEEDS
                ]
                for search in variants
            ]
            best = max(rates, key=np.mean)
            row.append(f"{np.mean(best):.2f} ({min(best):.2f} to {max(best):.2f})")
        rows.append(row)
    timing.print_table(["parameters", "start", *searches], rows)


def learned_against_named(name: str, problem: dict, success: dict, base: aj.Annealer) -> list[str]:
    """The best of A1 to A4 under logarithmic cooling, and a block and schedule learned from it."""
    axes = {"matrix": ["A1", "A2", "A3", "A4"], "energy": np.geomspace(0.03, 10, 12)}
    axes["strength"] = np.geomspace(0.1, 30, 12)
    data = aj.sweep(
        **problem, annealer=base, axes=axes, replicas=128, success=success, progress=False
    )
    cells = data["success_rate"].stack(cell=list(axes))
    best = dict(zip(axes, cells.idxmax("cell").item(), strict=True))
    named = base.replace(**best)
    block = np.eye(2) if best["matrix"] in ("A1", "A4") else best["matrix"]
    options = {"replicas": 64, "iterations": 40, "knots": 6, "key": 1, "progress": False}
    names = ["temperature", "matrix", "strength"]
    tuned = aj.tune(
        **problem, annealer=named.replace(matrix=block), names=names, measure=success, **options
    )
    rates = [rate(problem, success, each, 4 * FRESH, 10**6) for each in (named, tuned.annealer)]
    intervals = [wilson_interval(each * 4 * FRESH, 4 * FRESH) for each in rates]
    texts = [
        f"{r:.3f} ({low:.3f} to {high:.3f})"
        for r, (low, high) in zip(rates, intervals, strict=True)
    ]
    return [name, best["matrix"], *texts]


def main() -> None:
    """Print both tables."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # A tenth of the usual steps, since at 50,000 the named matrices already always succeed.
    rows = [
        learned_against_named("Alpine-12", ALPINE | {"steps": 5000}, IN_REGION, POOR),
        learned_against_named(
            "U₀ in 6-D", CHOI, NEAR_MINIMUM, aj.gle(step_size=0.1, energy=1, start_temperature=5)
        ),
    ]
    with timing.published("learned"):
        timing.print_table(["landscape", "best named matrix", "its success", "learned"], rows)
    compare_searches()


if __name__ == "__main__":
    main()
