"""The rainfall example with scikit-learn."""

import warnings

import numpy as np
from rainfall_job import CENTRES, DECEMBER, FIGURES, NOVEMBER, X, report
from sklearn.linear_model import BayesianRidge, LinearRegression


def design(x: np.ndarray) -> np.ndarray:
    bumps = np.exp(-0.5 * ((x[:, None] - CENTRES) / 10) ** 2) / (10 * np.sqrt(2 * np.pi))
    return np.c_[np.ones(len(x)), bumps]


def least_squares(x: np.ndarray, y: np.ndarray) -> LinearRegression:
    return LinearRegression(fit_intercept=False, tol=1e-15).fit(design(x), y)


residuals = DECEMBER - least_squares(NOVEMBER, DECEMBER).predict(design(NOVEMBER))
noise, bands = np.mean(residuals**2), []
# BayesianRidge holds a precision fixed only under an overwhelming hyperprior.
held = {"alpha_1": 1e15, "alpha_2": 1e15 * noise, "lambda_1": 1e15, "lambda_2": 1e25}
for first in (5, 0):
    x, y = NOVEMBER[first:], DECEMBER[first:]
    bayes = BayesianRidge(fit_intercept=False, **held).fit(design(x), y)
    bands += [
        (least_squares(x, y).predict(design(X)), noise**0.5),
        bayes.predict(design(X), return_std=True),
    ]
if FIGURES:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    warnings.simplefilter("ignore")
    kernel = 1.0 * kernels.Matern(30, nu=2.5) + kernels.WhiteKernel()
    default = GaussianProcessRegressor(kernel, normalize_y=True).fit(NOVEMBER[:, None], DECEMBER)
    bands.append(default.predict(X[:, None], return_std=True))
report(bands)
