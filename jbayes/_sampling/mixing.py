"""Draws of the weights, and the mean and covariance that they have over all draws.

A prediction's mean and variance depend on the weights only through those two, so mixing them once
leaves the fast routes of a single fit open.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.kernel import kernel
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.threads import run_together
from jbayes._runtime.trees import Array
from jbayes._sampling.target import Regression
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.triangles import compress
from jbayes.basis._base import Basis
from jbayes.prior import Prior
from jbayes.prior._spectral import Spectral

T = TypeVar("T")

# The most draws, and the most entries of their roots, to hold at once.
_MOST_DRAWS, _ROOM = 125, 1 << 21
_THREADS = 4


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
    """One output's model, its posterior at the mode, and (draws, ...) hyperparameters."""

    target: Regression
    mode: DenseLatent
    values: list[Array]
    draws: int


def _in_chunks(output: Output, task: str, job: Callable[[Iterator[Any]], T]) -> list[T]:
    """Run `job` in a few threads, each on its own chunks of draws.

    A chunk is the positions of its draws, and which of them are not padding.
    """
    step = min(max(_ROOM // len(output.mode.mean) ** 2, 1), _MOST_DRAWS)
    starts = np.arange(0, output.draws, step)

    def chunks(starts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in starts:
            wanted = start + np.arange(step)
            yield np.minimum(wanted, output.draws - 1), wanted < output.draws
            bar.update(min(step, output.draws - start))

    with progress_bar(task, total=output.draws, unit="draw") as bar:
        shares = np.array_split(starts, min(_THREADS, len(starts)))
        return run_together([functools.partial(job, chunks(share)) for share in shares])


@kernel()
def _weights(target: Regression, values: list[Array], normals: Array) -> Array:
    return jax.lax.map(lambda inputs: target.weights(*inputs), (values, normals))


def draw_weights(output: Output, random: np.random.Generator) -> np.ndarray:
    """One exact draw of the weights for each draw of the hyperparameters."""
    normals = random.standard_normal((output.draws, len(output.mode.mean)))
    weights, target = np.empty(normals.shape), jax.device_put(output.target)

    def job(chunks: Iterator[Any]) -> None:
        for rows, _ in chunks:
            weights[rows] = _weights(target, [x[rows] for x in output.values], normals[rows])

    _in_chunks(output, "drawing weights", job)
    return weights


class _Sums(NamedTuple):
    root: Array  # of the sum of the covariances
    noise: Array
    spectral: dict[int, _Averaged]


@jax.jit
def _sums(target: Regression, values: list[Array], share: Array) -> tuple[_Sums, Array]:
    """The sums over some draws, and their conditional means."""

    def one(values: list[Array]) -> tuple[_Sums, Array]:
        fit = target.fit(values)
        spectral = {
            number: _Averaged(p.variance, p.remainder(term), jnp.exp(p.log_variance(term)))
            for number, (p, term, _) in enumerate(fit.model.parts)
            if isinstance(p, Spectral)
        }
        return _Sums(fit.root, fit.model.noise, spectral), fit.mean

    each, means = jax.lax.map(lambda inputs: one(inputs[0]), (values, share))
    root = compress((each.root * jnp.sqrt(share)[:, None, None]).reshape(-1, means.shape[1]))
    return _Sums(root, *jax.tree.map(lambda x: jnp.tensordot(share, x, 1), each[1:])), means


@jax.jit
def _add(a: _Sums, b: _Sums) -> _Sums:
    return _Sums(compress(a.root, b.root), *jax.tree.map(jnp.add, a[1:], b[1:]))


def mix(output: Output) -> DenseLatent:
    """A fit with the mixture's moments. Stacking roots keeps the digits of small variances."""
    mode, target = output.mode, jax.device_put(output.target)
    means = np.empty((output.draws, len(mode.mean)))

    def sums(chunk: tuple[np.ndarray, np.ndarray]) -> _Sums:
        rows, real = chunk
        found, means[rows] = _sums(target, [x[rows] for x in output.values], real / output.draws)
        return found

    parts = _in_chunks(output, "mixing", lambda chunks: functools.reduce(_add, map(sums, chunks)))
    total, mean = jax.device_get(functools.reduce(_add, parts)), means.mean(axis=0)
    rows = np.concatenate([total.root, (means - mean) / output.draws**0.5])
    root = np.flip(np.linalg.qr(rows[:, ::-1], mode="r")).copy()
    priors = tuple(total.spectral.get(k, prior) for k, prior in enumerate(mode.model.priors))
    model = mode.model._replace(priors=priors, noise=total.noise)
    return mode._replace(model=model, mean=mean, root=root, covariance=root.T @ root, df=None)
