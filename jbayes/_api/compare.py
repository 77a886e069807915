"""Comparing models by their evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbayes._api.posterior import Posterior
from jbayes._model.protocols import Latent
from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, replace, to_numpy
from jbayes._solvers.dense import evidence
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.profile import energies
from jbayes._solvers.process.latent import ProcessLatent
from jbayes._solvers.process.posterior import design_of
from jbayes.prior import Normal


class Comparison(NamedTuple):
    """How the data weighs some models, in the order in which they were given."""

    log_bayes_factor: Array  # against the best
    probability: Array  # if the models were equally likely beforehand


@kernel(mode="numpy")
def _flat_fit(latent: DenseLatent) -> Array:
    """The number of flat features, the log volume that they span, and what they leave of y."""
    priors = tuple(
        replace(p, mean=0 * p.mean) if isinstance(p, Normal) else p for p in latent.model.priors
    )
    model = latent.model._replace(priors=priors)
    problem = evidence.pose(latent.summary, model)
    flat = np.flatnonzero(model.directions()[0])
    volume = 0.5 * xp.linalg.slogdet(problem.full_gram()[flat][:, flat])[1]
    return xp.array(
        [len(flat), volume, energies(evidence.reduce(problem, by_root=True))[-1] + problem.floor]
    )


class _Footing(NamedTuple):
    """What a fit knows of its rows, apart from its proper priors."""

    rows: float
    mean: float  # of y
    flat: float  # the rest are the results of `_flat_fit`
    volume: float
    residual: float


def _footing(fit: Latent) -> _Footing:
    if isinstance(fit, DenseLatent):
        rows, total = float(fit.summary.rows), float(fit.summary.totals.response)
        return _Footing(rows, float(fit.summary.offset) + total / rows, *np.asarray(_flat_fit(fit)))
    if not isinstance(fit, ProcessLatent):
        raise InputError(
            "compare cannot check that a fit with a Lattice has the rows and the flat terms of "
            "another. If it has, subtract their log_evidence."
        )
    model, (counts, X, y, _), offset = to_numpy((fit.model, fit.rows, fit.offset))
    flat = np.asarray(design_of(model, X))[:, model.directions()[0]]
    root = np.linalg.qr(np.sqrt(counts)[:, None] * np.c_[flat, y - offset], mode="r")
    lengths, rest = np.split(abs(np.diag(root)), [flat.shape[1]])
    mean = np.average(y, weights=counts)
    return _Footing(float(counts.sum()), mean, len(lengths), np.log(lengths).sum(), rest @ rest)


def _flat_terms(latent: Latent) -> list[object]:
    return [(type(p), jax.tree.structure(t)) for p, t, _ in latent.model.parts if p.flat(t).any()]


def _leave_the_same(rows: float, means: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether the fits have one mean of y, and their flat features leave one sum of squares."""
    slack = 1e-6 * np.sqrt(residuals.max() / rows) + 1e-12 * abs(means[0])
    return np.ptp(residuals) <= 1e-6 * residuals.max() and np.ptp(means) <= slack


def _require_same_rows_and_noise(latents: Sequence[Latent], rows: np.ndarray) -> None:
    if np.ptp(rows) > 1e-9 * rows[0]:
        raise InputError(
            "The models were fitted to different rows, so their evidence cannot be compared. Fit "
            "each to the same rows."
        )
    if len({latent.df is None for latent in latents}) > 1:
        raise InputError(
            "One model integrates the noise out under an improper prior and another does not, so "
            "the ratio of their evidence is arbitrary. Give each noise_variance=jb.Learn()."
        )


def _comparable(latents: Sequence[Latent]) -> np.ndarray:
    """Log evidences on a common footing, or an error if there is none."""
    rows, means, counts, volumes, residuals = np.array(list(map(_footing, latents))).T
    _require_same_rows_and_noise(latents, rows)
    if any(latent.has_errors for latent in latents):
        # Each model weights the rows in its own way, so only the same flat terms will do.
        same, volumes = all(_flat_terms(b) == _flat_terms(latents[0]) for b in latents), 0 * volumes
    else:
        same = np.ptp(counts) == 0 and _leave_the_same(rows[0], means, residuals)
    if not same:
        raise InputError(
            "The models differ in their flat features or in y. A flat prior has no scale, so the "
            "ratio of their evidence is arbitrary; give the features in which they differ a proper "
            "prior such as Isotropic(), or compare post.loo(X, y).log_prob(y).sum()."
        )
    # The same flat functions in other coordinates would otherwise shift the evidence.
    return np.array([float(latent.log_evidence) for latent in latents]) + volumes


@in_float64
def compare(*posteriors: Posterior) -> Comparison:
    """Weigh fits to the same rows by their evidence, at the hyperparameters that each has.

    The models must have the same flat functions; any other comparison is meaningless, and refused.

    Example:
        >>> x = np.linspace(-1, 1, 40)
        >>> bases = [jb.basis.Polynomial(degree) for degree in (1, 2)]
        >>> prior = jb.prior.Isotropic(1.0)
        >>> fits = [jb.fit(x, x**2, basis, prior=prior, noise_variance=0.01) for basis in bases]
        >>> jb.compare(*fits).probability.round(3).tolist()
        [0.0, 1.0]
    """
    if len(posteriors) < 2 or not all(isinstance(post, Posterior) for post in posteriors):
        raise InputError("compare takes two or more results of jb.fit, as separate arguments.")
    for post in posteriors:
        post._require_gaussian("compare", "compare the scores of jb.cross_validate")
    if len({(post._has_outputs, post._count) for post in posteriors}) > 1:
        raise InputError("The models have different numbers of outputs; fit each to the same y.")
    members = zip(*(post._members() for post in posteriors), strict=True)
    logs = np.stack([_comparable(latents) for latents in members], axis=-1)
    logs = (logs if posteriors[0]._has_outputs else logs[:, 0]) - logs.max(axis=0)
    return Comparison(logs, np.exp(logs) / np.exp(logs).sum(axis=0))
