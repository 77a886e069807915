"""Learning `Auto`'s hyperparameters from the exact process, where rows are fewer than functions.

A step then costs n³ whatever the basis, so one search serves every size that is considered.
"""

from typing import NamedTuple

import numpy as np

from jbayes._auto.draft import Draft
from jbayes._auto.residuals import Sample
from jbayes._data.rows import Rows
from jbayes._inference.objective import Objective
from jbayes._inference.search import maximise
from jbayes._model.centring import centred, middle
from jbayes._model.model import Model
from jbayes._parameters.learn import needs_start
from jbayes._parameters.space import Space, clip, fill, unknowns, values_of
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import Array, replace, to_numpy
from jbayes._solvers.dense.few_rows import few_length
from jbayes._solvers.process.solver import ExactProcess, NoDigitsError
from jbayes.basis import Basis
from jbayes.basis._base import design_matrix
from jbayes.basis._kernel import CLOSED_FORMS
from jbayes.prior import Flat, Isotropic, Prior
from jbayes.prior._spectral import Spectral

# Past this many rows, a step's n³ operations are too many.
_MOST_ROWS = 1024
# Up to this many functions, a search over them is cheap anyway.
_CHEAP_BASIS = 160
# A basis with this many functions for each row takes longer to search than the exact process.
_COMPARABLE = 0.75
# The gain in log evidence that is not worth another step.
_TOLERANCE = 1e-3
# If the fit calls over this share of y's variance noise, search again from shorter lengthscales.
_MOSTLY_NOISE = 0.4
# That second search starts at this share of the usual lengthscales.
_SHORTER = 0.2
# It is preferred only if it gains this much in log evidence.
_CLEARLY = 2.0
# The share of y's variance that a start gives the noise.
_FIRST_NOISE = 0.1


class Learned(NamedTuple):
    """What the exact process makes of the rows."""

    model: Model  # whose basis is only the one under consideration
    log_evidence: float
    residuals: np.ndarray
    effective_size: float
    converged: bool

    @property
    def mean_square(self) -> Array:
        return self.model.noise


def _is_plain(prior: Prior, term: Basis) -> bool:
    return type(prior) in (Flat, Isotropic) and not unknowns(term)


def suits(draft: Draft, spec: Model, rows: int) -> bool:
    """Whether the exact process is known in closed form, and is cheaper than the basis."""
    # Over three columns or more the first basis seldom does, so its search would be wasted.
    widest = max(len(sizer.region.indices) for sizer in draft.sizers.values())
    is_cheaper = widest > 2 or spec.basis.size >= max(_COMPARABLE * rows, _CHEAP_BASIS)
    if rows > _MOST_ROWS or not is_cheaper or not unknowns(spec):
        return False
    return rows > spec.directions()[0].sum() and all(
        _has_closed_form(prior) if k in draft.sizers else _is_plain(prior, term)
        for k, (prior, term, _) in enumerate(spec.parts)
    )


def _has_closed_form(prior: Prior) -> bool:
    return isinstance(prior, Spectral) and prior.smoothness in (*CLOSED_FORMS, np.inf)


def _solver(spec: Model, draft: Draft, rows: Rows) -> ExactProcess:
    origin, offset = middle(rows, spec.basis)
    rows = rows._replace(y=rows.y - offset * spec.absorbs_offset()).padded(few_length(len(rows.y)))
    X, regions = rows.X, {k: sizer.region for k, sizer in draft.sizers.items()}
    inputs = [
        regions[k].place(X) - regions[k].extent / 2 if k in regions else design_matrix(term, X)
        for k, term in enumerate(centred(spec, origin).basis.terms)
    ]
    return ExactProcess(inputs, rows)


def _first_values(
    solver: ExactProcess, spec: Model, draft: Draft, share: float
) -> list[np.ndarray]:
    """A start for each unknown: its own, or else one in the units of the data."""
    priors, variance = list(spec.priors), np.array(draft.spread / len(draft.sizers))
    for k, prior in enumerate(spec.priors):
        if k in draft.sizers:
            lengthscale = share * draft.sizers[k].hyperprior()[0]
            priors[k] = replace(prior, lengthscale=lengthscale, variance=variance)
        elif isinstance(prior, Isotropic):
            # From too small a variance the evidence is level, and the term would stay left out.
            squares = np.average(
                (fetch(solver.inputs[k]) ** 2).sum(axis=1), weights=solver.rows.counts
            )
            priors[k] = replace(prior, precision=(squares or 1.0) / (_FIRST_NOISE * variance))
    unfilled, guess = (spec.priors, spec.noise), (tuple(priors), _FIRST_NOISE * variance)
    return [
        np.asarray(value) if node.initial is None else np.resize(node.initial, np.shape(value))
        for node, value in zip(unknowns(unfilled), values_of(unfilled, guess), strict=True)
    ]


def _climb(
    solver: ExactProcess, spec: Model, first: list[np.ndarray], rows: int
) -> tuple[Array, Learned]:
    space = Space.around((spec.priors, spec.noise), first)
    start = space.pack(list(map(clip, unknowns(space.tree), first)))
    point, best, converged = maximise(
        Objective(solver, space), start[None], _TOLERANCE, traceable=False
    )
    model = fill(spec, space.unpack(point))
    assert best.condition is not None
    at = best.condition(model)
    return best.value, Learned(model, at.value, at.residuals[:rows], at.effective_size, converged)


def _may_be_missing_detail(spec: Model, draft: Draft, found: Learned) -> bool:
    lengths = [prior.lengthscale for prior in spec.priors if isinstance(prior, Spectral)]
    is_free = any(map(needs_start, lengths))
    return is_free and found.model.noise > _MOSTLY_NOISE * draft.spread


def learn(spec: Model, draft: Draft, sample: Sample, rows: Rows) -> Learned | None:
    """The posterior mode of the unknowns; or None, if the basis must find it after all."""
    solver, count = _solver(spec, draft, to_numpy(rows.take(sample.places))), len(sample.y)
    try:
        value, best = _climb(solver, spec, _first_values(solver, spec, draft, 1.0), count)
        if _may_be_missing_detail(spec, draft, best):
            finer, other = _climb(solver, spec, _first_values(solver, spec, draft, _SHORTER), count)
            best = other if finer > value + _CLEARLY else best
    except NoDigitsError:
        return None
    return best if best.converged else None
