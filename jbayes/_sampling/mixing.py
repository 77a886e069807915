"""The mean and covariance that the weights have over all draws of the hyperparameters.

A prediction's mean and variance depend on the weights only through those two, so mixing them once
leaves the fast routes of a single fit open.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._distributions.mixture import spaced
from jbayes._runtime.kernel import kernel
from jbayes._runtime.threads import in_threads
from jbayes._runtime.trees import Array, to_numpy
from jbayes._sampling.target import Regression
from jbayes._solvers.dense.deflation import as_matrix
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.triangles import compress
from jbayes.basis._base import Basis
from jbayes.prior import Prior
from jbayes.prior._spectral import Spectral

# How many draws a thread takes at a time, at most.
_CHUNK = 128
# The most entries of their roots to hold at once.
_ROOM = 1 << 21


class _Averaged(Prior):
    """What a spectral prior adds to the variance of a prediction, averaged over draws."""

    variance: Array
    unresolved: Array
    by_weight: Array

    restore = Spectral.restore

    def log_variance(self, term: Basis) -> Array:
        return jnp.log(self.by_weight)

    def remainder(self, term: Basis) -> Array:
        return self.unresolved


class Output(NamedTuple):
    """One output's model, its posterior at the mode, and a row for each draw."""

    target: Regression
    mode: DenseLatent
    points: Array


class _Sums(NamedTuple):
    spread: Array  # the sum of the covariances or, where digits are scarce, a root of it
    noise: Array
    spectral: dict[int, _Averaged]


@kernel()
def _sums(target: Regression, points: Array, shares: Array) -> tuple[_Sums, Array]:
    """The sums over some draws, and their conditional means."""

    def one(point: Array) -> tuple[_Sums, Array]:
        fit = target.fit(point)
        spectral = {
            number: _Averaged(p.variance, p.remainder(term), jnp.exp(p.log_variance(term)))
            for number, (p, term, _) in enumerate(fit.model.parts)
            if isinstance(p, Spectral)
        }
        spread = fit.root if target.solver.exact else fit.field.formed().covariance
        assert spread is not None
        return _Sums(as_matrix(spread), fit.model.noise, spectral), fit.mean

    each, means = jax.lax.map(lambda inputs: one(inputs[0]), (points, shares))
    total = jax.tree.map(lambda x: jnp.tensordot(shares, x, 1), each)
    if target.solver.exact:
        roots = each.spread * jnp.sqrt(shares)[:, None, None]
        total = total._replace(spread=compress(roots.reshape(-1, means.shape[1])))
    return total, means


def _root_of(covariance: Array) -> Array:
    """A root of a covariance that may be singular, and whose variances may differ vastly."""
    sizes = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), 1))
    values, vectors = np.linalg.eigh(covariance / sizes / sizes[:, None])
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * sizes


def mix(output: Output) -> DenseLatent:
    """A fit with the mixture's moments."""
    mode, target, exact = output.mode, jax.device_put(output.target), output.target.solver.exact
    points = output.points[spaced(len(output.points)) if target.is_costly else slice(None)]
    count, step = len(points), min(max(_ROOM // len(mode.mean) ** 2, 1), _CHUNK)
    means = np.empty((count, len(mode.mean)))

    def sums(start: int) -> _Sums:
        wanted = start + np.arange(step)
        rows = np.minimum(wanted, count - 1)
        found, means[rows] = to_numpy(_sums(target, points[rows], (wanted < count) / count))
        return found

    def add(a: _Sums, b: _Sums) -> _Sums:
        spread = compress(a.spread, b.spread) if exact else a.spread + b.spread
        return _Sums(spread, *jax.tree.map(np.add, a[1:], b[1:]))

    total = functools.reduce(add, in_threads(sums, range(step, count, step), "mixing"), sums(0))
    within, mean = total.spread if exact else _root_of(total.spread), means.mean(axis=0)
    rows = np.concatenate([within, (means - mean) / count**0.5])
    root = np.flip(np.linalg.qr(rows[:, ::-1], mode="r")).copy()
    priors = tuple(total.spectral.get(k, prior) for k, prior in enumerate(mode.model.priors))
    model = mode.model._replace(priors=priors, noise=total.noise)
    return mode._replace(model=model, mean=mean, root=root, covariance=root.T @ root, df=None)
