import os

import hypothesis
import jax
import pytest
from typer.testing import CliRunner

from annealjax.cli import app
from annealjax.loops import cpu

os.environ["MPLBACKEND"] = "agg"
# Tests count compilations, and patch the code that is compiled.
os.environ.setdefault("ANNEALJAX_CACHE", "off")

# Shrinking a failure would compile for many minutes.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=["explicit", "generate"]
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of an exhaustive test's cases, only the first is quick."""
    seen = set()
    for item in items:
        if item.get_closest_marker("exhaustive") and not item.get_closest_marker("slow"):
            if item.function in seen:
                item.add_marker("slow")
            seen.add(item.function)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def kernels_compiled(monkeypatch):
    """Collects an entry for each CPU kernel that is compiled."""
    sources, compile_kernel = [], cpu.CpuKernel
    monkeypatch.setattr(
        cpu, "CpuKernel", lambda *given: sources.append(given) or compile_kernel(*given)
    )
    return sources


@pytest.fixture(params=["fused", "scan"])
def backend(request):
    return request.param


@pytest.fixture
def run(tmp_path):
    """`annealjax run` on the text of a study."""

    def invoke(text, *options, out="out"):
        (tmp_path / "study.toml").write_bytes(text.encode())
        arguments = ["run", str(tmp_path / "study.toml"), "--out", str(tmp_path / out), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return invoke
