"""Fitting a model with `Auto` terms."""

from typing import Any, NamedTuple, cast

import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError, ResolutionWarning
from jbayes._foundation.learn import Learn, as_hyperparameter
from jbayes._foundation.precision import EPSILON, TOLERANCE
from jbayes._foundation.progress import progress_bar
from jbayes._foundation.trees import Array, in_trace, replace
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.model import Model
from jbayes._gaussian.predict import mean_at
from jbayes._gaussian.rows import Rows
from jbayes._inference.parameters import unknowns
from jbayes._models import diagnose
from jbayes._models.auto import inducing, sines
from jbayes._models.auto.residuals import Sample
from jbayes._models.auto.sizer import Findings, Region, Review, Sizer
from jbayes._models.estimate import from_rows
from jbayes._models.hyperpriors import HalfNormalRoot
from jbayes._models.specify import assign_priors, specify
from jbayes._models.warm import warm
from jbayes.basis import Auto, Basis, Kernel, Linear
from jbayes.basis._base import constant_term, side_by_side
from jbayes.basis._sites import Sites
from jbayes.prior import Isotropic, Prior
from jbayes.prior._spectral import Spectral

_MOST_SINE_COLUMNS, _MOST_COLUMNS = 3, 50
_MOST_FITS = 8
# Errors with less than this share of y's variance are not worth a larger basis.
_NEGLIGIBLE = 1e-8
# Past this many operations, n·M², QR is kept for rounding errors that could rival truncation's.
_SLOW_QR, _BESIDE_TRUNCATION = 2e10, 1e-3
# The lengthscales of a kernel are learned from at most this many rows, as each step rereads them.
_SEARCHED_ROWS = 8192
# Above this size, each step of a search takes a noticeable time.
_DEAR = 1100


def _under(value: Any, hyperprior: Any) -> Any:
    """A hyperparameter with a hyperprior, if it is learned and has none."""
    if isinstance(value, Learn) and value.hyperprior is None:
        return replace(value, hyperprior=hyperprior)
    return value


def _spread(sample: Sample, basis: Basis) -> float:
    """The mean square of y that the model must explain. It is above zero even if y is constant."""
    mean = np.average(sample.y, weights=sample.weight)
    centred = sample.y - (0 if constant_term(basis) is None else mean)
    return float(np.average(centred**2, weights=sample.weight) + (EPSILON * mean) ** 2) or 1e-60


def _region(term: Auto, sample: Sample, columns: Columns) -> Region:
    if len(term.reads) > _MOST_COLUMNS:
        raise InputError(
            f"Auto models up to {_MOST_COLUMNS} columns, and this one reads {len(term.reads)}. "
            "Choose some with Auto(columns=...), and add terms such as Linear for the rest."
        )
    diagnose.require_spread(sample.low, sample.high, term.reads, columns)
    low, high = sample.low[list(term.reads)], sample.high[list(term.reads)]
    if term.bounds is not None:
        first, last = np.asarray(term.bounds).T
        low, high = np.minimum(low, first), np.maximum(high, last)
    return Region(term.reads, low, high)


class _Draft(NamedTuple):
    """A model whose `Auto` terms have sizers."""

    terms: list[Basis]
    priors: list[Prior]
    noise: Any
    sizers: dict[int, Sizer]

    def specify(self, columns: Columns) -> Model:
        terms = [
            self.sizers[k].basis(columns) if k in self.sizers else t
            for k, t in enumerate(self.terms)
        ]
        return specify(side_by_side(terms), self.priors, self.noise, has_errors=True)


def _draft(basis: Basis, prior: Any, noise: Any, sample: Sample, columns: Columns) -> _Draft:
    spread, given = _spread(sample, basis), assign_priors(basis.terms, prior)
    noise = _under(
        as_hyperparameter(noise, "noise_variance", or_zero=True), HalfNormalRoot(np.array(spread))
    )
    draft, autos = _Draft([], [], noise, {}), sum(isinstance(t, Auto) for t in basis.terms)
    for term, chosen in zip(basis.terms, given * len(basis.terms), strict=False):
        if isinstance(term, Auto):
            if not isinstance(chosen, Spectral):
                raise InputError(
                    f"Auto takes a Matern or SquaredExponential prior, not "
                    f"{type(chosen).__name__}; pass a prior for each term, or another basis."
                )
            region, headroom = _region(term, sample, columns), 4
            sizer: Sizer
            if len(term.reads) <= _MOST_SINE_COLUMNS:
                sizer = sines.Plan.first(region, sines.MOST_FUNCTIONS // autos)
            else:
                # Long lengthscales, which many columns need, go with a large variance.
                sizer, headroom = (
                    inducing.Inducing.among(region, sample, inducing.FIRST_POINTS, region.extent),
                    100,
                )
                deviations = sample.X[:, term.reads].std(axis=0)
                trend = Linear(
                    map(columns.key, term.reads),
                    scale=np.where(deviations > 0, deviations, region.extent),
                )
                draft.terms.append(trend.bind(columns))
                draft.priors.append(Isotropic())
            draft.sizers[len(draft.terms)] = sizer
            variance = _under(chosen.variance, HalfNormalRoot(np.array(headroom * spread)))
            chosen = replace(
                chosen,
                lengthscale=_under(chosen.lengthscale, sizer.hyperprior()),
                variance=variance,
            )
        draft.terms.append(term)
        draft.priors.append(chosen)
    return draft


def _review(belief: Belief, draft: _Draft, sample: Sample, spread: float) -> dict[int, Review]:
    model, noise = belief.model, float(belief.model.noise) + sample.error_variance
    residuals = sample.y - np.asarray(mean_at(model.basis, belief.mean, Sites((sample.X,))))
    unexplained = float(np.average(residuals**2, weights=sample.weight))
    latent = max(noise, unexplained) * float(belief.effective_size) / sample.total
    findings = Findings(sample, residuals, noise, latent, _NEGLIGIBLE * spread)
    return {
        k: sizer.review(cast(Spectral, model.priors[k]), model.basis.terms[k], findings)
        for k, sizer in draft.sizers.items()
    }


def _next_start(belief: Belief, reviews: dict[int, Review], spread: float) -> Belief:
    priors = list(belief.model.priors)
    for k, review in reviews.items():
        if review.lengthscale is not None:
            priors[k] = replace(
                priors[k], lengthscale=review.lengthscale, variance=np.array(spread)
            )
    return belief._replace(model=belief.model._replace(priors=tuple(priors)))


def _fit_once(
    rows: Rows, spec: Model, columns: Columns, std_error: Array | None, restarts: int | None
) -> Belief:
    size, slow = spec.basis.size, any(isinstance(term, Kernel) for term in spec.basis.terms)
    tolerance = _BESIDE_TRUNCATION if len(rows.y) * size**2 > _SLOW_QR else TOLERANCE
    # Where steps are dear, a gain in log evidence too small to mean anything is not pursued.
    settled = 0.05 if size > _DEAR else 1e-3 if slow else 1e-6
    options = {
        "tolerance": tolerance,
        "settled": settled,
        "restarts": restarts or 1,
        "prompt": True,
    }
    return from_rows(rows, spec, columns, std_error, **options)


def _with_kernels_held(spec: Model, belief: Belief) -> Model:
    priors = [
        prior if prior.shapes(term) is None else replace(prior, lengthscale=found.shapes(term))
        for (prior, term, _), found in zip(spec.parts, belief.model.priors, strict=True)
    ]
    return spec._replace(priors=tuple(priors))


def fit_auto(
    rows: Rows,
    basis: Basis,
    prior: Any,
    noise_variance: Any,
    columns: Columns,
    std_error: Array | None = None,
    *,
    start: Belief | None = None,
    restarts: int | None = None,
) -> Belief:
    """The posterior of one output under a bound basis with `Auto` terms."""
    if in_trace():
        raise InputError(
            "Auto sizes itself from the values of the data, so it cannot run under jit, vmap or "
            "grad. Pass an explicit basis, such as post.basis from a fit made outside."
        )
    sample = Sample.of(rows, std_error)
    draft, spread = _draft(basis, prior, noise_variance, sample, columns), _spread(sample, basis)
    if start is not None and len(start.model.basis.terms) == len(draft.terms):
        draft.sizers.update(
            {k: s.like(start.model.basis.terms[k]) for k, s in draft.sizers.items()}
        )
    searched, trusted = (rows, std_error), False
    if thinned := len(sample.y) > _SEARCHED_ROWS and any(
        isinstance(s, inducing.Inducing) for s in draft.sizers.values()
    ):
        chosen = np.random.default_rng(0).choice(sample.places, _SEARCHED_ROWS, replace=False)
        searched = rows.take(chosen), None if std_error is None else std_error[chosen]
    with progress_bar("", bar_format="{desc} [{elapsed}]", mininterval=0, miniters=0) as bar:
        for attempt in range(_MOST_FITS):
            spec = draft.specify(columns)
            bar.set_description_str(
                f"jbayes: fit {attempt + 1}, with {spec.basis.size:,} functions", refresh=False
            )
            bar.update()
            held = start is not None and trusted and spec.basis.size > _DEAR
            model = (
                start.model._replace(basis=spec.basis)
                if start and held
                else warm(spec, start)
                if start
                else spec
            )
            belief = _fit_once(searched[0], model, columns, searched[1], restarts)
            if start and held:
                belief = belief._replace(converged=start.converged)
            reviews = _review(belief, draft, sample, spread)
            better = {k: review.better for k, review in reviews.items() if review.better}
            if not better:
                break
            draft.sizers.update(better)
            trusted = all(review.trusted for review in reviews.values()) and not unknowns(
                spec.basis
            )
            # At an unchanged first size, a fresh scan reuses the compiled search.
            if start or draft.specify(columns).basis.size != spec.basis.size:
                start = _next_start(belief, reviews, spread)
        if thinned:
            belief = _fit_once(
                rows, warm(_with_kernels_held(spec, belief), belief), columns, std_error, None
            )
    for review in reviews.values():
        if review.complaint:
            diagnose.warn(review.complaint, ResolutionWarning)
    return belief
