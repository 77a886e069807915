"""Plain, dense formulas that share no code with jbayes."""

from typing import NamedTuple

import mpmath
import numpy as np
from scipy import linalg, special

NOVEMBER = np.array([23.9, 43.3, 36.3, 40.6, 57.0, 52.5, 46.1, 142.0, 112.6, 23.7])
DECEMBER = np.array([41.0, 52.0, 18.7, 55.0, 40.0, 29.2, 51.0, 17.6, 46.6, 57.0])


class Dense(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float

    def at(self, design):
        return design @ self.mean, np.einsum(
            "ij,jk,ik->i", design, self.covariance, design, optimize=True
        )


def dense_posterior(design, y, precision, noise, prior_mean=None):
    """Bishop's equations 3.50, 3.51 and 3.86. A singular precision is flat where it is zero."""
    precision = (
        np.diag(np.broadcast_to(precision, design.shape[1]))
        if np.ndim(precision) < 2
        else precision
    )
    noise = np.broadcast_to(noise, y.shape)
    prior_mean = np.zeros(design.shape[1]) if prior_mean is None else prior_mean
    total = precision + design.T @ (design / noise[:, None])
    covariance = np.linalg.inv(total)
    change = np.linalg.solve(total, design.T @ ((y - design @ prior_mean) / noise))
    residual = y - design @ (prior_mean + change)
    values = np.linalg.eigvalsh(precision)
    diagonal = np.count_nonzero(precision - np.diag(np.diag(precision))) == 0
    proper = values[values > (0 if diagonal else 1e-12 * values.max())]
    evidence = -0.5 * (
        np.log(2 * np.pi * noise).sum()
        - (len(values) - len(proper)) * np.log(2 * np.pi)
        + residual @ (residual / noise)
        + change @ precision @ change
        + np.linalg.slogdet(total)[1]
        - np.log(proper).sum()
    )
    return Dense(prior_mean + change, covariance, evidence)


def precise_posterior(features, X, y, precision, noise, where):
    """The latent mean and variance at `where`, from mpmath `features` in 60-digit arithmetic."""
    with mpmath.workdps(60):
        design, query = (mpmath.matrix([features(row) for row in points]) for points in (X, where))
        total = design.T * design / noise + mpmath.eye(design.cols) * precision
        spread = query * total**-1
        mean = spread * (design.T * mpmath.matrix(y.tolist())) / noise
        variance = [(spread[i, :] * query[i, :].T)[0] for i in range(query.rows)]
        return np.array(mean.tolist(), dtype=float).ravel(), np.array(variance, dtype=float)


def matern(a, b, lengthscale, variance, nu=2.5):
    """The Matérn kernel; nu=inf is the squared exponential."""
    a, b = (np.reshape(points, (len(points), -1)) / lengthscale for points in (a, b))
    r = np.sqrt(((a[:, None] - b[None]) ** 2).sum(axis=-1))
    if nu == np.inf:
        return variance * np.exp(-0.5 * r**2)
    z = np.maximum(np.sqrt(2 * nu) * r, 1e-30)
    if nu == 2.5:
        return variance * (1 + z + z * z / 3) * np.exp(-z)
    return variance * 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z)


def exact_process(X, y, where, prior, noise, nu=2.5):
    """The latent mean and covariance of ordinary kriging: a Matérn process plus a flat constant."""

    def kernel(a, b):
        return matern(a, b, prior.lengthscale, prior.variance, nu)

    factor, cross = linalg.cho_factor(kernel(X, X) + noise * np.eye(len(y))), kernel(X, where)
    gain, ones = linalg.cho_solve(factor, cross), linalg.cho_solve(factor, np.ones(len(y)))
    level, rest = ones @ y / ones.sum(), 1 - gain.sum(axis=0)
    covariance = kernel(where, where) - cross.T @ gain + np.outer(rest, rest) / ones.sum()
    return level + gain.T @ (y - level), covariance


def mesh(*axes):
    """The cells of a grid as rows, last axis fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def difference_penalty(size, order=2):
    differences = np.diff(np.eye(size), order, axis=0)
    return differences.T @ differences
