"""scikit-learn's exact Gaussian process."""

import warnings

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from bench.quality.scores import Normal

VERSION = sklearn.__version__


def _kernel(columns: int, nu: float, trend: str, period: float | None) -> kernels.Kernel:
    """For standardised X and y. Restarts are drawn within the bounds, so those are not vast."""
    start = np.full(columns, 0.3 if columns <= 2 else 3.0)
    kernel = kernels.ConstantKernel(1, (1e-5, 1e3)) * kernels.Matern(start, (1e-3, 1e3), nu)
    if trend == "linear":
        kernel += kernels.ConstantKernel(0.1, (1e-5, 1e3)) * kernels.DotProduct(1, "fixed")
    if trend == "smooth":
        kernel += kernels.ConstantKernel(10, (1e-5, 1e4)) * kernels.RBF(4, (0.5, 1e2))
    if period:
        season = kernels.ExpSineSquared(1, period, (0.1, 1e2), "fixed")
        kernel += kernels.ConstantKernel(0.1, (1e-5, 1e2)) * kernels.RBF(3, (1e-2, 1e3)) * season
    return kernel + kernels.WhiteKernel(0.05, (1e-7, 2))


def predict(
    X: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    *,
    nu: float,
    restarts: int,
    trend: str = "constant",
    period: float | None = None,
) -> Normal:
    centre, scale = X.mean(axis=0), X.std(axis=0)
    kernel = _kernel(X.shape[1], nu, trend, period and period / scale[0])
    model = GaussianProcessRegressor(
        kernel, n_restarts_optimizer=restarts, normalize_y=True, random_state=0
    )
    # A part that the data does not need ends at its bound, which draws a warning.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit((X - centre) / scale, y)
    mean, spread = model.predict((new - centre) / scale, return_std=True)
    return Normal(mean, spread**2)
