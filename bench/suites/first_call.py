"""What a user waits for: first calls, in a fresh process with no compilation cache on disk.

JBAYES_DATA names the folder that holds `meuse`.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench import surfaces
from bench.case import DATA, Case, Job
from bench.suites import regression

_CHANGES = "basis size", "one more term", "30 fewer rows", "loo", "draw", "average", "grid"


def changes() -> Job:
    """The seconds that each next step of an analysis takes, after one spline fit and prediction."""
    import jbayes as jb
    from jbayes.basis import BSpline

    X, y = surfaces.samples(300)
    additive = BSpline(0, 1, 30) + BSpline(0, 1, 12, column=1)
    axis, fits = np.linspace(0, 1, 200), []

    def refit(basis: Any, rows: int = 300) -> Any:
        fits.append(jb.fit(X[:rows], y[:rows], basis))
        return fits[-1].predict(X[:rows]).std

    steps: list[Callable[[], Any]] = [
        lambda: refit(BSpline(0, 1, 30)),
        lambda: refit(additive),
        lambda: refit(additive, 270),
        lambda: fits[-1].loo(X[:270], y[:270]).std,
        lambda: fits[-1].draw(0, 20)(X),
        lambda: fits[-1].average(X).std,
        lambda: fits[-1].latent(jb.Grid(axis, axis)).std,
    ]

    def timed(step: Callable[[], Any]) -> float:
        start = time.perf_counter()
        np.asarray(step())
        return time.perf_counter() - start

    refit(BSpline(0, 1, 20))
    return Job(lambda: dict(zip(_CHANGES, map(timed, steps), strict=True)), figures=dict)


def lattices() -> Job:
    """A lattice for the samples of `make demo`, then one for those less a strip along two edges.

    For each: its seconds, those of them spent tracing, lowering and compiling, and its weights.
    """
    import jbayes as jb
    from bench.accelerator.timing import once
    from examples import terrain

    points, elevation = terrain.load_terrain()
    sampled = terrain.split(points)[0]
    inside = ((points - points.min(axis=0)) / np.ptp(points, axis=0) < [0.93, 0.98]).all(axis=1)

    def fit(name: str, rows: np.ndarray) -> dict[str, float]:
        post, seconds, compiling = once(
            lambda: jb.fit(points[rows], elevation[rows], prior=jb.prior.Markov())
        )
        return {name: seconds, f"{name} compiling": compiling, f"{name} weights": post.basis.size}

    return Job(lambda: fit("first", sampled) | fit("second", sampled & inside), figures=dict)


def meuse() -> Job:
    """NUTS on log zinc: a surface, a slope on distance to the river, and a factor for flooding."""
    import pandas as pd

    import jbayes as jb
    from jbayes.basis import Auto, Categorical, Constant, Linear

    sites = pd.read_csv(DATA / "meuse" / "meuse.csv")
    X, y = sites[["x", "y", "dist", "ffreq"]], np.log(sites["zinc"])
    basis = Constant() + Auto(columns=["x", "y"]) + Linear(columns=["dist"])
    basis += Categorical(column="ffreq")

    def figures(draws: Any) -> dict[str, float]:
        least = min(np.nanmin(ess) for ess in draws.ess.values())
        return {"least ESS": least, "divergences": draws.divergences}

    return Job(lambda: jb.sample(0, X, y, basis), figures=figures)


CASES = [
    Case(
        "spline-program",
        partial(regression.program, "spline_jbayes.py"),
        {"scikit-learn": partial(regression.program, "spline_sklearn.py")},
        target=1 / 1.5,
        # jbayes penalises the differences of the weights, and the peer the weights themselves.
        tolerance=0.1,
        first=True,
    ),
    Case("changes", changes, limits=dict.fromkeys(_CHANGES, 0.5), first=True),
    *(
        Case(
            f"fit-1e5/{kind}",
            partial(regression.fit, kind, 10**5),
            {"scikit-learn": partial(regression.ridge_fit, kind, 10**5)},
            target=12,
            tolerance=1e-4,
            first=True,
        )
        for kind in surfaces.KINDS
    ),
    Case("lattice", lattices, limits={"second compiling": 0}, first=True),
    Case("sample-meuse", meuse, enough=10, first=True),
]
