"""Saving a model and loading it again, against a joblib pickle of the same posterior."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench import surfaces
from bench.case import Case, Job

_PROBES = surfaces.samples(200, seed=2)[0]


def _fitted(side: int) -> Any:
    import jbayes as jb

    basis = jb.basis.Sine(-0.5, 1.5, side) * jb.basis.Sine(-0.5, 1.5, side)
    prior = jb.prior.Matern(lengthscale=0.2, variance=1.0)
    return jb.fit(*surfaces.samples(10_007), basis, prior=prior, noise_variance=0.01)


def _round_trip(side: int, save: Callable[[Any, Path], Any], load: Callable[[Path], Any]) -> Job:
    post, folder = _fitted(side), tempfile.TemporaryDirectory()

    def run() -> Any:
        save(post, Path(folder.name, "model"))
        return load(Path(folder.name, "model"))

    return Job(
        run,
        lambda loaded: {"variance": loaded.predict(_PROBES).variance},
        lambda loaded: {"MB": Path(folder.name, "model").stat().st_size / 1e6},
    )


def ours(side: int) -> Job:
    import jbayes as jb

    return _round_trip(side, jb.Posterior.save, jb.load)


def pickled(side: int) -> Job:
    import joblib

    return _round_trip(side, joblib.dump, joblib.load)


CASES = [
    Case(f"{side**2}-weights", partial(ours, side), {"joblib": partial(pickled, side)})
    for side in (7, 31, 61)
]
