"""A model with `Auto` terms, before their bases are chosen."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._auto import sines
from jbayes._auto.need import Choice, Need
from jbayes._auto.sphere import require_no_sphere
from jbayes._auto.survey import Region, Survey
from jbayes._data.rows import Rows
from jbayes._model import defaults
from jbayes._model.centring import centre
from jbayes._model.checks import require_spread
from jbayes._model.model import Model
from jbayes._model.specify import assign_priors, specify
from jbayes._parameters.hyperpriors import or_default
from jbayes._parameters.learn import as_hyperparameter, current
from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import in_trace
from jbayes._solvers.process.latent import distinct
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis, Linear
from jbayes.basis._base import constant_term, design_matrix, side_by_side
from jbayes.prior import Flat, Isotropic, Prior
from jbayes.prior._spectral import Spectral

# An `Auto` term reads at most this many columns.
_MOST_COLUMNS = 50


class Draft(NamedTuple):
    """The terms, priors and noise of a model, and the region of each `Auto` term by its place."""

    terms: list[Basis]
    priors: list[Prior]
    noise: Any
    regions: dict[int, Region]
    survey: Survey
    left: np.ndarray  # what flat terms leave of the survey's y
    spread: float  # its mean square, which is above zero even if they fit exactly

    def specify(self, chosen: Mapping[int, Choice]) -> Model:
        """The model with a basis in the place of each `Auto` term."""
        terms = [chosen[k].term if k in chosen else term for k, term in enumerate(self.terms)]
        return specify(side_by_side(terms), self.priors, self.noise, has_errors=True)

    def need(self, place: int, prior: Any, noise: Any) -> Need:
        """What the basis of one term must hold, under known hyperparameters."""
        noise = float(noise) + self.survey.error_variance
        return Need(jax.device_get(prior), noise, self.regions[place], self.survey, self.spread)


def takes_kernel(term: Basis) -> bool:
    """Whether a term is an `Auto` with too many columns for sines."""
    return isinstance(term, Auto) and len(term.reads) > sines.MOST_COLUMNS


def _beyond_flat(rows: Rows, basis: Basis, priors: tuple[Prior, ...]) -> tuple[np.ndarray, float]:
    """What flat terms leave of y, and its mean square plus rounding error."""
    mean = np.average(rows.y, weights=rows.counts)
    has_constant = constant_term(basis) is not None
    left, rounding = rows.y - has_constant * mean, (EPSILON * mean) ** 2
    pairs = zip(basis.terms, priors * len(basis.terms), strict=False)
    flat = [t for t, prior in pairs if isinstance(prior, Flat) and not isinstance(t, Auto)]
    if any(term.reads for term in flat):
        terms = centre(current(side_by_side(flat)), rows.X.mean(axis=0) if has_constant else None)
        design, roots = np.asarray(design_matrix(terms, rows.X)), np.sqrt(rows.counts)
        if np.isfinite(design).all() and len(design) > 2 * terms.size:
            design = design / np.abs(design).max(axis=0).clip(1e-300)
            rounding += 1e-16 * left.var()
            left = left - design @ np.linalg.lstsq(design * roots[:, None], left * roots)[0]
    return left, float(np.average(left**2, weights=rows.counts) + rounding) or 1e-60


def _region(term: Auto, survey: Survey, columns: Columns) -> Region:
    if len(term.reads) > _MOST_COLUMNS:
        raise InputError(
            f"Auto models up to {_MOST_COLUMNS} columns, and this one reads {len(term.reads)}. "
            "Choose some with Auto(columns=...), and add terms such as Linear for the rest."
        )
    require_spread(survey.low, survey.high, term.reads, columns)
    return survey.region(term)


def _trend(region: Region, rows: Rows, columns: Columns) -> Basis:
    points = rows.X[:, region.indices]
    squares = (points - np.average(points, 0, rows.counts)) ** 2
    deviations = np.sqrt(np.average(squares, 0, rows.counts))
    scale = np.where(deviations > 0, deviations, region.extent)
    return Linear(map(columns.key, region.indices), scale=scale).bind(columns)


def _with_hyperpriors(prior: Prior, region: Region, spread: float) -> Prior:
    if not isinstance(prior, Spectral):
        raise InputError(
            f"Auto takes a Matern or SquaredExponential prior here, not {type(prior).__name__}; "
            "leave prior out, pass a list with a prior for each term, or choose an explicit basis."
        )
    many = len(region.indices) > sines.MOST_COLUMNS
    return defaults.spectral(prior, region.extent, spread, many=many)


def draft_of(rows: Rows, basis: Basis, prior: Any, noise: Any, columns: Columns) -> Draft:
    """The user's model, checked, with weak hyperpriors on whatever was left out."""
    if in_trace():
        raise InputError(
            "Auto sizes itself from the values of the data, so it cannot run under jit, vmap or "
            "grad. Pass an explicit basis, such as post.basis from a fit made outside with "
            "prior=jb.prior.Matern()."
        )
    require_no_sphere(basis)
    survey, given = Survey.of(rows), assign_priors(basis.terms, prior)
    survey = survey._replace(rows=distinct(survey.rows))
    left, spread = _beyond_flat(survey.rows, basis, given)
    noise = as_hyperparameter(noise, "noise_variance", or_zero=True)
    draft = Draft([], [], or_default(noise, defaults.for_noise(spread)), {}, survey, left, spread)
    for term, chosen in zip(basis.terms, given * len(basis.terms), strict=False):
        if isinstance(term, Auto):
            region = _region(term, survey, columns)
            if takes_kernel(term):
                draft.terms.append(_trend(region, survey.rows, columns))
                draft.priors.append(Isotropic())
            draft.regions[len(draft.terms)] = region
            chosen = _with_hyperpriors(chosen, region, spread)
            chosen.check(term)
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
    return side_by_side(terms), priors if any(map(takes_kernel, basis.terms)) else prior
