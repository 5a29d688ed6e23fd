"""Imports run one way, in the order that docs/architecture.md gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "annealjax"
PHASES = ["llvm", "phases", "dump", "passes", "lower", "source", "ir"]


def imports(path):
    """The names that a file imports from the package, each as a list of its parts."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), path
            for alias in node.names:
                top, *parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if top == "annealjax":
                    yield parts


def upward_imports(folder, layers):
    """Imports, among the parts of a folder, of one that is not below the importer."""
    prefix = list(folder.relative_to(PACKAGE).parts)
    for path in folder.rglob("*.py"):
        own = path.relative_to(folder).parts[0].removesuffix(".py")
        for parts in imports(path) if not own.startswith("__") else ():
            other = parts[len(prefix)] if parts[: len(prefix)] == prefix else own
            if layers.index(other) < layers.index(own):
                yield f"{path.relative_to(PACKAGE)} imports {other}"


def test_the_package_follows_its_documented_order():
    section = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    cells = [row.split("|")[1] for row in section.splitlines() if row.startswith("|")]
    layers = re.findall(r"`(\w+)(?:/|\.py)`", " ".join(cells))
    assert not list(upward_imports(PACKAGE, [*layers, "_version"]))


def test_the_compiler_follows_its_phases():
    assert not list(upward_imports(PACKAGE / "compiler", PHASES))


def test_scan_does_not_depend_on_the_compilers_rules():
    for name in ("scan", "lanewise"):
        assert not [each for each in imports(PACKAGE / f"loops/{name}.py") if each[0] == "compiler"]
