"""What one fit says about the bases of its `Auto` terms."""

from typing import cast

import numpy as np

from jbayes._auto.draft import Draft
from jbayes._auto.exact import Learned
from jbayes._auto.residuals import Sample, noise_floor
from jbayes._auto.sizer import Findings, Review, Sizer
from jbayes._model.model import Model
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import replace
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.predict import mean_at
from jbayes.basis._sites import Sites
from jbayes.prior._spectral import Spectral

# Errors with less than this share of y's variance are not worth a larger basis.
_NEGLIGIBLE = 1e-8
# But they must be small beside any noise, down to the faintest that sines can reach.
_BESIDE_NOISE, _FAINTEST = 0.02, 1e-13
# With more than this share of noise that is so already.
_ORDINARY = 1e-5

Start = DenseLatent | Learned


def _negligible(draft: Draft, sample: Sample, noise: float) -> float:
    """A variance too small to be worth more functions. On a line it gives way to real noise."""
    usual = _NEGLIGIBLE * draft.spread
    columns = {index for sizer in draft.sizers.values() for index in sizer.region.indices}
    if len(columns) > 1 or noise > _ORDINARY * draft.spread:
        return usual
    floor = noise_floor(sample.X[:, columns.pop()], sample.y)
    return min(usual, _BESIDE_NOISE * floor) if floor > _FAINTEST * draft.spread else usual


def findings_of(fit: DenseLatent | Learned, draft: Draft, sample: Sample) -> Findings:
    model, noise = fit.model, float(fit.model.noise) + sample.error_variance
    if isinstance(fit, Learned):
        residuals = fit.residuals
    else:
        residuals = sample.y - fetch(mean_at(model.basis, fit.mean, Sites((sample.X,))))
    unexplained = float(sample.weight @ residuals**2 / sample.weight.sum())
    latent = max(noise, unexplained) * float(fit.effective_size) / sample.total
    negligible, is_exact = _negligible(draft, sample, noise), isinstance(fit, Learned)
    return Findings(sample, residuals, unexplained, noise, latent, negligible, is_exact)


def review_all(model: Model, draft: Draft, findings: Findings) -> dict[int, Review]:
    return {
        k: sizer.review(cast(Spectral, model.priors[k]), model.basis.terms[k], findings)
        for k, sizer in draft.sizers.items()
    }


def next_start(fit: Start, reviews: dict[int, Review], spread: float) -> Start:
    priors = list(fit.model.priors)
    for k, review in reviews.items():
        if review.lengthscale is not None:
            priors[k] = replace(
                priors[k], lengthscale=review.lengthscale, variance=np.array(spread)
            )
    return fit._replace(model=fit.model._replace(priors=tuple(priors)))


def betters(reviews: dict[int, Review]) -> dict[int, Sizer]:
    return {k: review.better for k, review in reviews.items() if review.better}
