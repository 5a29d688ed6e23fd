"""`minimize`: one call, in scipy's conventions."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from annealjax import checks, noise
from annealjax.optimize import results
from annealjax.optimize.minima import Minima
from annealjax.optimize.plain import Gradient, PlainFunction
from annealjax.optimize.results import OptimizeResult
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.scipy_method import also_a_scipy_method, called
from annealjax.optimize.search import Search
from annealjax.optimize.sequential import SequentialSearch
from annealjax.optimize.state import Effort, Ending, Limits, SearchState, Stop
from annealjax.optimize.task import Task, prepare

_PATIENCE, _PATIENCE_FOR_A_TARGET = 12, 48
# With fewer evaluations than this, an ensemble would hardly finish its first descents.
_FEWEST_FOR_AN_ENSEMBLE = 10_000


@also_a_scipy_method
def minimize(
    fun: Callable[..., Any],
    bounds: Any = None,
    *,
    x0: Any = None,
    args: Any = (),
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
        args: More arguments for `fun`. New values do not recompile.
        rng: A seed, a NumPy generator or a JAX key. One seed gives one result.
        target: Stop once the value is at or below this.
        max_time: Stop after about this many seconds, compilation included.
        callback: Called after each cycle with `x`, `fun`, `nit` and `nfev`. It may stop the
            search by returning True or raising `StopIteration`.
        maxiter: Stop after this many cycles.
        patience: Stop after this many restarts in a row find nothing lower. It is 12, or 48
            with a target, and endless with both a target and `max_time`.
        tol: A gain of no more than this does not count as finding something lower.
        replicas: The size of the ensemble; by default 16 to 512, by the cost of `fun`.
        maxfev: Evaluate `fun` at no more than this many points.
        jac: The gradient of a `fun` that JAX cannot trace, or True if `fun` returns it too.

    Returns:
        `x`, `fun`, `success`, `status`, `message`, `nit`, `nfev` and `njev` as in scipy, and the
        distinct minima that were found, best first, as `xl` and `funl`. `traced` says whether
        JAX could trace `fun`.
    """
    started = time.perf_counter()
    limits = Limits(
        -np.inf if target is None else float(checks.finite("target", target)),
        np.inf if max_time in (None, np.inf) else float(checks.positive("max_time", max_time)),
        np.inf if maxfev is None else checks.count("maxfev", maxfev),
    )
    cycles = np.inf if maxiter is None else checks.count("maxiter", maxiter)
    effort = Effort(
        None if replicas is None else checks.count("replicas", replicas, minimum=8),
        _patience(patience, target, max_time),
        float(checks.non_negative("tol", tol)),
    )
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, got {callback!r}")
    generator, callers_state = _generator(rng), np.geterr()
    with np.errstate(all="ignore"):
        task = prepare(fun, bounds, x0, args, jac)
        watch = functools.partial(
            _watch, task, callback, cycles, jax.enable_x64.value, callers_state
        )
        state = SearchState(task.space.start, limits, started, watch)
        with jax.enable_x64(task.is_wide):
            ending, found = _finish(_search(task, effort, generator, state))
    return results.final(task, state, ending, found)


def _search(
    task: Task, effort: Effort, rng: np.random.Generator, state: SearchState
) -> Search | SequentialSearch:
    function = task.objective
    if isinstance(function, ScaledObjective):
        if state.evaluations_left() >= _FEWEST_FOR_AN_ENSEMBLE:
            return Search(function, task.space, effort, rng, state)
        function = PlainFunction.compiled(function.unscaled)
    return SequentialSearch(function, task.space, effort, rng, state)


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


def _watch(
    task: Task, callback: Any, cycles: float, x64: bool, errors: Any, state: SearchState
) -> None:
    """After a cycle, run the callback under the caller's own settings."""
    if callback is not None:
        try:
            with jax.enable_x64(x64), np.errstate(**errors):
                answer = called(callback, results.progress(task, state))
        except StopIteration:
            answer = True
        if np.shape(answer) == () and answer:
            raise Stop(Ending.CALLBACK)
    if state.cycles >= cycles:
        raise Stop(Ending.ITERATIONS)


def _finish(search: Search | SequentialSearch) -> tuple[Ending, Minima]:
    """Search and polish. Ctrl-C at any point leaves the best so far."""
    state = search.state
    try:
        try:
            search.run()
        except Stop as stop:
            ending = stop.ending
        if state.value == np.inf:
            return Ending.NOT_FINITE, state.candidates(0)
        if ending is Ending.UNBOUNDED:
            return ending, state.candidates(1)
        found = search.polished(wait_for_all=ending is Ending.STAGNATION)
    except Stop:
        # A limit cut the polishing short.
        found = state.candidates(1)
    except KeyboardInterrupt:
        if state.value == np.inf:
            raise
        return Ending.INTERRUPT, state.candidates(1)
    return Ending.TARGET if state.value <= state.target else ending, found
