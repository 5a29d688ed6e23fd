"""Every example in the README and the docs runs."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import annealjax as aj
from annealjax.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    plt.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "toml")], ids=lambda p: p.name)
def test_study_examples_run(page, tmp_path):
    (tmp_path / "example.toml").write_text("\n".join(blocks(page, "toml")))
    arguments = ["run", str(tmp_path / "example.toml"), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def test_every_public_name_has_a_docstring():
    packages = [aj, aj.methods, aj.objectives, aj.optax, aj.plots, aj.theory]
    for package, name in ((each, name) for each in packages for name in each.__all__):
        if not name.isupper() and not name.startswith("_"):
            assert getattr(package, name).__doc__, (package.__name__, name)


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r'(?:\]\(|src=")([\w./-]+)[#")]', page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
