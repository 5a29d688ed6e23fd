import json

import numpy as np
import pytest
from typer.testing import CliRunner

from annealjax.cli import app


@pytest.fixture
def minimize(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["print('loading')", "bowl = lambda x: ((x + 2) ** 2).sum()", "bad = lambda x: x.oops"]
    (tmp_path / "model.py").write_text("\n".join(lines))
    return lambda text: CliRunner().invoke(app, ["minimize", *text.split()])


@pytest.mark.parametrize(
    "where", ["--bounds -5:5 --bounds 0:", "--bounds=-5:5,0:inf", "--bounds :,0: --x0 1"]
)
def test_json(minimize, where):
    result = minimize(f"model.py:bowl {where} --json")
    assert result.exit_code == 0
    np.testing.assert_allclose(json.loads(result.stdout)["x"], [-2, 0], atol=1e-7)


def test_text_and_a_missed_target(minimize):
    result = minimize("model.py:bowl --bounds 0:1 --dimension 2 --target 1 --max-time 0.01")
    assert result.exit_code == 3
    assert "fun    8\nx      0, 0\n" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.py:bowl", "give --bounds"),
        ("model.py:bowl --bounds 0,1", "LOW:HIGH"),
        ("model.py:bowl --bounds 0:1,0:1 --x0 0,0,0", "2 entries"),
        ("model.py:bowel --x0 0", "did you mean 'bowl'"),
        ("model.py:bad --x0 0", "line 3"),
    ],
)
def test_mistakes(minimize, arguments, message):
    result = minimize(arguments)
    assert result.exit_code == 1 and message in result.stderr
