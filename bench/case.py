"""What a benchmark is made of."""

import importlib
import os
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import suites

ROOT = Path(__file__).parents[1]
# The folder of public data sets, which are not part of the project.
DATA = Path(os.environ.get("JBAYES_DATA", ROOT.parent / "shared" / "data"))


class UnavailableError(Exception):
    """A peer is not installed. The message says how to get it."""


@dataclass(frozen=True)
class Reported:
    """The result of a job that runs in another program and measures itself."""

    result: Any
    seconds: float
    peak_bytes: float


@dataclass(frozen=True)
class Job:
    """Timed work, with its inputs already made."""

    run: Callable[[], Any]
    # From the result to the arrays that contenders must agree on. It is not timed.
    answer: Callable[[Any], Mapping[str, Any]] = lambda result: {}
    # From the result to figures worth printing, such as a held-out score. If "work" is one of
    # them, such as an effective sample size, contenders are compared by time for each unit of it.
    figures: Callable[[Any], Mapping[str, float]] = lambda result: {}


@dataclass(frozen=True)
class Case:
    """One piece of work, and the ways of doing it. Each contender gets a process of its own."""

    name: str
    ours: Callable[[], Job]
    peers: Mapping[str, Callable[[], Job]] = field(default_factory=dict)
    # The least that the fastest peer's time over ours should be.
    target: float | None = None
    # The most that answers may differ, relative to the largest magnitude in each array.
    tolerance: float = 1e-6
    # The most that our peak memory may rise above that of the inputs, in bytes.
    memory: float | None = None
    # Whether the contenders take turns in this process instead.
    brief: bool = False
    # Whether the time that counts is that of a process's first run, and not of its warm ones.
    first: bool = False
    # A time under this many seconds meets the target, whatever the peers take.
    enough: float | None = None
    # The most that some of our figures may be.
    limits: Mapping[str, float] = field(default_factory=dict)


def all_cases() -> dict[str, Case]:
    """Every case, by `suite/name`."""
    return {
        f"{module.name}/{case.name}": case
        for module in pkgutil.iter_modules(suites.__path__)
        for case in importlib.import_module(f"{suites.__name__}.{module.name}").CASES
    }
