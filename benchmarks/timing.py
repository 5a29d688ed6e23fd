"""Timing that holds up on a noisy machine."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import jax

Job = Callable[[], Any]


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
