"""Any study file runs, or is refused in one message."""

import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from annealjax.cli import app

SETUP = {
    "objective": ['"double_well"', '"Double-Well"'],
    "dimension": ["2", "2.0"],
    "start": ["1", "[0.5, 1]", '"uniform"'],
    "steps": ["20", "2e1", "2_0"],
    "replicas": ["3"],
    "bounds": ['"domain"', "[-3, 3]"],
    "key": ["1"],
    "success": ["{ below = 1 }", "{ within = 1, on = ['Position', 'best_position'] }"],
    "record": ["{ tail_mean = 5 }", "{ trace = 'value', every = 4 }"],
    "block_size": ["4", "1e3"],
    "backend": ['"AUTO"'],
    "shared_noise": ["false"],
    "retest": ["{ replicas = 3 }"],
}
SWEEP = {
    "method": ['"ksa"', '"KSA"'],
    "step_size": ["0.01"],
    "energy": ["[1, 2]", "{ from = 1, to = 2, count = 2 }", "{ low = 1, '=high' = 2 }"],
    "friction": ["1"],
    "damping": ['"Constant"'],
}
ODD = [
    *("0", "-1", "0.5", "1e12", "1e300", "nan", "inf", "true", '""', '"a"', '"a.py:b"', '":"'),
    *("[]", "[[]]", "[1, 'a']", "[[1, 2], [3]]", "[true]", "[nan, 1]", "[{}]", "{}", "{ a = {} }"),
    *("{ from = 1, to = 2 }", "{ at = -1, trace = 3 }", "{ on = 1, below = 1 }", "2024-01-01", ""),
    *("{ trace = ['nothing'] }", "{ first_hit = 'a' }", "{ within = 1, of = 'a' }", "[1, 1]"),
]


@st.composite
def studies(draw):
    keys = [*SETUP, *SWEEP, "args", "dtype", "tune", "matrix", "defaults", "title", "plot"]
    values = {key: draw(st.sampled_from(options)) for key, options in (SETUP | SWEEP).items()}
    values |= draw(st.dictionaries(st.sampled_from(keys), st.sampled_from(ODD), max_size=2))
    dropped = draw(st.sets(st.sampled_from(keys), max_size=1))
    spell = draw(st.sampled_from([str, str.upper, str.title]))

    def lines(in_sweep):
        names = [key for key in values if (key in SWEEP or key == "matrix") == in_sweep]
        return [f"{spell(key)} = {values[key]}" for key in names if key not in dropped]

    ending = draw(st.sampled_from(["\n", "\r\n"]))
    return draw(st.sampled_from(["", "\ufeff"])) + ending.join(
        [*lines(False), "[sweep.s]", *lines(True)]
    )


@pytest.mark.slow
@settings(max_examples=150)
@given(studies())
def test_a_study_runs_or_gets_one_message(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.toml").write_bytes(text.encode())
        arguments = ["run", f"{folder}/s.toml", "--out", f"{folder}/out"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        if result.exit_code:
            assert re.fullmatch(r"error: .+\n", result.stderr), result.stderr
        else:
            assert Path(folder, "out/s.nc").is_file()
