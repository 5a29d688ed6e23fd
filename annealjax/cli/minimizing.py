"""`annealjax minimize`: a box and a start as people type them, and the result as text or JSON."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from annealjax.optimize.minimize import minimize
from annealjax.optimize.results import OptimizeResult
from annealjax.study.user_code import UserCode


def run(
    reference: str,
    bounds: list[str],
    x0: str | None,
    dimension: int | None,
    options: dict[str, Any],
) -> OptimizeResult:
    """Minimise the function that `file.py:name` names."""
    box = [_pair(text) for option in bounds for text in _items(option)]
    start = [_number("--x0", text) for text in _items(x0 or "")]
    if not box and not start:
        raise ValueError("give --bounds LOW:HIGH, --x0, or both")
    dimension = dimension or max(len(box), len(start))
    where = {"bounds": _spread("--bounds", box, dimension), "x0": _spread("--x0", start, dimension)}
    code = UserCode(Path.cwd())
    # Standard output is for the result alone, whatever the user's file prints.
    with code.blaming(), contextlib.redirect_stdout(sys.stderr):
        return minimize(code.function(reference), **where, **options)


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _pair(text: str) -> tuple[float, float]:
    if text.count(":") != 1:
        raise ValueError(f"--bounds takes LOW:HIGH, such as -5:5 or 0:, got {text!r}")
    low, high = text.split(":")
    return _number("--bounds", low or "-inf"), _number("--bounds", high or "inf")


def _number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} in {option} is not a number") from None


def _spread(option: str, items: list, dimension: int) -> list | None:
    if len(items) not in (0, 1, dimension):
        raise ValueError(
            f"{option} has {len(items)} entries, but there are {dimension} coordinates"
        )
    return items * (dimension // len(items)) if items else None


def as_text(result: OptimizeResult) -> str:
    """The best point, why the search ended, and the values of the next minima."""
    lines = {
        "fun": f"{result.fun:.12g}",
        "x": ", ".join(f"{coordinate:.10g}" for coordinate in result.x),
        "ended": result.message,
        "effort": f"{result.nit:,} cycles, {result.nfev:,} evaluations",
        "minima": ", ".join(f"{value:.6g}" for value in result.funl[:8]),
    }
    return "\n".join(f"{name:<7}{text}" for name, text in lines.items())


def as_json(result: OptimizeResult) -> str:
    """Every field. JSON has no infinity, so a value that is not finite is null."""
    fields = {name: np.asarray(value).tolist() for name, value in result.items()}
    return json.dumps(fields | {"fun": result.fun if np.isfinite(result.fun) else None})
