"""Every example in the README and the docs runs, and prints what its comments say."""

import ast
import dataclasses
import inspect
import io
import re
import shutil
import sys
import tokenize
from collections import namedtuple
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import annealjax as aj
from annealjax.cli import app
from benchmarks import picture, timing

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PACKAGES = [aj, *filter(inspect.ismodule, (getattr(aj, name) for name in aj.__all__))]
# The worked examples, the experiments, and the pages that compile many programs.
SLOW = {"examples", "results", "cooperation.md", "gradients.md", "studies.md", "training.md"}
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def blocks(page, language):
    """The blocks, with every other line left blank, so that errors name the page's own lines."""
    text = page.read_text()
    found = re.finditer(f"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, each.start(1)) + each[1] for each in found]


def pages_with(language):
    return [
        pytest.param(
            page,
            id=page.relative_to(ROOT).as_posix(),
            marks=[pytest.mark.slow] * bool(SLOW & {page.name, page.parent.name}),
        )
        for page in PAGES
        if blocks(page, language)
    ]


def agrees(comment, output):
    """Words must be equal, and numbers to their last digit, or after "about" to within 20%."""
    slack = Decimal("0.2") * comment.startswith("about ")
    said, seen = (re.findall(rf"{NUMBER}|\w+", x) for x in (comment.removeprefix("about "), output))

    def same(ours, theirs):
        if not (re.fullmatch(NUMBER, ours) and re.fullmatch(NUMBER, theirs)):
            return ours == theirs
        figure = Decimal(ours)
        rounding = Decimal(5).scaleb(figure.as_tuple().exponent - 1)
        return abs(figure - Decimal(theirs)) <= max(rounding, slack * abs(figure))

    return len(said) == len(seen) and all(map(same, said, seen))


def wrong_comments(block, name, names):
    """Run a block. The comment that ends a `print` is its output, and no other holds a figure."""
    printed = {}

    def keep(*values, **options):
        print(*values, **options, file=printed.setdefault(sys._getframe(1).f_lineno, io.StringIO()))

    names["print"] = keep
    exec(compile(block, name, "exec"), names)
    calls = (node for node in ast.walk(ast.parse(block)) if isinstance(node, ast.Call))
    prints = {call.end_lineno: call.lineno for call in calls if ast.unparse(call.func) == "print"}
    wrong = []
    for token in tokenize.generate_tokens(io.StringIO(block).readline):
        line, comment = token.start[0], token.string.lstrip("# ")
        if token.type != tokenize.COMMENT or token.line.lstrip().startswith("#"):
            continue
        if line in prints:
            output = printed.get(prints[line], io.StringIO()).getvalue()
            if not agrees(comment, output):
                wrong.append(f"{name}:{line} says {comment!r}, but prints {output!r}")
        elif re.search(r"(?<![\w.])\d", comment):
            wrong.append(f"{name}:{line} has a figure that no print checks: {comment!r}")
    return wrong


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_print_what_they_say(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, wrong = {"__name__": "example"}, []
    for block in blocks(page, "python"):
        wrong += wrong_comments(block, page.name, names)
    plt.close("all")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    "code, is_right",
    [
        ("print(2 / 3, 'scan')  # 0.667 scan", True),
        ("print(2 / 3)  # 0.666", False),
        ("print(-2 / 3)  # 0.667", False),
        ("print(2 / 3, 'scan')  # 0.667 fused", False),
        ("print(2 / 3, 1)  # 0.667", False),
        ("print(\n    2 / 3\n)  # about 0.60", True),
        ("print(2 / 3)  # about 0.50", False),
        ("print(float('nan'))  # about 0.50", False),
        ("if False: print(1)  # 1", False),
        ("x = 2 / 3  # 0.667", False),
        ("x = 2 / 3  # in float64", True),
    ],
)
def test_wrong_comments_are_noticed(code, is_right):
    assert (not wrong_comments(code, "example", {})) == is_right


@pytest.mark.parametrize("page", pages_with("toml"))
def test_study_examples_run(page, tmp_path):
    (tmp_path / "example.toml").write_text("\n".join(blocks(page, "toml")))
    arguments = ["run", str(tmp_path / "example.toml"), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def is_documented(thing):
    """Dataclasses and named tuples make up a docstring, and instances borrow their class's."""
    if inspect.isclass(thing):
        return bool(thing.__doc__) and not re.match(rf"{thing.__name__}(\(|$)", thing.__doc__)
    return bool(thing.__doc__) and thing.__doc__ != type(thing).__doc__


def test_every_public_name_has_a_docstring_of_its_own():
    names = [(package, name) for package in PACKAGES for name in package.__all__]
    public = [(package, name) for package, name in names if not name.isupper() and name[0] != "_"]
    assert [(p.__name__, name) for p, name in public if not is_documented(getattr(p, name))] == []


def test_made_up_docstrings_do_not_count():
    bare = dataclasses.make_dataclass("Bare", ["x"])
    assert not any(map(is_documented, [bare, bare(1), namedtuple("Pair", "x y"), lambda: 0]))


def test_every_public_package_has_an_api_page():
    """docs/hooks.py expands each of these markers to all of its package's names."""
    text = "".join(page.read_text() for page in (ROOT / "docs/api").glob("*.md"))
    assert sorted(re.findall("<!-- api: (.*) -->", text)) == sorted(p.__name__ for p in PACKAGES)


def test_links_lead_to_files():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target in re.findall(r'(?:\]\(|src=")([\w./-]+)[#")]', page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_every_table_that_a_benchmark_publishes_has_its_place():
    scripts = "".join(path.read_text() for path in (ROOT / "benchmarks").glob("*.py"))
    names = re.findall(r'published\("(.+?)"\)', scripts)
    assert names and all(map(timing.section, names))


@pytest.fixture
def docs(tmp_path, monkeypatch):
    """A copy of the pages, for a benchmark with no arguments to write to."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("*.png"))
    monkeypatch.setattr(timing, "DOCS", tmp_path / "docs")
    monkeypatch.setattr(sys, "argv", ["benchmark"])
    return tmp_path / "docs"


def test_a_full_benchmark_replaces_its_own_table_and_the_picture(docs, capsys):
    page, old = timing.section("objectives")
    with timing.published("objectives"):
        timing.print_table(["", "lead"], [["a new case", "0.5×"]])
    new = timing.section("objectives")[1][1]
    assert page.read_text() == old.string.replace(old[1], new)
    assert timing.machine() in new and "a new case" in capsys.readouterr().out
    assert picture.table("objectives") == {"": ["lead"], "a new case": ["0.5"]}
    picture.main()
    assert (docs / "images/speed.png").exists()


def test_a_failed_or_partial_benchmark_publishes_nothing(docs):
    page, old = timing.section("objectives")
    with pytest.raises(KeyboardInterrupt), timing.published("objectives"):
        raise KeyboardInterrupt
    sys.argv.append("Alpine")
    with timing.published("objectives"):
        print("one case")
    assert page.read_text() == old.string
