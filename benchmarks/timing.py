"""Timing that holds up on a noisy machine, and tables that go straight into the docs."""

import io
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO
from unittest import mock

import jax

Job = Callable[[], Any]
DOCS = Path(__file__).parents[1] / "docs"


def seconds(job: Job) -> float:
    """The wall time of one call, with its results ready."""
    started = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - started


def in_new_process(function: Callable[..., Any], arguments: tuple, cache: str) -> Any:
    """A function's result in a process that has compiled nothing, with this disk cache."""
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, ANNEALJAX_CACHE=cache), context.Pool(1) as pool:
        return pool.apply(function, arguments)


def fastest(jobs: Iterator[Job]) -> Job:
    """The job that is fastest once compiled."""
    return min(jobs, key=lambda job: min(seconds(job) for _ in range(3)))


def race(jobs: Mapping[Any, Job], rounds: int = 5) -> dict[Any, float]:
    """Each job's best time. They take turns, so that a slow spell hits them all."""
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in times) for name in jobs}


@contextmanager
def counting_compilations() -> Iterator[list[str]]:
    """Collects an entry for each program that XLA compiles."""
    events: list[str] = []

    def listen(event: str, _seconds: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


class Stopwatch:
    """Wall time, and the same less the time in which JAX traced or compiled."""

    def __enter__(self) -> "Stopwatch":
        self._spans: list[tuple[float, float]] = []
        self._compiling, self._started = 0.0, time.perf_counter()
        jax.monitoring.register_event_time_span_listener(self._listen)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._listen)

    def _listen(self, event: str, start: float, end: float, **_: Any) -> None:
        if "/compile/" in event:
            # A trace reports after those nested in it, which must not count twice.
            self._spans = [*(span for span in self._spans if span[0] < start), (start, end)]
            self._compiling = sum(last - first for first, last in self._spans)

    @property
    def wall(self) -> float:
        """Seconds so far."""
        return time.perf_counter() - self._started

    @property
    def running(self) -> float:
        """Seconds so far, without compilation."""
        return self.wall - self._compiling


class _Tee(io.StringIO):
    """Keeps what it passes on."""

    def __init__(self, onward: TextIO) -> None:
        super().__init__()
        self._onward = onward

    def write(self, text: str) -> int:
        print(text, end="", file=self._onward, flush=True)
        return super().write(text)


def section(name: str) -> tuple[Path, re.Match[str]]:
    """The page with `<!-- measured: name -->`, and as group 1 its text up to `<!-- end -->`."""
    pattern = re.compile(f"^<!-- measured: {re.escape(name)} -->\n(.*?)^<!-- end -->", re.S | re.M)
    pages = sorted(DOCS.rglob("*.md"))
    found = [(page, each) for page in pages for each in pattern.finditer(page.read_text("utf-8"))]
    if len(found) != 1 or "<!-- measured:" in found[0][1][1]:
        raise LookupError(f"the docs need one <!-- measured: {name} -->, with its <!-- end -->")
    return found[0]


def machine() -> str:
    """What the figures are measured on."""
    from annealjax.compiler.llvm.cpu.processor import host
    from annealjax.loops import cores

    processor, device = host(), jax.devices()[0]
    vectors = f"{processor.name}, {8 * processor.vector_bytes}-bit vectors"
    about = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", about.read_text()) if about.exists() else None
    cpu = f"{cores.count()} cores of {model[1] if model else 'a CPU'} ({vectors})"
    return f"{cpu if device.platform == 'cpu' else device.device_kind} with JAX {jax.__version__}"


@contextmanager
def published(name: str) -> Iterator[None]:
    """What the block prints also replaces the docs' section of this name, with the machine.

    Only a full run publishes: one that ends without an error, and whose command line has no
    arguments, since those pick out some of the cases.
    """
    section(name)  # A missing marker is better found before the measuring than after it.
    with redirect_stdout(_Tee(sys.stdout)) as printed:
        yield
    stamp = f"Measured on {machine()}."
    print(stamp)
    if not sys.argv[1:]:
        page, old = section(name)
        new = f"\n{printed.getvalue().strip()}\n\n*{stamp}*\n\n"
        page.write_text(old.string[: old.start(1)] + new + old.string[old.end(1) :], "utf-8")
        print(f"Wrote {page}.", file=sys.stderr)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """A Markdown table, ready for the docs."""
    print_header(header)
    for row in rows:
        print_row(row)
    print()


def print_header(header: list[str]) -> None:
    """The top of such a table."""
    print_row(header)
    print_row(["---"] * len(header))


def print_row(row: list[str]) -> None:
    """One line of such a table."""
    print("| " + " | ".join(row) + " |", flush=True)


def verdict(passed: Any) -> str:
    """A check's outcome as a word."""
    return "ok" if passed else "FAILED"


def report(header: list[str], rows: list[list[str]]) -> bool:
    """Print a check's table, and say whether every row passed."""
    print_table(header, rows)
    return all(row[-1] == "ok" for row in rows)
