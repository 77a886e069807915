"""The default model: fit, check the basis against what was learned, enlarge it, and fit again."""

from typing import Any, NamedTuple, cast

import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError, ResolutionWarning
from jbayes._foundation.learn import Learn, as_hyperparameter
from jbayes._foundation.precision import EPSILON, TOLERANCE
from jbayes._foundation.progress import progress_bar
from jbayes._foundation.trees import in_trace, replace
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.gather import Rows
from jbayes._gaussian.model import Model
from jbayes._gaussian.predict import mean_at
from jbayes._inference.parameters import fill, unknowns, values_of
from jbayes._models import diagnose, sizing
from jbayes._models.estimate import from_rows
from jbayes._models.hyperpriors import HalfNormalRoot, LogNormal
from jbayes._models.residuals import Sample, pattern_scale
from jbayes._models.sizing import Need, Plan, Precision, Region
from jbayes._models.specify import assign_priors, specify
from jbayes.basis import Auto, Basis
from jbayes.basis._base import constant_term, side_by_side
from jbayes.basis._sites import Sites
from jbayes.prior import Prior
from jbayes.prior._spectral import Spectral

_MOST_COLUMNS = 3
_MOST_FITS = 8
# Errors with less than this share of y's variance are not worth a larger basis.
_NEGLIGIBLE = 1e-8
# A truncation error above this share of the latent variance is worth a warning.
_UNRESOLVED = 0.25
# Past this many operations, n·M², QR is kept for rounding errors that could rival truncation's.
_SLOW_QR, _BESIDE_TRUNCATION = 2e10, 1e-3


def _region(term: Auto, rows: Rows, observed: np.ndarray, columns: Columns) -> Region:
    if len(term.reads) > _MOST_COLUMNS:
        raise InputError(
            f"Auto models up to {_MOST_COLUMNS} columns, and this one reads {len(term.reads)}. "
            "Choose some with Auto(columns=...), and add terms such as Linear for the rest."
        )
    values = [rows.X[:, index][observed] for index in range(columns.width)]
    low, high = np.array([(v.min(), v.max()) for v in values], dtype=float).T
    diagnose.require_spread(low, high, term.reads, columns)
    low, high = low[list(term.reads)], high[list(term.reads)]
    if term.bounds is not None:
        first, last = np.asarray(term.bounds).T
        low, high = np.minimum(low, first), np.maximum(high, last)
    return Region(term.reads, low, high)


def _under(value: Any, hyperprior: Any) -> Any:
    """A hyperparameter with a hyperprior, if it was left out."""
    if isinstance(value, Learn) and value.hyperprior is None:
        return replace(value, hyperprior=hyperprior)
    return value


def _with_hyperpriors(prior: Prior, region: Region, spread: float) -> Prior:
    if not isinstance(prior, Spectral):
        raise InputError(
            f"Auto takes a Matern or SquaredExponential prior, not {type(prior).__name__}; "
            "pass a list with a prior for each term, or choose an explicit basis."
        )
    return replace(
        prior,
        lengthscale=_under(
            prior.lengthscale, LogNormal(0.3 * region.extent.squeeze(), np.array(1.25))
        ),
        variance=_under(prior.variance, HalfNormalRoot(np.array(4 * spread))),
    )


def _spread(sample: Sample, basis: Basis) -> float:
    """The mean square of y that the model must explain. It is above zero even if y is constant."""
    mean = np.average(sample.y, weights=sample.weight)
    centred = sample.y - (0 if constant_term(basis) is None else mean)
    return float(np.average(centred**2, weights=sample.weight) + (EPSILON * mean) ** 2) or 1e-60


class _Verdict(NamedTuple):
    """What one fit says about one `Auto` term."""

    need: Need
    patterned: bool  # whether the residuals show detail that the fit took for noise


def _judge(
    belief: Belief, plans: dict[int, Plan], sample: Sample, spread: float
) -> dict[int, _Verdict]:
    residuals = sample.y - np.asarray(mean_at(belief.model.basis, belief.mean, Sites((sample.X,))))
    unexplained = float(np.average(residuals**2, weights=sample.weight))
    noise = float(belief.model.noise)
    latent = max(noise, unexplained) * float(belief.effective_size) / sample.total
    precision, verdicts = Precision(noise, latent, _NEGLIGIBLE * spread), {}
    for number, plan in plans.items():
        need = sizing.assess(plan, cast(Spectral, belief.model.priors[number]), sample, precision)
        extent, scale = plan.region.extent, None
        if unexplained > 100 * precision.negligible:
            coarsest = 2 * (np.pi / plan.top / extent).max()
            scale = pattern_scale(
                plan.region.place(sample.X) / extent, sample.weight * residuals, coarsest
            )
        if scale is not None:
            top = np.maximum(2 * np.pi / (scale * extent), 1.5 * plan.top)
            lengthscale = np.minimum(need.lengthscale, 1.5 * scale * extent)
            need = Need(lengthscale, np.maximum(top, need.top), need.error)
        verdicts[number] = _Verdict(need, scale is not None)
    return verdicts


def _restart(spec: Model, belief: Belief, verdicts: dict[int, _Verdict], spread: float) -> Model:
    """`spec`, with each search starting from what the last fit learned."""
    priors, noise = list(belief.model.priors), np.asarray(belief.model.noise)
    for number, (need, patterned) in verdicts.items():
        if patterned:
            variance = np.asarray(spread)
            priors[number] = replace(
                priors[number], lengthscale=need.lengthscale, variance=variance
            )
    # A noise that has collapsed towards zero would feel no slope to bring it back.
    noise = np.maximum(noise, 0.1 * np.asarray(belief.mean_square))
    free = spec.priors, spec.noise
    values = values_of(free, (tuple(priors), noise))
    starts = [
        replace(node, initial=value) for node, value in zip(unknowns(free), values, strict=True)
    ]
    return Model(spec.basis, *fill(free, starts))


def _gains_little(old: Plan, new: Plan) -> bool:
    """Whether one plan at the size limit is hardly better than another."""
    return bool((new.top <= 1.2 * old.top).all() and (new.margin <= 2 * old.margin).all())


def _warn_if_unresolved(plans: dict[int, Plan], verdicts: dict[int, _Verdict]) -> None:
    for number, (need, patterned) in verdicts.items():
        if patterned or need.error > _UNRESOLVED:
            plan = plans[number]
            finest = " × ".join(f"{size:.3g}" for size in np.pi / plan.top)
            diagnose.warn(
                f"The data has finer detail than {' × '.join(map(str, plan.sizes))} basis "
                f"functions can resolve. Features smaller than about {finest}, in the units of X, "
                "are smoothed away and counted in the variance. Fit a smaller region to keep them.",
                ResolutionWarning,
            )


def _fit_once(rows: Rows, spec: Model, columns: Columns) -> Belief:
    size = spec.basis.size
    tolerance = _BESIDE_TRUNCATION if len(rows.y) * size**2 > _SLOW_QR else TOLERANCE
    return from_rows(
        rows, spec, columns, tolerance=tolerance, settled=1e-3 if size > 1100 else 1e-6
    )


def fit_auto(rows: Rows, basis: Basis, prior: Any, noise_variance: Any, columns: Columns) -> Belief:
    """The posterior of one output under a bound basis with `Auto` terms."""
    if in_trace():
        raise InputError(
            "Auto sizes itself from the values of the data, so it cannot run under jit, vmap or "
            "grad. Pass an explicit basis, such as post.basis from a fit made outside."
        )
    rows = Rows(*map(np.asarray, rows))
    observed = ~np.isnan(rows.y) & (rows.weight > 0)
    diagnose.require_observations(observed.sum())
    terms, sample = basis.terms, Sample.of(rows, observed)
    plans = {
        k: Plan.first(_region(t, rows, observed, columns))
        for k, t in enumerate(terms)
        if isinstance(t, Auto)
    }
    spread, priors = _spread(sample, basis), list(assign_priors(terms, prior))
    for number, plan in plans.items():
        priors[number % len(priors)] = _with_hyperpriors(
            priors[number % len(priors)], plan.region, spread
        )
    noise = _under(
        as_hyperparameter(noise_variance, "noise_variance", or_zero=True),
        HalfNormalRoot(np.array(spread)),
    )

    def sized() -> Basis:
        return side_by_side(
            [plans[k].basis(columns) if k in plans else t for k, t in enumerate(terms)]
        )

    spec, limited, most = specify(sized(), priors, noise), 0, sizing.MOST_FUNCTIONS // len(plans)
    with progress_bar(
        "sizing the basis", bar_format="{desc} [{elapsed}]", mininterval=0, miniters=0
    ) as bar:
        for attempt in range(_MOST_FITS):
            bar.set_description_str(
                f"jbayes: fit {attempt + 1}, with {spec.basis.size:,} functions", refresh=False
            )
            bar.update()
            belief = _fit_once(rows, spec, columns)
            verdicts = _judge(belief, plans, sample, spread)
            changes = {}
            for number, (need, _) in verdicts.items():
                if not sizing.is_met(plans[number], need):
                    plan, short = sizing.revise(plans[number], need, most)
                    if not (
                        short and limited and (limited > 1 or _gains_little(plans[number], plan))
                    ):
                        changes[number] = plan
                        limited += short
            if not changes or attempt == _MOST_FITS - 1:
                break
            resized = any(plan.sizes != plans[k].sizes for k, plan in changes.items())
            plans |= changes
            # At an unchanged first size, a fresh scan reuses the compiled search.
            if resized or any(node.initial is not None for node in unknowns(spec)):
                spec = _restart(spec, belief, verdicts, spread)
            spec = spec._replace(basis=sized())
    _warn_if_unresolved(plans, verdicts)
    return belief
