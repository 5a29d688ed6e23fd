"""Letting `minimize` serve as the `method=` of `scipy.optimize.minimize`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from scipy.optimize import OptimizeResult


def also_a_scipy_method(function: Callable[..., OptimizeResult]) -> Callable[..., OptimizeResult]:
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
        prints = keywords.pop("disp", False)
        result = function(fun, **dict(zip(["x0"], positional, strict=False)), **keywords)
        if prints:
            print(result)
        return result

    return either


def _first_result(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)[0]
