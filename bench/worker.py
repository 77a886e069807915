"""Measures one contender in a fresh process: `python -m bench.worker CASE CONTENDER FILE`."""

import contextlib
import pickle
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Job, Reported, UnavailableError, all_cases

# Warm runs repeat for about this many seconds, and there is always at least one.
_BUDGET = 1.5
_MOST_RUNS = 200
# A first run of more than this many seconds stands for a warm one too, as set-up is lost in it.
_SLOW, _SLOW_TO_COMPILE = 10.0, 100.0


def _status(name: str) -> float:
    """A memory figure of this process in bytes, or NaN where the system has no /proc."""
    with contextlib.suppress(OSError):
        return 1024.0 * int(
            re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        )
    return float("nan")


def _once(job: Job) -> Reported:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _status("VmRSS"), time.perf_counter()
    result = job.run()
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(result)
    seconds = time.perf_counter() - start
    if isinstance(result, Reported):
        return result
    return Reported(result, seconds, _status("VmHWM") - before)


def _describe(job: Job, first: Reported) -> dict[str, Any]:
    return {
        "cold": first.seconds,
        "peak_bytes": first.peak_bytes,
        "answer": {name: np.array(value) for name, value in job.answer(first.result).items()},
        "figures": {name: float(value) for name, value in job.figures(first.result).items()},
    }


def first_run(job: Job) -> dict[str, Any]:
    """One run's time, memory, answer and figures."""
    return _describe(job, _once(job))


def measure(job: Job, *, compiles: bool) -> dict[str, Any]:
    """The first run, and the median time of later ones."""
    first = _once(job)
    times = [first.seconds] if first.seconds > (_SLOW_TO_COMPILE if compiles else _SLOW) else []
    while sum(times) < _BUDGET and len(times) < _MOST_RUNS:
        times.append(_once(job).seconds)
    # Scoring may import modules that make JAX compile again, so it comes last.
    return {**_describe(job, first), "warm": statistics.median(times)}


def main(name: str, contender: str, path: str) -> None:
    case = all_cases()[name]
    try:
        job = case.peers.get(contender, case.ours)()
        found = first_run(job) if case.first else measure(job, compiles="jax" in sys.modules)
    except (UnavailableError, ModuleNotFoundError) as error:
        if contender not in case.peers:
            raise
        found = {"unavailable": str(error)}
    Path(path).write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
