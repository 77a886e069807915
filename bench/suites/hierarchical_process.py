"""Sampling a Gaussian process in one dimension: 10,000 rows, 64 sines and a Matérn 5/2 prior."""

import functools
import itertools
from typing import Any

import numpy as np

from bench.case import Case, Job
from bench.programs.groups import compiled_chains
from bench.suites.hierarchical import sampling

EDGE, SIZE = 1.5, 64


def _data() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 10_000)
    return {"x": x, "y": np.sin(7 * x) + 0.5 * np.cos(15 * x**2) + rng.normal(0, 0.3, len(x))}


def _hyperpriors() -> dict[str, Any]:
    import numpyro.distributions as dist

    return {
        "lengthscale": dist.LogNormal(-1.0, 1.0),
        "variance": dist.LogNormal(0.0, 1.0),
        "noise_variance": dist.LogNormal(-2.0, 1.0),
    }


def ours() -> Job:
    import jbayes as jb

    (x, y), given, seeds = _data().values(), _hyperpriors(), itertools.count()
    options = {"noise_variance": given.pop("noise_variance"), "prior": jb.prior.Matern(**given)}
    basis = jb.basis.Sine(-EDGE, EDGE, SIZE)
    return sampling(lambda: jb.sample(next(seeds), x, y, basis, **options))


def _model(data: dict[str, Any], centred: bool) -> None:
    import numpyro
    import numpyro.distributions as dist
    from numpyro.contrib.hsgp.approximation import linear_approximation
    from numpyro.contrib.hsgp.spectral_densities import diag_spectral_density_matern

    length, variance, noise = itertools.starmap(numpyro.sample, _hyperpriors().items())
    spectrum = diag_spectral_density_matern(2.5, variance, length, EDGE, SIZE, 1)
    curve = linear_approximation(data["features"], spectrum**0.5, SIZE, non_centered=not centred)
    numpyro.sample("y", dist.Normal(curve, noise**0.5), obs=data["y"])


def hsgp(centred: bool) -> Job:
    """With the features made beforehand, and the dense metric that its correlations call for."""
    from numpyro.contrib.hsgp.laplacian import eigenfunctions

    data, seeds = _data(), itertools.count()
    data["features"] = np.asarray(eigenfunctions(data.pop("x"), EDGE, SIZE))
    run = compiled_chains(functools.partial(_model, centred=centred), dense_mass=True)
    return sampling(lambda: run(data, next(seeds)))


CASES = [Case("hsgp", ours, {"NumPyro hsgp": functools.partial(hsgp, True)}, 50, tolerance=0.1)]
