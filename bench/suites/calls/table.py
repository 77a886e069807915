"""How a row of the table is written."""

import functools
import importlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from bench.case import Case, Job

CASES: list[Case] = []

# A warm call under this many seconds is fast enough. A slower one must be ahead of its peer.
_FAST_ENOUGH = 0.005

TENTH = "a tenth of the size"
# Ten times the work may take this much longer, since it no longer fits the same caches.
_MOST_GROWTH = 20


class Lazy:
    """A module that is imported on first use, since every worker of every suite lists these."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        vars(self)[attribute] = getattr(importlib.import_module(self._name), attribute)
        return vars(self)[attribute]


jb, pd, pl, xr = map(Lazy, ["jbayes", "pandas", "polars", "xarray"])
linalg, special, stats = map(Lazy, ["scipy.linalg", "scipy.special", "scipy.stats"])
sm, linear_model = Lazy("statsmodels.api"), Lazy("sklearn.linear_model")


def nothing(result: Any) -> tuple[()]:
    """The answer of a call whose result has no numbers to compare."""
    return ()


class Pair(NamedTuple):
    """Our call and the peer's, and how to get from each result to arrays that must agree."""

    ours: Callable[[], Any]
    theirs: Callable[[], Any] | None = None
    read_ours: Callable[[Any], Any] = lambda result: result
    read_theirs: Callable[[Any], Any] | None = None  # the same as ours, if left out


def _job(make: Callable[[Any], Pair], shape: Any, *, peer: bool = False) -> Job:
    pair = make(shape)
    read = (peer and pair.read_theirs) or pair.read_ours

    def answer(result: Any) -> dict[str, Any]:
        found = () if pair.theirs is None else read(result)
        parts = found if isinstance(found, tuple) else (found,)
        return {str(k): np.ravel(np.asarray(part, float)) for k, part in enumerate(parts)}

    return Job(pair.theirs if peer and pair.theirs else pair.ours, answer)


def _bare(make: Callable[[Any], Pair], shape: Any) -> Job:
    return Job(make(shape).ours)


def timed(
    name: str,
    peer: str | None,
    shapes: Iterable[Any],
    *,
    tolerance: float = 1e-6,
    tenfold: tuple[Any, Any] | None = None,
) -> Callable[[Callable[[Any], Pair]], Callable[[Any], Pair]]:
    """Add a case for each shape, and one that sets the second of `tenfold` beside the first."""

    def add(make: Callable[[Any], Pair]) -> Callable[[Any], Pair]:
        for shape in shapes:
            ours = functools.partial(_job, make, shape)
            peers = {peer: functools.partial(ours, peer=True)} if peer else {}
            enough = _FAST_ENOUGH if peer else None
            label = f"{name}/{shape}"
            CASES.append(Case(label, ours, peers, 1.0, tolerance, brief=True, enough=enough))
        if tenfold:
            usual, larger = (functools.partial(_bare, make, shape) for shape in tenfold)
            label = f"{name}/tenfold/{tenfold[1]}"
            CASES.append(Case(label, larger, {TENTH: usual}, 1 / _MOST_GROWTH, brief=True))
        return make

    return add
