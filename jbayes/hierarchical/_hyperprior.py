"""What a NumPyro distribution on the population mean says about where to start.

If it disagrees with the data, the posterior has two peaks: the mean follows the data, or it follows
the hyperprior and the groups lie far from it.
"""

import contextlib
from typing import Any

import jax
import numpy as np

from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array


def centre_of(hyperprior: Any, otherwise: float) -> float:
    """The distribution's mean or location, if it has one."""
    for name in ("mean", "loc"):
        with contextlib.suppress(AttributeError, NotImplementedError):
            if np.isfinite(centre := float(getattr(hyperprior, name))):
                return centre
    return otherwise


@kernel(mode="quick")
def _log_prob(hyperprior: Any, values: np.ndarray) -> jax.Array:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        inside = hyperprior.support(values) if hasattr(hyperprior, "support") else True
        return jax.numpy.where(inside, hyperprior.log_prob(values), -np.inf)


def best_start(hyperprior: Any, means: np.ndarray, log_evidence: Array) -> tuple[int, ...]:
    """The place of the most probable of some candidates, or else of the greatest evidence."""
    scores = log_evidence
    if hyperprior is not None:
        posterior = log_evidence + np.asarray(_log_prob(hyperprior, means))
        if np.isfinite(posterior).any():
            scores = np.where(np.isfinite(posterior), posterior, -np.inf)
    return tuple(map(int, np.unravel_index(scores.argmax(), scores.shape)))
