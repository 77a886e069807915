"""Kernels that go from rows to a posterior: statistics, factors and the evidence."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jbayes as jb
from bench.accelerator import counts, dense, problems
from bench.accelerator.kernel import Kernel, Trial
from bench.accelerator.problems import ROWS, TRUTH, Bumps, Model, Process

# Directions among the logarithms of the hyperparameters. Each costs two dense factorisations.
_DIRECTIONS = np.array([[1.0, 0.7, -0.4, 0.2], [0.3, -1.0, -0.6, -0.1]])


def _summarising(model: Model, rows: int, *, from_host: bool = False) -> Trial:
    copies, basis = rows // ROWS, model.basis()
    data = jax.block_until_ready(problems.repeated(*problems.training(), copies))
    if from_host:
        data = tuple(map(np.array, data))

    def errors(found: jb.Statistics) -> dict[str, float]:
        wanted = problems.solved(model, TRUTH, copies)
        return problems.posterior_errors(problems.condition(model, found, copies), wanted)

    def transfer() -> Any:
        return jax.device_put([array.view() for array in data], may_alias=False)

    return Trial(lambda: jb.summarize(*data, basis), errors, transfer if from_host else None)


def statistics(rows: int, m: int, *, from_host: bool = False) -> Kernel:
    variant = f"M={m}x{m}" + "-from-host" * from_host
    prepare = partial(_summarising, Process(m), rows, from_host=from_host)
    return Kernel("statistics", variant, rows, "rows", prepare, counts.statistics(rows, m))


def general_gram(rows: int, size: int) -> Kernel:
    prepare, work = partial(_summarising, Bumps(size), rows), counts.general_gram(rows, size)
    return Kernel("custom-gram", f"rows={rows}", size, "M", prepare, work, memory=80 * size**2)


def _factorising(model: Process) -> Trial:
    found = problems.statistics(model)
    return Trial(
        lambda: problems.condition(model, found),
        lambda post: problems.posterior_errors(post, problems.reference(model)),
    )


def factorisation(m: int) -> Kernel:
    prepare, work = partial(_factorising, Process(m)), counts.factorisation(m**2)
    return Kernel("factorisation", "posterior", m**2, "M", prepare, work, memory=80 * m**4)


def _dense_evidence(model: Process, logs: np.ndarray) -> float:
    return problems.solved(model, np.exp(logs)).log_evidence


def _differentiating(model: Process) -> Trial:
    # Away from the truth, so that the slope is far from zero.
    found, logs, step = problems.statistics(model), np.log(TRUTH) + 0.5, 1e-4

    @jax.jit
    @jax.value_and_grad
    def slope(logs: jax.Array, found: jb.Statistics) -> jax.Array:
        values = jnp.exp(logs)
        return found.fit(prior=model.prior(values), noise_variance=values[3]).log_evidence

    def errors(result: tuple[jax.Array, jax.Array]) -> dict[str, float]:
        value, gradient = jax.device_get(result)
        before, after = (_dense_evidence(model, logs + s * _DIRECTIONS[0]) for s in (-step, step))
        miss = gradient @ _DIRECTIONS[0] - (after - before) / (2 * step)
        return {
            "log evidence": dense.error(value, (before + after) / 2),
            "slope": abs(miss) / np.linalg.norm(gradient),
        }

    return Trial(partial(slope, jax.device_put(logs), found), errors)


def gradient(m: int) -> Kernel:
    prepare, work = partial(_differentiating, Process(m)), counts.gradient(m**2)
    return Kernel("evidence-gradient", "jax.grad", m**2, "M", prepare, work, memory=80 * m**4)


def _searching(model: Process) -> Trial:
    found = problems.statistics(model)

    def errors(post: jb.Posterior) -> dict[str, float]:
        learned = post.prior.lengthscale, post.prior.variance, post.noise_variance
        values = np.hstack(jax.device_get(learned))
        wanted, evidence = problems.solved(model, values), partial(_dense_evidence, model)
        gain = dense.shortfall(evidence, np.log(values), wanted.log_evidence, 2e-3 * _DIRECTIONS)
        gain = np.maximum(gain, problems.reference(model).log_evidence - wanted.log_evidence)
        return problems.posterior_errors(post, wanted) | {"optimum": gain / ROWS}

    return Trial(lambda: found.fit(prior=jb.prior.Matern(dense.NU)), errors)


def fit(m: int) -> Kernel:
    prepare = partial(_searching, Process(m))
    return Kernel("evidence-fit", "Matern", m**2, "M", prepare, counts.fit(m**2), memory=160 * m**4)
