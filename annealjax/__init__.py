"""Ensembles of Langevin simulated annealing in JAX.

Each public name loads when it is first used, so that the command line starts without JAX, and a
run without xarray or matplotlib. `__init__.pyi` lists the names, for this module and for editors.
"""

import ast
import importlib
from pathlib import Path
from typing import Any

_MODULES = {
    alias.name: node.module
    for node in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'annealjax' has no attribute {name!r}")
    module = importlib.import_module(f".{_MODULES[name] or name}", __name__)
    return getattr(module, name) if _MODULES[name] else module


def __dir__() -> list[str]:
    return __all__
