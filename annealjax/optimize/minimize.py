"""`minimize`: one call, in scipy's conventions."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.optimize import OptimizeResult

from annealjax import checks
from annealjax.engine import noise
from annealjax.optimize.ledger import Ending, Ledger, Stop
from annealjax.optimize.minima import Minima
from annealjax.optimize.search import Effort, Search
from annealjax.optimize.task import Task, prepare

_PATIENCE, _PATIENCE_FOR_A_TARGET = 12, 48


def _also_a_scipy_method(function: Callable[..., OptimizeResult]) -> Callable[..., OptimizeResult]:
    """scipy passes the start where we take the bounds, and always names its constraints."""

    @functools.wraps(function)
    def either(fun: Any, *positional: Any, **keywords: Any) -> OptimizeResult:
        if "constraints" not in keywords:
            return function(fun, *positional, **keywords)
        if keywords.pop("constraints"):
            raise ValueError("minimize takes bounds but no constraints; add a penalty to fun")
        derivatives = {name: keywords.pop(name, None) for name in ("jac", "hess", "hessp")}
        for name in filter(derivatives.get, derivatives):
            message = f"minimize does not use {name}, because JAX differentiates fun"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        # With jac=True, scipy wraps the function in a cache that JAX cannot trace.
        if getattr(derivatives["jac"], "__self__", None) is fun:
            fun = functools.partial(_first_result, vars(fun)["fun"])
        return function(fun, **dict(zip(["x0"], positional, strict=False)), **keywords)

    return either


def _first_result(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)[0]


@_also_a_scipy_method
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
) -> OptimizeResult:
    """Find the global minimum of a JAX function. It also serves as scipy's `method=`.

    Args:
        fun: `fun(x, *args)`, any JAX function from an array or pytree to a number.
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

    Returns:
        `x`, `fun`, `success`, `status`, `message`, `nit`, `nfev` and `njev` as in scipy, and the
        distinct minima that were found, best first, as `xl` and `funl`.
    """
    started = time.perf_counter()
    seconds = np.inf if max_time is None else float(checks.positive("max_time", max_time))
    goal = -np.inf if target is None else float(checks.finite("target", target))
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
        task = prepare(fun, bounds, x0, args)
        watch = functools.partial(
            _watch, task, callback, cycles, jax.enable_x64.value, callers_state
        )
        ledger = Ledger(task.space.start, goal, started, seconds, watch)
        with jax.enable_x64(task.is_wide):
            ending, found = _finish(Search(task.terrain, task.space, effort, generator, ledger))
    return _result(task, ledger, ending, found)


def _patience(patience: Any, target: Any, max_time: Any) -> float:
    if patience is not None:
        return checks.count("patience", patience)
    if target is None:
        return _PATIENCE
    return _PATIENCE_FOR_A_TARGET if max_time is None else np.inf


def _generator(rng: Any) -> np.random.Generator:
    if isinstance(rng, np.random.RandomState):
        rng = rng.randint(2**31, size=4)
    try:
        return np.random.default_rng(
            np.array(noise.key_words(rng)) if isinstance(rng, jax.Array) else rng
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"rng must be a seed, a NumPy generator or a JAX key, got {rng!r}"
        ) from None


def _watch(
    task: Task, callback: Any, cycles: float, x64: bool, errors: Any, ledger: Ledger
) -> None:
    """After a cycle, run the callback under the caller's own settings."""
    if callback is not None:
        try:
            with jax.enable_x64(x64), np.errstate(**errors):
                answer = callback(_progress(task, ledger))
        except StopIteration:
            answer = True
        if np.shape(answer) == () and answer:
            raise Stop(Ending.CALLBACK)
    if ledger.cycles >= cycles:
        raise Stop(Ending.ITERATIONS)


def _finish(search: Search) -> tuple[Ending, Minima]:
    """Search and polish. Ctrl-C at any point leaves the best so far."""
    ledger = search.ledger
    try:
        try:
            search.run()
        except Stop as stop:
            ending = stop.ending
        if ledger.value == np.inf:
            return Ending.NOT_FINITE, ledger.candidates(0)
        if ending is Ending.UNBOUNDED:
            return ending, ledger.candidates(0)
        found = search.polished(wait_for_all=ending is Ending.STAGNATION)
    except KeyboardInterrupt:
        if ledger.value == np.inf:
            raise
        return Ending.INTERRUPT, ledger.candidates(1)
    return Ending.TARGET if ledger.value <= ledger.target else ending, found


def _progress(task: Task, ledger: Ledger) -> OptimizeResult:
    x, count = task.layout.unflatten(ledger.position.copy()), ledger.evaluations
    return OptimizeResult(x=x, fun=float(ledger.value), nit=ledger.cycles, nfev=count, njev=count)


def _result(task: Task, ledger: Ledger, ending: Ending, found: Minima) -> OptimizeResult:
    if len(found.values):
        ledger.position, ledger.value = found.positions[0], found.values[0]
    missed = ledger.value > ledger.target > -np.inf
    remarks = [
        ending.value,
        *["the target was not reached"] * int(missed),
        *["the search ran in float32, because fun does not take float64"] * (not task.is_wide),
    ]
    return OptimizeResult(
        _progress(task, ledger),
        success=ending in (Ending.TARGET, Ending.STAGNATION) and not missed,
        status=list(Ending).index(ending),
        message="; ".join(remarks),
        xl=task.layout.unflatten(found.positions),
        funl=found.values,
    )
