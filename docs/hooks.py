"""What the site needs beyond Markdown: an API reference that stays complete, and equations."""

import importlib.util
import inspect
import re
from typing import Any

import griffe
from latex2mathml.converter import convert

_PACKAGE = re.compile(r"^<!-- api: ([\w.]+) -->$", re.MULTILINE)
# The methods and properties that are meant for users. The others serve the engine.
_METHODS = {
    "Annealer": "settings replace temperature",
    "Benchmark": "bounds",
    "Dynamics": "step init noise_shape coefficients reflect rescale kinetic_energy stiffness_ratio",
    "Run": "best steps trace_steps backend backend_reason to_xarray save",
    "Snapshot": "velocity memory",
}


def on_config(config: Any) -> None:
    """Turn `math` fences, which GitHub typesets too, into MathML. That needs no script."""
    fence = {"name": "math", "class": "math", "format": _typeset}
    config.mdx_configs.setdefault("pymdownx.superfences", {})["custom_fences"] = [fence]


def _typeset(source: str, *_: Any, **__: Any) -> str:
    formula = convert(source, display="block")
    return f'<div style="overflow-x: auto; padding: 0.4em 0; font-size: 115%">{formula}</div>'


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace `<!-- api: package -->` with an entry for each of that package's public names."""
    return _PACKAGE.sub(lambda found: "\n\n".join(_entries(found[1])), markdown)


def _entries(path: str) -> list[str]:
    """Functions come before classes. What a subpackage shares with the top stands only there."""
    package, top = importlib.import_module(path), importlib.import_module("annealjax")
    own = {
        name: value
        for name in package.__all__
        if not inspect.ismodule(value := getattr(package, name))
        and (package is top or value is not getattr(top, name, None))
    }
    order = sorted(own, key=lambda name: (not callable(own[name]), name[0].isupper(), name))
    return [_entry(path, name, own[name]) for name in order]


def _entry(path: str, name: str, value: Any) -> str:
    if inspect.isclass(value):
        is_described = re.search("Args:|Attributes:", value.__doc__ or "")
        fields = [] if is_described else [x for x in inspect.get_annotations(value) if x[0] != "_"]
        members = [*fields, *_METHODS.get(name, "").split()]
        options = f"{{members: {members}, show_if_no_docstring: true}}"
        return f"::: {path}.{name}\n    options: {options}"
    # A function may hide a module of its own name, which is what its path would find.
    is_hiding = importlib.util.find_spec(f"{path}.{name}") is not None
    return f"::: {value.__module__ if is_hiding else path}.{name}"


class AsAtRunTime(griffe.Extension):
    """Documents the factories, whose signatures and docstrings are not in the source text."""

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        if attr.parent is None or not attr.parent.is_module or attr.name.startswith("_"):
            return
        if not str(attr.value).startswith(("Method(", "_in_optax_terms(", "Benchmark(")):
            return
        value = getattr(importlib.import_module(attr.parent.path), attr.name)
        parameters = [
            griffe.Parameter(
                each.name,
                kind=griffe.ParameterKind[each.kind.name.lower()],
                default=None if each.default is each.empty else repr(each.default),
            )
            for each in inspect.signature(value).parameters.values()
        ]
        function = griffe.Function(attr.name, parameters=griffe.Parameters(*parameters))
        function.docstring = griffe.Docstring(value.__doc__, parent=function, parser="google")
        attr.parent.set_member(attr.name, function)
