"""Fitting a model with `Auto` terms."""

from typing import Any, NamedTuple, cast

import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError, ResolutionWarning
from jbayes._foundation.mesh import fetch
from jbayes._foundation.precision import TOLERANCE
from jbayes._foundation.progress import progress_bar
from jbayes._foundation.trees import Array, in_trace, replace
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.model import Model
from jbayes._gaussian.predict import mean_at
from jbayes._gaussian.rows import Rows
from jbayes._inference.parameters import unknowns
from jbayes._lattice.belief import LatticeBelief
from jbayes._models import diagnose
from jbayes._models.auto import inducing
from jbayes._models.auto.draft import Draft, first_draft, takes_kernel
from jbayes._models.auto.meshing import check_clusters
from jbayes._models.auto.moving import Move, markov_aside
from jbayes._models.auto.residuals import Sample
from jbayes._models.auto.roughness import Look
from jbayes._models.auto.sizer import Findings, Review
from jbayes._models.estimate import Goal
from jbayes._models.passes import from_rows
from jbayes._models.solvers import Fit, solver
from jbayes._models.warm import warm
from jbayes.basis import Basis, Kernel
from jbayes.basis._sites import Sites
from jbayes.prior._markov import refuse_dense_use
from jbayes.prior._spectral import Spectral

_MOST_FITS = 8
# Errors with less than this share of y's variance are not worth a larger basis.
_NEGLIGIBLE = 1e-8
# Past this many operations, n·M², QR is kept for rounding errors that could rival truncation's.
_SLOW_QR, _BESIDE_TRUNCATION = 2e10, 1e-3
# The lengthscales of a kernel are learned from at most this many rows, as each step rereads them.
_SEARCHED_ROWS = 8192
# Above this size, each step of a search takes a noticeable time.
_DEAR = 1100


def _findings(belief: Belief, draft: Draft, sample: Sample) -> Findings:
    model, noise = belief.model, float(belief.model.noise) + sample.error_variance
    residuals = sample.y - fetch(mean_at(model.basis, belief.mean, Sites((sample.X,))))
    unexplained = float(np.average(residuals**2, weights=sample.weight))
    latent = max(noise, unexplained) * float(belief.effective_size) / sample.total
    return Findings(sample, residuals, unexplained, noise, latent, _NEGLIGIBLE * draft.spread)


def _review(model: Model, draft: Draft, findings: Findings) -> dict[int, Review]:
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


class _Fitter(NamedTuple):
    """Fits one set of rows, no more precisely than a truncated basis deserves."""

    rows: Rows
    std_error: Array | None
    columns: Columns
    restarts: int

    def fit(self, spec: Model) -> Belief:
        size, rereads = spec.basis.size, any(isinstance(t, Kernel) for t in spec.basis.terms)
        goal = Goal(
            tolerance=_BESIDE_TRUNCATION if len(self.rows.y) * size**2 > _SLOW_QR else TOLERANCE,
            # Where steps are dear, a gain in log evidence too small to mean anything is let go.
            settled=0.05 if size > _DEAR else 1e-3 if rereads else 1e-6,
            prompt=True,
        )
        return from_rows(
            self.rows, spec, self.columns, self.std_error, goal=goal, restarts=self.restarts
        )

    def step(self, spec: Model, start: Belief | None, trusted: bool) -> Belief:
        """Fit from a start, if there is one; or with its values, if a search would waste time."""
        if start is None:
            return self.fit(spec)
        if trusted and spec.basis.size > _DEAR and not unknowns(spec.basis):
            return self.fit(start.model._replace(basis=spec.basis))._replace(
                converged=start.converged
            )
        return self.fit(warm(spec, start))

    def thinned(self, sample: Sample) -> "_Fitter":
        chosen = np.random.default_rng(0).choice(sample.places, _SEARCHED_ROWS, replace=False)
        errors = None if self.std_error is None else self.std_error[chosen]
        return self._replace(rows=self.rows.take(chosen), std_error=errors)


class _Outcome(NamedTuple):
    """The last of a run of ever larger fits."""

    spec: Model
    belief: Belief
    complaints: list[str]
    rough: Look | None  # set if the run stopped because no dense basis would do

    def warn(self) -> None:
        for complaint in self.complaints:
            diagnose.warn(complaint, ResolutionWarning)


def _enlarge(
    fitter: _Fitter, draft: Draft, sample: Sample, start: Belief | None, move: Move | None = None
) -> _Outcome:
    """Fit and enlarge until every basis will do, or can grow no more, or a `move` is called for."""
    spec, trusted, rough = draft.specify(fitter.columns), False, None
    with progress_bar("", bar_format="{desc} [{elapsed}]", mininterval=0, miniters=0) as bar:
        for attempt in range(1, _MOST_FITS + 1):
            bar.set_description_str(
                f"jbayes: fit {attempt}, with {spec.basis.size:,} functions", refresh=False
            )
            bar.update()
            belief = fitter.step(spec, start, trusted)
            findings = _findings(belief, draft, sample)
            reviews = _review(belief.model, draft, findings)
            better = {k: review.better for k, review in reviews.items() if review.better}
            if not better or attempt == _MOST_FITS:
                break
            if move and (rough := move.look(findings.residuals)):
                break
            draft, trusted = draft.resized(better), all(one.trusted for one in reviews.values())
            spec, move = draft.specify(fitter.columns), None
            # At an unchanged first size, a fresh scan reuses the compiled search.
            if start or spec.basis.size != belief.model.basis.size:
                start = _next_start(belief, reviews, draft.spread)
    complaints = [review.complaint for review in reviews.values() if review.complaint]
    return _Outcome(spec, belief, complaints, rough)


def _prepare(
    fitter: _Fitter, basis: Basis, prior: Any, noise_variance: Any
) -> tuple[_Fitter, Draft, Sample]:
    if in_trace():
        raise InputError(
            "Auto sizes itself from the values of the data, so it cannot run under jit, vmap or "
            "grad. Pass an explicit basis, such as post.basis from a fit made outside."
        )
    if len(fitter.rows.y) <= _SEARCHED_ROWS and takes_kernel(basis):
        rows, std_error = inducing.in_one_order(fitter.rows, fitter.std_error)
        fitter = fitter._replace(rows=rows, std_error=std_error)
    sample = Sample.of(fitter.rows, fitter.std_error)
    return fitter, first_draft(basis, prior, noise_variance, sample, fitter.columns), sample


def _stay_dense(fitter: _Fitter, draft: Draft, sample: Sample, start: Belief | None) -> Belief:
    rereads = any(isinstance(sizer, inducing.Inducing) for sizer in draft.sizers.values())
    if rereads and (once := inducing.without_copies(fitter.rows, sample)):
        lone = Sample.of(once, fitter.std_error)
        last = _enlarge(fitter._replace(rows=once), draft, lone, start)
        last.warn()
        found = fitter.fit(last.belief.model._replace(basis=last.spec.basis))
        return found._replace(converged=found.converged & last.belief.converged)
    thin = rereads and len(sample.y) > _SEARCHED_ROWS
    last = _enlarge(fitter.thinned(sample) if thin else fitter, draft, sample, start)
    last.warn()
    if not thin:
        return last.belief
    return fitter.fit(warm(last.spec.with_kernels_of(last.belief.model), last.belief))


def _checked(belief: LatticeBelief, sample: Sample) -> LatticeBelief:
    def residuals() -> np.ndarray:
        return sample.y - fetch(solver(belief).mean(belief, Sites((sample.X,))))

    check_clusters(belief.terms.lattice, sample.X, residuals)
    return belief


def _dense_or_lattice(fitter: _Fitter, draft: Draft, move: Move, start: Belief | None) -> Fit:
    """Move as soon as the data is seen to be rough. If sines fall short later, evidence decides."""
    if move.stands_alone and (rough := move.look(move.sample.y)):
        return move.fit(rough, *fitter)
    last = _enlarge(fitter, draft, move.sample, start, None if move.stands_alone else move)
    if last.rough:
        return move.fit(last.rough, *fitter)
    if last.complaints:
        other = move.fit(move.survey(), *fitter)
        if other.log_evidence > last.belief.log_evidence:
            return other
    last.warn()
    return last.belief


def fit_auto(
    rows: Rows,
    basis: Basis,
    prior: Any,
    noise_variance: Any,
    columns: Columns,
    std_error: Array | None = None,
) -> Belief:
    """The posterior of one output under a bound basis with `Auto` terms, all of them dense."""
    if markov_aside(basis, prior)[1]:
        refuse_dense_use()
    fitter = _Fitter(rows, std_error, columns, 1)
    return _stay_dense(*_prepare(fitter, basis, prior, noise_variance), None)


def fit_best(
    rows: Rows,
    basis: Basis,
    prior: Any,
    noise_variance: Any,
    columns: Columns,
    std_error: Array | None,
    *,
    start: Fit | None,
    restarts: int | None,
) -> Fit:
    """The same, but on a lattice if the data calls for one."""
    prior, asked = markov_aside(basis, prior)
    fitter = _Fitter(rows, std_error, columns, restarts or 1)
    fitter, draft, sample = _prepare(fitter, basis, prior, noise_variance)
    move = Move.open_to(draft, sample, prior, asked)
    earlier = start if isinstance(start, LatticeBelief) else None
    if move and (asked or earlier):
        return _checked(move.fit(move.survey(), *fitter, earlier), sample)
    first = start if isinstance(start, Belief) else None
    draft = draft.like(first.model.basis) if first else draft
    if move:
        found = _dense_or_lattice(fitter, draft, move, first)
        return _checked(found, sample) if isinstance(found, LatticeBelief) else found
    return _stay_dense(fitter, draft, sample, first)
