"""The data and models that the kernels share. Each model is written for jbayes and for NumPy."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import cdist

import jbayes as jb
from bench.accelerator import dense

ROWS = 20_000
# The two lengthscales, the variance and the noise variance that make the data.
TRUTH = np.array([0.2, 0.3, 1.0, 0.02])
_BUMP_RADIUS = 0.1


@functools.cache
def training() -> tuple[np.ndarray, np.ndarray]:
    """A noisy draw from a Matérn process, at random points that span the unit square."""
    rng = np.random.default_rng(0)
    X = np.r_[[[0, 0], [1, 1]], rng.uniform(size=(ROWS - 2, 2))]
    weights = rng.normal(0, np.sqrt(dense.matern(64, TRUTH[:2], TRUTH[2])[0])).reshape(64, 64)
    surface = (dense.sines(X[:, 0], 64) @ weights * dense.sines(X[:, 1], 64)).sum(axis=1)
    return X, surface + rng.normal(0, np.sqrt(TRUTH[3]), ROWS)


@jax.jit(static_argnames="copies")
def repeated(X: jax.Array, y: jax.Array, copies: int) -> tuple[jax.Array, jax.Array]:
    """Many rows, made on the device, whose dense statistics are still cheap to know exactly."""
    return jnp.tile(X, (copies, 1)), jnp.tile(y, copies)


@dataclass(frozen=True)
class Process:
    """m × m sines under a Matérn prior, which take the folded routes."""

    m: int

    def basis(self) -> Any:
        return jb.basis.Sine(*dense.BOX, self.m) * jb.basis.Sine(*dense.BOX, self.m)

    def design(self, X: np.ndarray) -> np.ndarray:
        return dense.sine_products(X, self.m)

    def prior(self, values: Any = TRUTH) -> Any:
        return jb.prior.Matern(dense.NU, lengthscale=values[:2], variance=values[2])

    def variances(self, values: np.ndarray) -> tuple[np.ndarray, float]:
        return dense.matern(self.m, values[:2], values[2])


def _bumps(row: jax.Array, centres: jax.Array) -> jax.Array:
    square = (row[0] - centres[0]) ** 2 + (row[1] - centres[1]) ** 2
    return jnp.maximum(1 - square / _BUMP_RADIUS**2, 0)


@dataclass(frozen=True)
class Bumps:
    """`Custom` features, which take the general route. They are cheap, so products dominate."""

    size: int

    def _centres(self) -> np.ndarray:
        return np.random.default_rng(1).uniform(size=(2, self.size))

    def basis(self) -> Any:
        return jb.basis.Custom(_bumps, self._centres())

    def design(self, X: np.ndarray) -> np.ndarray:
        return (1 - cdist(X, self._centres().T, "sqeuclidean") / _BUMP_RADIUS**2).clip(0)

    def prior(self) -> Any:
        return jb.prior.Isotropic(self.size / 100)

    def variances(self, values: np.ndarray) -> tuple[np.ndarray, float]:
        return np.full(self.size, 100 / self.size), 0.0


Model = Process | Bumps


@functools.cache
def statistics(model: Model) -> jb.Statistics:
    """jbayes's statistics of the training rows."""
    return jax.block_until_ready(jb.summarize(*training(), model.basis()))


def condition(model: Model, found: jb.Statistics, copies: int = 1) -> jb.Posterior:
    """The posterior at the true values. Copies of a row share out its weight."""
    return found.fit(prior=model.prior(), noise_variance=copies * TRUTH[3])


@functools.cache
def posterior(model: Model) -> jb.Posterior:
    """jbayes's posterior given the training rows."""
    return jax.block_until_ready(condition(model, statistics(model)))


@functools.cache
def _sums(model: Model) -> dense.Sums:
    X, y = training()
    return dense.Sums.of(model.design(X), y)


def solved(model: Model, values: np.ndarray, copies: int = 1) -> dense.Posterior:
    """The dense posterior at any values of the hyperparameters."""
    variances, unresolved = model.variances(values)
    sums = _sums(model) if copies == 1 else _sums(model).times(copies)
    return dense.Posterior(sums, variances, copies * values[3] + unresolved)


@functools.cache
def reference(model: Model) -> dense.Posterior:
    """What `posterior` should be."""
    return solved(model, TRUTH)


def posterior_errors(found: jb.Posterior, wanted: dense.Posterior) -> dict[str, float]:
    """Between them, the weights and the evidence depend on every entry of the statistics."""
    return {
        "weights": dense.error(found.weights.mean, wanted.weights),
        "log evidence": dense.error(found.log_evidence, wanted.log_evidence),
    }
