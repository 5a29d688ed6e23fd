"""`minimize`: one call, in scipy's conventions."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from annealjax import checks, noise
from annealjax.optimize import results
from annealjax.optimize.many import Many
from annealjax.optimize.plain import Gradient
from annealjax.optimize.results import OptimizeResult, Outcomes
from annealjax.optimize.scipy_method import also_a_scipy_method, called
from annealjax.optimize.solve import solve
from annealjax.optimize.state import Effort, Ending, Limits, SearchState, Stop
from annealjax.optimize.task import Given, prepare
from annealjax.problem import each

_PATIENCE, _PATIENCE_FOR_A_TARGET = 12, 48


@also_a_scipy_method
def minimize(
    fun: Callable[..., Any],
    bounds: Any = None,
    *,
    x0: Any = None,
    args: Any = (),
    constraints: Any = (),
    integrality: Any = None,
    rng: Any = None,
    target: float | None = None,
    max_time: float | None = None,
    callback: Callable[[OptimizeResult], Any] | None = None,
    maxiter: int | None = None,
    patience: int | None = None,
    tol: float = 0.0,
    replicas: int | None = None,
    maxfev: int | None = None,
    jac: Gradient = None,
) -> OptimizeResult:
    """Find the global minimum of a function. It also serves as scipy's `method=`.

    Args:
        fun: `fun(x, *args)`, from an array or pytree to a number. It is far faster to
            search if JAX can trace it.
        bounds: (low, high) pairs as in scipy, a dict of pairs, or a `Bounds`. None is open.
        x0: A start, which also sets the shape of `x`. Give this, `bounds`, or both.
        args: More arguments for `fun`. New values do not recompile. With an `Each` among them,
            there is one problem for each of its rows.
        constraints: scipy's `NonlinearConstraint`, `LinearConstraint` or `Bounds`, a dict as for
            `scipy.optimize.minimize`, or a list of these.
        integrality: Whether each coordinate must be a whole number.
        rng: A seed, a NumPy generator or a JAX key. One seed gives one result.
        target: Stop once the value is at or below this.
        max_time: Stop after about this many seconds, compilation included.
        callback: Called after each cycle with `x`, `fun`, `nit` and `nfev`. It may stop the
            search by returning True or raising `StopIteration`.
        maxiter: Stop after this many cycles.
        patience: How much evidence ends the search: so many more descents that reach the best
            value, or restarts in a row that find nothing lower. It is 12, or 48 with a target,
            and endless with both a target and `max_time`.
        tol: A gain of no more than this does not count as finding something lower.
        replicas: The size of the ensemble; by default 16 to 512, by the cost of `fun`.
        maxfev: Evaluate `fun` at no more than this many points.
        jac: The gradient of a `fun` that JAX cannot trace, or True if `fun` returns it too.

    Returns:
        `x`, `fun`, `success`, `status`, `message`, `nit`, `nfev` and `njev` as in scipy, and the
        distinct minima that were found, best first, as `xl` and `funl`. `traced` says whether
        JAX could trace `fun`. With constraints, `constr` and `constr_violation` say how far `x` is
        from meeting them. With an `Each`, fields gain a leading axis, and `xl` and `funl` go.
    """
    limits = Limits(
        time.perf_counter(),
        np.inf if max_time in (None, np.inf) else float(checks.positive("max_time", max_time)),
        -np.inf if target is None else float(checks.finite("target", target)),
        np.inf if maxfev is None else checks.count("maxfev", maxfev),
        np.inf if maxiter is None else checks.count("maxiter", maxiter),
    )
    effort = Effort(
        None if replicas is None else checks.count("replicas", replicas, minimum=8),
        _patience(patience, target, max_time),
        float(checks.non_negative("tol", tol)),
    )
    generator, watch = _generator(rng), _watcher(callback)
    with np.errstate(all="ignore"):
        task = prepare(Given(fun, bounds, x0, args, jac, constraints, integrality))
        if task.constraints:
            # The last evaluation is of the point that has been made feasible.
            limits = limits._replace(evaluations=max(1, limits.evaluations - 1))
        with jax.enable_x64(task.is_wide):
            if each.arrays_in(args):

                def report(outcomes: Outcomes) -> None:
                    watch(lambda: outcomes.progress(task))

                outcomes = Many(task, effort, limits, generator, report).run()
                return outcomes.final(task, limits.target)
            state = SearchState(
                task.space.start, limits, lambda now: watch(lambda: results.progress(task, now))
            )
            return results.final(task, state, solve(task, effort, generator, state))


def _patience(patience: Any, target: Any, max_time: Any) -> float:
    if patience is not None:
        return checks.count("patience", patience)
    if target is None:
        return _PATIENCE
    return _PATIENCE_FOR_A_TARGET if max_time is None else np.inf


def _generator(rng: Any) -> np.random.Generator:
    if isinstance(rng, np.random.RandomState):
        rng = rng.randint(2**31, size=4)
    if isinstance(rng, jax.Array):
        rng = np.array(noise.key_words(rng))
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(f"rng must be a seed, a generator or a JAX key, got {rng!r}") from None


def _watcher(callback: Any) -> Callable[[Callable[[], OptimizeResult]], None]:
    """What shows the callback some progress, under the settings that its caller has now."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, got {callback!r}")
    x64, errors = jax.enable_x64.value, np.geterr()

    def watch(progress: Callable[[], OptimizeResult]) -> None:
        try:
            with jax.enable_x64(x64), np.errstate(**errors):
                answer = callback is not None and called(callback, progress())
        except StopIteration:
            answer = True
        if np.shape(answer) == () and answer:
            raise Stop(Ending.CALLBACK)

    return watch
