"""Which models and rows the default model learns a `Process` for."""

from typing import Any

import numpy as np

from jbayes._auto import default
from jbayes._data.order import numbered
from jbayes._data.rows import Rows
from jbayes._model.checks import are_too_few, require_scale
from jbayes._model.specify import assign_priors
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import unknowns
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import to_numpy
from jbayes._solvers.process.latent import distinct
from jbayes._solvers.process.posterior import design_of
from jbayes.basis import Auto, Basis
from jbayes.prior import Flat, Isotropic, Prior

# A process reads at most this many columns.
_MOST_COLUMNS = 50
# The other terms have at most this many features.
_MOST_FEATURES = 256
# It needs this many more sites than there are flat weights.
_FEWEST_SITES = 6
# Below this share of the size of y, what flat terms leave of it is rounding error.
_ROUNDING = 1e-12
# Flat features are dependent if the ratio of their singular values is below this.
_DEPENDENT = 1e-8


def _is_left_open(prior: Prior) -> bool:
    """Whether a term is flat, or has one variance to learn with no bounds and no hyperprior."""
    if type(prior) is not Isotropic or not is_learned(given := prior.precision):
        return type(prior) is Flat
    return given.hyperprior is None and given.low == 0 and given.high == np.inf


def is_open(basis: Basis, prior: Any, noise: Any) -> bool:
    """Whether the user left a single `Auto` term, and the noise, wholly to jbayes."""
    if noise is not None or isinstance(prior, Prior) or unknowns(basis):
        return False
    terms, priors = basis.terms, assign_priors(basis.terms, prior)
    own = [k for k, term in enumerate(terms) if isinstance(term, Auto)]
    others = [k for k in range(len(terms)) if k not in own]
    if len(own) > 1 or (prior and prior[own[0]]) or len(terms[own[0]].reads) > _MOST_COLUMNS:
        return False
    is_small = sum(terms[k].size for k in others) <= _MOST_FEATURES
    return is_small and all(_is_left_open(priors[k]) for k in others)


def _determine_a_process(basis: Basis, prior: Any, rows: Rows) -> bool:
    low, high = np.fmin.reduce(rows.X), np.fmax.reduce(rows.X)
    ((reads, sphere),) = ((t.reads, t.on_sphere) for t in basis.terms if isinstance(t, Auto))
    varies = low < high
    varies[list(sphere)] = varies[list(sphere)].any()  # a parallel or a meridian will do
    if not varies[list(basis.reads)].all():
        return False
    model, offset = default.specify(basis, prior, rows)
    design, y = np.asarray(design_of(model, rows.X)), rows.y - offset
    flat, sites = design[:, model.directions()[0]], numbered(rows.X[:, reads].T).max() + 1
    count = flat.shape[1]
    if sites < count + _FEWEST_SITES or are_too_few(rows.counts.sum(), count, low, high):
        return False
    if not (np.isfinite(design).all() and flat.any(axis=0).all()):
        return False
    flat = flat / np.abs(flat).max(axis=0)
    weights, _, rank, _ = np.linalg.lstsq(flat, y, rcond=_DEPENDENT)
    return rank == count and np.abs(y - flat @ weights).max() > _ROUNDING * np.abs(rows.y).max()


def rows_for_a_process(basis: Basis, prior: Any, rows: Rows) -> Rows | None:
    """The distinct observed rows; or None if they do not determine a process.

    The fit on a basis then takes over, and says what they lack.
    """
    if not np.any(~np.isnan(fetch(rows.y)) & (fetch(rows.counts) > 0)):
        return None
    seen = distinct(to_numpy(rows.observed()))
    require_scale(seen.y)
    return seen if _determine_a_process(basis, prior, seen) else None
