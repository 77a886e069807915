"""Kernels that run many small problems side by side: fits under `vmap`, and chains of NUTS."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jbayes as jb
from bench.accelerator import counts, dense
from bench.accelerator.kernel import Kernel, Trial

_ROWS, _SIZE, _DRAWS = 200, 20, 500
_NOISE = 0.09
# The standard deviation of the normal hyperpriors on the logarithms.
_SPREAD = 2.0
# In posterior standard deviations: six standard errors of a mean of 600 independent draws.
_MONTE_CARLO = 0.25


def _series(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy curves with standard normal weights, each at inputs of its own."""
    rng = np.random.default_rng(3)
    x, order = rng.uniform(size=_ROWS), rng.permuted(np.tile(np.arange(_ROWS), (count, 1)), axis=1)
    curves = rng.normal(size=(count, _SIZE)) @ dense.sines(x, _SIZE).T
    y = curves + rng.normal(0, np.sqrt(_NOISE), curves.shape)
    return x[order], np.take_along_axis(y, order, axis=1)


def _evidence(sums: dense.Sums, logs: np.ndarray) -> float:
    """The dense log evidence, at the logarithms of the precision and the noise variance."""
    return dense.Posterior(sums, np.full(_SIZE, np.exp(-logs[0])), np.exp(logs[1])).log_evidence


def _fit_one(x: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
    post = jb.fit(x, y, jb.basis.Sine(*dense.BOX, _SIZE), prior=jb.prior.Isotropic())
    return post.prior.precision, post.noise_variance, post.log_evidence, post.converged


def _fitting(count: int) -> Trial:
    x, y = _series(count)

    def errors(result: tuple[jax.Array, ...]) -> dict[str, float]:
        *values, found, converged = jax.device_get(result)
        chosen, wanted, gains = np.linspace(0, count - 1, 16, dtype=int), [], []
        for k, logs in zip(chosen, np.log(values).T[chosen], strict=True):
            evidence = partial(_evidence, dense.Sums.of(dense.sines(x[k], _SIZE), y[k]))
            wanted.append(evidence(logs))
            gains.append(dense.shortfall(evidence, logs, wanted[-1], 2e-3 * np.eye(2)))
        return {
            "log evidence": dense.error(found[chosen], np.array(wanted)),
            "optimum": np.max(gains) / _ROWS,
            "unconverged": 1 - converged.mean(),
        }

    return Trial(partial(jax.jit(jax.vmap(_fit_one)), *jax.device_put((x, y))), errors)


def fits(count: int) -> Kernel:
    work, memory = counts.batch(count, _ROWS, _SIZE), 64 * count * _ROWS * _SIZE
    prepare = partial(_fitting, count)
    return Kernel("batched-fits", f"M={_SIZE}", count, "fits", prepare, work, memory=memory)


def _by_quadrature(sums: dense.Sums) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and standard deviation of the two logarithms."""
    axes = np.linspace(-3, 3, 31), np.log(_NOISE) + np.linspace(-1, 1, 31)
    nodes = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    logs = np.array([_evidence(sums, node) - node @ node / (2 * _SPREAD**2) for node in nodes])
    weights = np.exp(logs - logs.max())
    mean = np.average(nodes, axis=0, weights=weights)
    return mean, np.sqrt(np.average((nodes - mean) ** 2, axis=0, weights=weights))


def _sampling(chains: int) -> Trial:
    from numpyro.distributions import LogNormal

    ((x,), (y,)), hyperprior = _series(1), LogNormal(0.0, _SPREAD)
    basis, prior = jb.basis.Sine(*dense.BOX, _SIZE), jb.prior.Isotropic(hyperprior)

    def run() -> Any:
        found = jb.sample(
            0, x, y, basis, prior=prior, noise_variance=hyperprior, chains=chains, draws=_DRAWS
        )
        return found["precision"], found["noise_variance"]

    def errors(result: Any) -> dict[str, float]:
        logs = np.log(jax.device_get(result)).reshape(2, -1)
        mean, std = _by_quadrature(dense.Sums.of(dense.sines(x, _SIZE), y))
        return {
            "mean": np.abs((logs.mean(axis=1) - mean) / std).max(),
            "std": np.abs(logs.std(axis=1) / std - 1).max(),
        }

    return Trial(run, errors)


def nuts(chains: int) -> Kernel:
    work, prepare = counts.sampling(chains * _DRAWS, _ROWS, _SIZE), partial(_sampling, chains)
    return Kernel("nuts", f"M={_SIZE}", chains, "chains", prepare, work, tolerance=_MONTE_CARLO)
