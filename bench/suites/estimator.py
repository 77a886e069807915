"""The scikit-learn regressor, against scikit-learn's own: fit, then predict with `return_std`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench import surfaces
from bench.case import Case, Job


def _fit_and_predict(make: Callable[[], Any], X: np.ndarray, y: np.ndarray, where: Any) -> Job:
    def run() -> tuple[np.ndarray, np.ndarray]:
        return make().fit(X, y).predict(where, return_std=True)

    return Job(run, lambda found: {"mean": found[0], "std": found[1]})


def linear(rows: int, columns: int, *, peer: bool) -> Job:
    """Bayesian ridge regression with no intercept, on both sides."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = X @ rng.normal(size=columns) + rng.normal(size=rows)
    if peer:
        from sklearn.linear_model import BayesianRidge

        flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
        return _fit_and_predict(partial(BayesianRidge, fit_intercept=False, **flat), X, y, X)
    import jbayes as jb

    make = partial(jb.sklearn.BasisRegressor, jb.basis.Linear(), prior=jb.prior.Isotropic())
    return _fit_and_predict(make, X, y, X)


def surface(rows: int, *, peer: bool) -> Job:
    """The default model, and the exact Matérn process that it stands for."""
    data = (*surfaces.samples(rows), surfaces.samples(10_007, seed=1)[0])
    if peer:
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        kernel = 1.0 * kernels.Matern([0.3, 0.3], nu=2.5) + kernels.WhiteKernel(0.1)
        return _fit_and_predict(partial(GaussianProcessRegressor, kernel, normalize_y=True), *data)
    from jbayes.sklearn import BasisRegressor

    return _fit_and_predict(BasisRegressor, *data)


def _case(name: str, job: Callable[..., Job], tolerance: float) -> Case:
    peers = {"scikit-learn": partial(job, peer=True)}
    return Case(name, partial(job, peer=False), peers, target=1.0, tolerance=tolerance)


CASES = [
    _case("linear-101x3", partial(linear, 101, 3), 1e-4),
    _case("linear-100003x37", partial(linear, 100_003, 37), 1e-4),
    # Only the default model has hyperpriors, so the two agree to a few percent.
    _case("default-1009", partial(surface, 1009), 0.05),
]
