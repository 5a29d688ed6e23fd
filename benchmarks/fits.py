"""Whole fits with no target, one at a time and many at once, beside differential evolution."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import optimize

import annealjax as aj
from benchmarks import timing
from benchmarks.models import DAMPED_SINE, HELD_OUT, TUNING, Fit

SEEDS, CURVES, LOOPED = 7, 500, 100

Solver = Callable[[np.ndarray, int], float]
"""From the data and a seed to the lowest misfit."""


def ours(fit: Fit, data: np.ndarray, seed: int) -> float:
    """With every default."""
    return aj.minimize(fit.misfit, fit.bounds, args=(data,), rng=seed).fun


def default_evolution(fit: Fit) -> Solver:
    """As most people call it, though on a compiled function."""
    misfit = jax.jit(fit.misfit)

    def solve(data: np.ndarray, seed: int) -> float:
        with jax.enable_x64(True):
            held = jax.device_put(data)
            return optimize.differential_evolution(
                lambda x: np.fmin(float(misfit(x, held)), 1e300), fit.bounds, rng=seed
            ).fun

    return solve


def evolution(fit: Fit) -> Solver:
    """At its fastest: a compiled generation at a time, and a polish with exact gradients."""
    batch = jax.jit(jax.vmap(fit.misfit, (1, None)))
    both = jax.jit(jax.value_and_grad(fit.misfit))

    def solve(data: np.ndarray, seed: int) -> float:
        with jax.enable_x64(True):
            held = jax.device_put(data)
            found = optimize.differential_evolution(
                lambda columns: np.nan_to_num(batch(columns, held), nan=1e300),
                fit.bounds,
                vectorized=True,
                updating="deferred",
                polish=False,
                rng=seed,
            )
            polished = optimize.minimize(
                lambda x: jax.device_get(both(x, held)), found.x, jac=True, bounds=fit.bounds
            )
        return min(found.fun, polished.fun)

    return solve


def timed(solve: Callable[..., Any], data: np.ndarray, seed: int) -> tuple[Any, float]:
    """What a solver gives, and its seconds."""
    started = time.perf_counter()
    return solve(data, seed), time.perf_counter() - started


def near_truth(fit: Fit, data: np.ndarray, truth: Any) -> float:
    """The minimum below the true parameters, by another method than either side's."""
    with jax.enable_x64(True):
        residuals = jax.jit(lambda x: fit.model(x, fit.times) - data)
        box = optimize.Bounds(*np.transpose(fit.bounds))
        return 2 * optimize.least_squares(residuals, truth, bounds=box, x_scale="jac").cost


def is_right(found: Any, reference: Any) -> Any:
    """Whether a misfit is within a thousandth of the reference's."""
    return found <= 1.001 * reference


def one_at_a_time(name: str, fit: Fit) -> np.ndarray:
    """Print a fit's row, and give our lead over each rival; NaN unless both are mostly right."""
    data = fit.data(np.random.default_rng(1))[0]
    solvers = partial(ours, fit), default_evolution(fit), evolution(fit)
    runs = np.array([[timed(each, data, seed) for each in solvers] for seed in range(SEEDS + 1)])
    right = is_right(runs[1:, :, 0], near_truth(fit, data, fit.truth)).sum(axis=0)
    seconds = np.median(runs[1:, :, 1], axis=0)
    timing.print_row([name, *(f"{1e3 * t:.0f} ({n})" for t, n in zip(seconds, right, strict=True))])
    return np.where(np.minimum(right[0], right[1:]) > SEEDS / 2, seconds[1:] / seconds[0], np.nan)


def many_at_once() -> None:
    """One call for all the curves, and a loop over the first of them, scaled up."""
    fit, rng = DAMPED_SINE, np.random.default_rng(1)
    truths = rng.uniform([0.5, 0.05, 1, -3], [4, 1, 19, 3], (CURVES, 4))
    curves, looped = fit.data(rng, truths), evolution(fit)
    batch = partial(timed, lambda rows, seed: ours(fit, aj.Each(rows), seed), curves)
    looped(curves[0], 0), batch(0)
    theirs, seconds = np.array([timed(looped, curve, 0) for curve in curves[:LOOPED]]).T
    mine, own = sorted(map(batch, range(1, 4)), key=lambda run: run[1])[1]
    references = np.array([near_truth(fit, *pair) for pair in zip(curves, truths, strict=True)])
    print(
        f"With `Each`, {CURVES} damped sines take {own:.2f} s, and "
        f"{is_right(mine, references).sum()} are right. A loop of DE at its fastest takes "
        f"**{CURVES * seconds.mean() / own:.0f}×** as long, and gets "
        f"{is_right(theirs, references[:LOOPED]).sum()} of its {LOOPED} right."
    )


@timing.published("fits")
def main() -> None:
    """Time every fit, or those whose names contain one of the arguments."""
    for title, group in {"tuned on": TUNING, "held out": HELD_OUT}.items():
        chosen = [n for n in group if any(word in n for word in sys.argv[1:] or [""])]
        if chosen:
            header = [
                f"{title}: ms (right, of {SEEDS})",
                "`minimize`",
                "DE, defaults",
                "DE, fastest",
            ]
            timing.print_header(header)
            leads = np.log([one_at_a_time(name, group[name]) for name in chosen])
            timing.print_row(
                ["**lead**", "", *(f"**{x:.1f}×**" for x in np.exp(np.nanmean(leads, 0)))]
            )
            print()
    many_at_once()


if __name__ == "__main__":
    main()
