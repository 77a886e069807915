"""A model with `Auto` terms, before their bases are settled."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._auto import inducing, sines
from jbayes._auto.residuals import Sample
from jbayes._auto.sizer import Region, Sizer
from jbayes._model import defaults
from jbayes._model.centring import centre
from jbayes._model.checks import require_spread
from jbayes._model.model import Model
from jbayes._model.specify import assign_priors, specify
from jbayes._parameters.hyperpriors import or_default
from jbayes._parameters.learn import as_hyperparameter, current
from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import EPSILON
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis, Linear
from jbayes.basis._base import constant_term, design_matrix, side_by_side
from jbayes.prior import Flat, Isotropic, Prior
from jbayes.prior._spectral import Spectral

_MOST_SINE_COLUMNS, _MOST_COLUMNS = 3, 50


def takes_kernel(basis: Basis) -> bool:
    """Whether some `Auto` term has too many columns for sines."""
    return any(isinstance(t, Auto) and len(t.reads) > _MOST_SINE_COLUMNS for t in basis.terms)


def _spread(sample: Sample, basis: Basis, priors: tuple[Prior, ...]) -> float:
    """The mean square of what flat terms leave of y. It is above zero even if they fit exactly."""
    mean = np.average(sample.y, weights=sample.weight)
    has_constant = constant_term(basis) is not None
    left, rounding = sample.y - has_constant * mean, (EPSILON * mean) ** 2
    pairs = zip(basis.terms, priors * len(basis.terms), strict=False)
    flat = [t for t, prior in pairs if isinstance(prior, Flat) and not isinstance(t, Auto)]
    if any(term.reads for term in flat):
        terms = centre(current(side_by_side(flat)), sample.X.mean(axis=0) if has_constant else None)
        design, roots = np.asarray(design_matrix(terms, sample.X)), np.sqrt(sample.weight)
        if np.isfinite(design).all() and len(design) > 2 * terms.size:
            design = design / np.abs(design).max(axis=0).clip(1e-300)
            rounding += 1e-16 * left.var()
            left = left - design @ np.linalg.lstsq(design * roots[:, None], left * roots)[0]
    return float(np.average(left**2, weights=sample.weight) + rounding) or 1e-60


def _region(term: Auto, sample: Sample, columns: Columns) -> Region:
    if len(term.reads) > _MOST_COLUMNS:
        raise InputError(
            f"Auto models up to {_MOST_COLUMNS} columns, and this one reads {len(term.reads)}. "
            "Choose some with Auto(columns=...), and add terms such as Linear for the rest."
        )
    require_spread(sample.low, sample.high, term.reads, columns)
    low, high = sample.low[list(term.reads)], sample.high[list(term.reads)]
    if term.bounds is not None:
        first, last = np.asarray(term.bounds).T
        low, high = np.minimum(low, first), np.maximum(high, last)
    return Region(term.reads, low, high)


class Draft(NamedTuple):
    """The terms, priors and noise of a model, and a sizer for each `Auto` term by its place."""

    terms: list[Basis]
    priors: list[Prior]
    noise: Any
    sizers: dict[int, Sizer]
    spread: float  # the mean square of y that the model must explain

    @property
    def has_points(self) -> bool:
        """Whether some term is a `Kernel`, whose features depend on its lengthscales."""
        return any(isinstance(sizer, inducing.Inducing) for sizer in self.sizers.values())

    def specify(self, columns: Columns) -> Model:
        """The model under the present choices."""
        terms = [
            self.sizers[k].basis(columns) if k in self.sizers else t
            for k, t in enumerate(self.terms)
        ]
        return specify(side_by_side(terms), self.priors, self.noise, has_errors=True)

    def resized(self, sizers: dict[int, Sizer]) -> "Draft":
        return self._replace(sizers=self.sizers | sizers)

    def like(self, earlier: Basis) -> "Draft":
        """The draft with the choices that an earlier fit made."""
        if len(earlier.terms) != len(self.terms):
            return self
        return self.resized({k: sizer.like(earlier.terms[k]) for k, sizer in self.sizers.items()})


def _trend(region: Region, sample: Sample, columns: Columns) -> Basis:
    points = sample.X[:, region.indices]
    squares = (points - np.average(points, 0, sample.weight)) ** 2
    deviations = np.sqrt(np.average(squares, 0, sample.weight))
    scale = np.where(deviations > 0, deviations, region.extent)
    return Linear(map(columns.key, region.indices), scale=scale).bind(columns)


def _with_hyperpriors(prior: Prior, sizer: Sizer, spread: float) -> Prior:
    if not isinstance(prior, Spectral):
        raise InputError(
            f"Auto takes a Matern or SquaredExponential prior here, not {type(prior).__name__}; "
            "leave prior out, pass a list with a prior for each term, or choose an explicit basis."
        )
    many = isinstance(sizer, inducing.Inducing)
    return defaults.spectral(prior, sizer.region.extent, spread, many=many)


def first_draft(basis: Basis, prior: Any, noise: Any, sample: Sample, columns: Columns) -> Draft:
    """The smallest bases to try, with weak hyperpriors on whatever was left out."""
    given = assign_priors(basis.terms, prior)
    spread = _spread(sample, basis, given)
    noise = as_hyperparameter(noise, "noise_variance", or_zero=True)
    draft = Draft([], [], or_default(noise, defaults.for_noise(spread)), {}, spread)
    most = sines.MOST_FUNCTIONS // sum(isinstance(term, Auto) for term in basis.terms)
    for term, chosen in zip(basis.terms, given * len(basis.terms), strict=False):
        if isinstance(term, Auto):
            region = _region(term, sample, columns)
            sizer: Sizer
            if not takes_kernel(term):
                sizer = sines.SineBox.first(region, most)
            else:
                sizer = inducing.Inducing.among(
                    region, sample, inducing.FIRST_POINTS, region.extent
                )
                draft.terms.append(_trend(region, sample, columns))
                draft.priors.append(Isotropic())
            draft.sizers[len(draft.terms)] = sizer
            chosen = _with_hyperpriors(chosen, sizer, spread)
        draft.terms.append(term)
        draft.priors.append(chosen)
    return draft


def as_sized(basis: Basis, prior: Any, fitted: Model) -> tuple[Basis, Any]:
    """A user's basis and prior, with each `Auto` term replaced by the terms that a fit chose."""
    chosen, terms = iter(jax.device_get(fitted.basis).terms), []
    priors: list[Prior] = []
    given = assign_priors(basis.terms, prior) * len(basis.terms)
    for term, own in zip(basis.terms, given, strict=False):
        if takes_kernel(term):  # which comes after its trend
            terms.append(next(chosen))
            priors.append(Isotropic())
        found = next(chosen)
        terms.append(found if isinstance(term, Auto) else term)
        priors.append(own)
    return side_by_side(terms), priors if takes_kernel(basis) else prior
