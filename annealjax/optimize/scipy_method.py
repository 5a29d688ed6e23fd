"""Letting `minimize` serve as the `method=` of `scipy.optimize.minimize`."""

import functools
import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from annealjax.optimize.results import OptimizeResult
from annealjax.optimize.task import box_and_start


def also_a_scipy_method(function: Callable[..., OptimizeResult]) -> Callable[..., OptimizeResult]:
    """scipy passes the start where we take the bounds, and always names `hessp`."""

    @functools.wraps(function)
    def either(fun: Any, *positional: Any, **keywords: Any) -> OptimizeResult:
        if "hessp" not in keywords:
            return function(fun, *positional, **keywords)
        from scipy.optimize import OptimizeWarning

        for name in ("hess", "hessp"):
            if keywords.pop(name, None):
                warnings.warn(f"minimize does not use {name}", RuntimeWarning, stacklevel=3)
        # With jac=True, scipy wraps the function in a cache that JAX cannot trace.
        if getattr(keywords.get("jac"), "__self__", None) is fun:
            fun, keywords["jac"] = vars(fun)["fun"], True
        prints = keywords.pop("disp", False)
        for name in sorted(keywords.keys() - inspect.signature(function).parameters):
            del keywords[name]
            warnings.warn(f"minimize has no option {name!r}", OptimizeWarning, stacklevel=3)
        keywords |= dict(zip(["x0"], positional, strict=False))
        result = function(fun, **keywords | _in_our_terms(keywords))
        if prints:
            print(result)
        return result

    return either


def called(callback: Callable[..., Any], progress: OptimizeResult) -> Any:
    """What a callback returns. It may want its argument under scipy's name."""
    return (
        callback(intermediate_result=progress) if _takes_results(callback) else callback(progress)
    )


def _takes_results(callback: Callable[..., Any]) -> bool:
    with suppress(ValueError):
        return list(inspect.signature(callback).parameters) == ["intermediate_result"]
    return False


def _in_our_terms(keywords: dict[str, Any]) -> dict[str, Any]:
    """scipy's methods clip the start, pass a callback just x, and ignore what that returns."""
    changes, callback = {}, keywords.get("callback")

    def watch(progress: OptimizeResult) -> None:
        called(callback, progress if _takes_results(callback) else progress.x)  # type: ignore[arg-type]

    if keywords.get("bounds") is not None and keywords.get("x0") is not None:
        layout, box, start = box_and_start(keywords["bounds"], keywords["x0"])
        changes["x0"] = layout.unflatten(start.clip(*box or ()))
    return changes | ({"callback": watch} if callable(callback) else {})
