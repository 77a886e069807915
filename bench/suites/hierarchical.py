"""Hierarchical models and sampling. Samplers are compared by their least effective sample size.

PyMC and nutpie run in the interpreter that PYMC_PYTHON names. The radon case needs JBAYES_DATA.
"""

import atexit
import csv
import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.case import DATA, Case, Job, Reported, UnavailableError
from bench.external import PROGRAMS, run_program, run_r
from bench.programs import groups

Data = dict[str, np.ndarray]

GROUPS = 1000
FORMS = {"centred": True, "non-centred": False}
RADON = DATA / "radon" / "radon_mn.csv"
# Posterior means from a few hundred effective draws agree only this well.
MONTE_CARLO = 0.1


def rows() -> Data:
    """About five rows to a group, with noise twice the size of the groups' spread."""
    rng = np.random.default_rng(0)
    group = np.sort(np.r_[:GROUPS, rng.integers(GROUPS, size=4 * GROUPS)])
    return {"group": group, "y": rng.normal(1, 1, GROUPS)[group] + rng.normal(0, 2, len(group))}


def estimates() -> Data:
    """One estimate for each group, with standard errors from 0.3 to 3 times the groups' spread."""
    rng = np.random.default_rng(0)
    errors = np.exp(rng.uniform(np.log(0.3), np.log(3), GROUPS))
    y = rng.normal(rng.normal(1, 1, GROUPS), errors)
    return {"group": np.arange(GROUPS), "y": y, "std_error": errors}


def radon() -> Data:
    with RADON.open() as file:
        table = list(csv.DictReader(file))
    x, y, county = ([float(row[k]) for row in table] for k in ("floor", "log_radon", "county_id"))
    return {"group": np.array(county, dtype=int) - 1, "x": np.array(x), "y": np.array(y)}


def sampling(run: Callable[[], Any], read: Callable[[Any], Data] = dict) -> Job:
    def least_ess(result: Any) -> dict[str, float]:
        from jbayes._inference.diagnostics import bulk_ess

        return {"work": min(bulk_ess(np.asarray(x, float)).min() for x in read(result).values())}

    return Job(run, lambda found: {k: x.mean((0, 1)) for k, x in read(found).items()}, least_ess)


def warm(make: Callable[[], Data], centred: bool | None = None) -> Job:
    data, seeds = make(), itertools.count()
    run = groups.with_jbayes if centred is None else groups.under_jit(data, centred)
    return sampling(lambda: run(data, next(seeds)))


def cold(make: Callable[[], Data], contender: str) -> Job:
    python = sys.executable
    if contender.startswith("nutpie"):
        python = os.environ.get("PYMC_PYTHON", python)
        if subprocess.run([python, "-c", "import nutpie, pymc"], capture_output=True).returncode:
            raise UnavailableError("install pymc and nutpie, or name their Python in PYMC_PYTHON")
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    source, destination = (f"{folder.name}/{name}.npz" for name in ("data", "draws"))
    np.savez(source, **make())
    command = [python, str(PROGRAMS / "groups.py"), contender, source, destination]
    return sampling(lambda: run_program(command), lambda _: dict(np.load(destination)))


def warm_case(name: str, make: Callable[[], Data]) -> Case:
    peers = {f"NumPyro {form}": functools.partial(warm, make, c) for form, c in FORMS.items()}
    return Case(name, functools.partial(warm, make), peers, target=50, tolerance=MONTE_CARLO)


def cold_case(name: str, make: Callable[[], Data], target: float) -> Case:
    names = map(" ".join, itertools.product(("NumPyro", "nutpie"), FORMS))
    peers = {peer: functools.partial(cold, make, peer) for peer in names}
    ours = functools.partial(cold, make, "jbayes")
    return Case(name, ours, peers, target=target, tolerance=MONTE_CARLO)


def slopes() -> np.ndarray:
    """Columns x, y and group: 200,000 rows in 30,000 groups, with correlated coefficients."""
    rng = np.random.default_rng(0)
    group, x = np.r_[:30_000, rng.integers(30_000, size=170_000)], rng.normal(size=200_000)
    intercept, slope = rng.multivariate_normal([1, 2], [[1, 0.15], [0.15, 0.25]], 30_000).T
    return np.c_[x, intercept[group] + slope[group] * x + rng.normal(size=len(x)), group]


def our_slopes() -> Job:
    import jbayes as jb

    (x, y, group), line = slopes().T, jb.basis.Constant() + jb.basis.Linear()
    return Job(
        lambda: jb.hierarchical.Regression(x, y, line, groups=group, varying=line).fit(),
        lambda fit: {
            "estimates": np.r_[fit.population.mean, fit.scale, fit.noise_variance],
            "log_evidence": fit.log_evidence,
        },
    )


def lme4_slopes() -> Job:
    table = slopes()

    def run() -> Reported:
        return run_r("lmer.R", "lme4", table)

    return Job(run, lambda found: {"estimates": found[:-1], "log_evidence": found[-1]})


CASES = [
    warm_case("warm-rows", rows),
    warm_case("warm-estimates", estimates),
    cold_case("cold-rows", rows, 5),
    *([cold_case("cold-radon", radon, 2)] if RADON.exists() else []),
    Case("slopes", our_slopes, {"lme4": lme4_slopes}, target=5, tolerance=1e-3),
]
