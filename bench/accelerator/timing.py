"""Clocks that wait for the device, and tell compiling from running."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

_COMPILING = "/jax/core/compile/"
# Runs repeat for about this many seconds, and there is always at least one.
_BUDGET, _MOST_RUNS = 0.25, 50


class Timed(NamedTuple):
    result: Any
    seconds: float
    compiling: float  # the part of `seconds` spent tracing, lowering and compiling


@contextlib.contextmanager
def _compilations() -> Iterator[list[tuple[float, float]]]:
    spans: list[tuple[float, float]] = []

    def listen(event: str, seconds: float, **details: Any) -> None:
        if event.startswith(_COMPILING):
            now = time.perf_counter()
            spans.append((now - seconds, now))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield spans
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def covered(spans: list[tuple[float, float]]) -> float:
    """The length of a union of intervals. Nested functions report their tracing twice."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def once(run: Callable[[], Any]) -> Timed:
    """One call, until all of its result is ready."""
    with _compilations() as spans:
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        seconds = time.perf_counter() - start
    return Timed(result, seconds, covered(spans))


def repeats(run: Callable[[], Any]) -> list[float]:
    """The times of further calls. Each result is freed before the next is made."""
    times: list[float] = []
    while sum(times) < _BUDGET * (1 if len(times) >= 3 else 4) and len(times) < _MOST_RUNS:
        times.append(once(run).seconds)
    return times
