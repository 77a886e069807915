"""Fitting a model with `Auto` terms."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._auto import copies, exact
from jbayes._auto.draft import Draft, first_draft, takes_kernel
from jbayes._auto.meshing import check_clusters
from jbayes._auto.residuals import Sample
from jbayes._auto.reviews import Start, betters, findings_of, next_start, review_all
from jbayes._auto.roughness import Look
from jbayes._auto.sizer import Review
from jbayes._auto.to_lattice import Move, markov_aside
from jbayes._data.rows import Rows
from jbayes._inference.dense import Effort, fit_dense
from jbayes._model.model import Model
from jbayes._model.protocols import Latent
from jbayes._model.warm import warm
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import InputError, ResolutionWarning, warn
from jbayes._runtime.mesh import fetch
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import in_trace
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Kernel
from jbayes.basis._sites import Sites
from jbayes.prior._markov import refuse_dense_use

_MOST_FITS = 8
# Past this many operations, n·M², QR is kept for rounding errors that could rival truncation's.
_SLOW_QR, _BESIDE_TRUNCATION = 2e10, 1e-3
# The lengthscales of a kernel are learned from at most this many rows, as each step rereads them.
_SEARCHED_ROWS = 8192
# Above this size, each step of a search takes a noticeable time.
_LARGE = 1100
# A basis with this much less log evidence than the exact process needs its own hyperparameters.
_UNFAITHFUL = 4.0


class _Fitter(NamedTuple):
    """Fits one set of rows, no more precisely than a truncated basis deserves."""

    rows: Rows
    columns: Columns
    restarts: int

    def fit(self, spec: Model) -> DenseLatent:
        size, rereads = spec.basis.size, any(isinstance(t, Kernel) for t in spec.basis.terms)
        effort = Effort(
            accuracy=_BESIDE_TRUNCATION if len(self.rows.y) * size**2 > _SLOW_QR else TOLERANCE,
            # Where steps are slow, a gain in log evidence too small to mean anything is let go.
            tolerance=0.05 if size > _LARGE else 1e-3 if rereads else 1e-6,
            restarts=self.restarts,
        )
        return fit_dense(self.rows, spec, self.columns, effort)

    def holding(self, spec: Model, found: Start) -> DenseLatent:
        """The posterior under the basis of `spec`, with the hyperparameters of another fit."""
        fit = self.fit(found.model._replace(basis=spec.basis))
        return fit._replace(converged=fit.converged & found.converged)

    def step(self, spec: Model, start: Start | None, trusted: bool) -> DenseLatent:
        """Fit from a start, if there is one; or with its values, if a search would waste time."""
        if start is None:
            return self.fit(spec)
        if trusted and spec.basis.size > _LARGE and not unknowns(spec.basis):
            return self.holding(spec, start)
        return self.fit(warm(spec, start))

    def on(self, rows: Rows) -> "_Fitter":
        return self._replace(rows=rows)

    def thinned(self, sample: Sample) -> "_Fitter":
        chosen = np.random.default_rng(0).choice(sample.places, _SEARCHED_ROWS, replace=False)
        return self.on(self.rows.take(chosen))


class _Outcome(NamedTuple):
    """The last of a run of ever larger fits."""

    spec: Model
    fit: DenseLatent
    complaints: list[str]
    rough: Look | None  # set if the run stopped because no dense basis would do

    def warn(self) -> None:
        for complaint in self.complaints:
            warn(complaint, ResolutionWarning)


def _sized_exactly(
    fitter: _Fitter, draft: Draft, spec: Model, sample: Sample, start: Start | None
) -> _Outcome | tuple[Draft, Start | None]:
    """Learn from the exact process, and size every basis to that.

    If that fails, the result is a draft and a start for a search over the basis.
    """
    first, learned, reviews = draft, None, dict[int, Review]()
    for _ in range(_MOST_FITS):
        if learned is None or any(one.lengthscale is not None for one in reviews.values()):
            start = next_start(learned, reviews, draft.spread) if learned else start
            begun = warm(spec, start) if start else spec
            if not (learned := exact.learn(begun, draft, sample, fitter.rows)):
                return draft, start
        # Only a fit shows what inducing points miss.
        fit = fitter.holding(spec, learned) if draft.has_points else None
        model = fit.model if fit else learned.model._replace(basis=spec.basis)
        findings = findings_of(fit or learned, draft, sample)
        if not (better := betters(reviews := review_all(model, draft, findings))):
            break
        draft = draft.resized(better)
        spec = draft.specify(fitter.columns)
    assert learned is not None
    if not better and not any(one.complaint for one in reviews.values()):
        fit = fit or fitter.holding(spec, learned)
        if draft.has_points or fit.log_evidence > learned.log_evidence - _UNFAITHFUL:
            return _Outcome(spec, fit, [], None)
    reviews = review_all(model, first, findings._replace(is_exact=False))
    return first.resized(betters(reviews)), learned


def _enlarge(
    fitter: _Fitter, draft: Draft, sample: Sample, start: Start | None, move: Move | None = None
) -> _Outcome:
    """Fit and enlarge until every basis will do, or can grow no more, or a `move` is called for."""
    spec, trusted, rough = draft.specify(fitter.columns), False, None
    is_untried = fitter.restarts == 1
    with progress_bar("", bar_format="{desc} [{elapsed}]", mininterval=0, miniters=0) as bar:
        for attempt in range(1, _MOST_FITS + 1):
            if is_untried and not trusted and exact.suits(draft, spec, len(sample.y)):
                if isinstance(
                    found := _sized_exactly(fitter, draft, spec, sample, start), _Outcome
                ):
                    return found
                (draft, start), spec, is_untried = found, found[0].specify(fitter.columns), False
            bar.set_description_str(
                f"jbayes: fit {attempt}, with {spec.basis.size:,} functions", refresh=False
            )
            bar.update()
            fit = fitter.step(spec, start, trusted)
            findings = findings_of(fit, draft, sample)
            reviews = review_all(fit.model, draft, findings)
            if not (better := betters(reviews)) or attempt == _MOST_FITS:
                break
            if move and (rough := move.look(findings.residuals)):
                break
            draft, trusted = draft.resized(better), all(one.trusted for one in reviews.values())
            spec, move = draft.specify(fitter.columns), None
            # At an unchanged first size, a fresh scan reuses the compiled search.
            if start or spec.basis.size != fit.model.basis.size:
                start = next_start(fit, reviews, draft.spread)
    complaints = [review.complaint for review in reviews.values() if review.complaint]
    return _Outcome(spec, fit, complaints, rough)


class _Task(NamedTuple):
    """A model and its rows; and those rows as a search should see them, with copies left out."""

    draft: Draft
    whole: _Fitter
    sample: Sample
    searched: _Fitter
    seen: Sample

    def run(self, start: DenseLatent | None, move: Move | None = None) -> _Outcome:
        """`_enlarge`, and then the posterior of all the rows."""
        draft, some, seen = self.draft, self.searched, self.seen
        if draft.has_points and len(seen.y) > _SEARCHED_ROWS:
            last = _enlarge(some.thinned(seen), draft, seen, start)
            found = some.fit(warm(last.spec.with_kernels_of(last.fit.model), last.fit))
            last = last._replace(fit=found)
        else:
            last = _enlarge(some, draft, seen, start, move and move._replace(sample=seen))
        if some is self.whole or last.rough:
            return last
        return last._replace(fit=self.whole.holding(last.spec, last.fit))

    def stay_dense(self, start: DenseLatent | None) -> DenseLatent:
        last = self.run(start)
        last.warn()
        return last.fit


def _prepare(fitter: _Fitter, basis: Basis, prior: Any, noise_variance: Any) -> _Task:
    if in_trace():
        raise InputError(
            "Auto sizes itself from the values of the data, so it cannot run under jit, vmap or "
            "grad. Pass an explicit basis, such as post.basis from a fit made outside with "
            "prior=jb.prior.Matern()."
        )
    if len(fitter.rows.y) <= _SEARCHED_ROWS and takes_kernel(basis):
        # Rounding can decide where such a search stops, so the order of the rows must not.
        fitter = fitter.on(copies.merged(fitter.rows))
    searched, sample = fitter, (seen := Sample.of(fitter.rows))
    if once := copies.counted_once(fitter.rows, sample):
        searched, seen = fitter.on(once), Sample.of(once)
    draft = first_draft(basis, prior, noise_variance, seen, fitter.columns)
    return _Task(draft, fitter, sample, searched, seen)


def _checked(fit: LatticeLatent, sample: Sample) -> LatticeLatent:
    def residuals() -> np.ndarray:
        return sample.y - fetch(fit.mean_at(Sites((sample.X,))))

    check_clusters(fit.terms.lattice, sample.X, residuals)
    return fit


def _dense_or_lattice(task: _Task, move: Move, start: DenseLatent | None) -> Latent:
    """Move as soon as the data is seen to be rough. If sines fall short later, evidence decides."""
    fitter = task.whole
    if move.stands_alone and (rough := move.look(move.sample.y)):
        return move.fit(rough, *fitter)
    last = task.run(start, None if move.stands_alone else move)
    if last.rough:
        return move.fit(last.rough, *fitter)
    if last.complaints:
        other = move.fit(move.survey(), *fitter)
        if other.log_evidence > last.fit.log_evidence:
            return other
    last.warn()
    return last.fit


def fit_auto(
    rows: Rows,
    basis: Basis,
    prior: Any,
    noise_variance: Any,
    columns: Columns,
) -> DenseLatent:
    """The posterior of one output under a bound basis with `Auto` terms, all of them dense."""
    if markov_aside(basis, prior)[1]:
        refuse_dense_use()
    fitter = _Fitter(rows, columns, 1)
    return _prepare(fitter, basis, prior, noise_variance).stay_dense(None)


def fit_best(
    rows: Rows,
    basis: Basis,
    prior: Any,
    noise_variance: Any,
    columns: Columns,
    *,
    start: Latent | None,
    restarts: int | None,
) -> Latent:
    """The same, but on a lattice if the data calls for one."""
    prior, asked = markov_aside(basis, prior)
    fitter = _Fitter(rows, columns, restarts or 1)
    task = _prepare(fitter, basis, prior, noise_variance)
    draft, fitter, sample = task[:3]
    move = Move.open_to(draft, sample, prior, asked)
    earlier = start if isinstance(start, LatticeLatent) else None
    if move and (asked or earlier):
        return _checked(move.fit(move.survey(), *fitter, earlier), sample)
    first = start if isinstance(start, DenseLatent) else None
    task = task._replace(draft=draft.like(first.model.basis)) if first else task
    if move:
        found = _dense_or_lattice(task, move, first)
        return _checked(found, sample) if isinstance(found, LatticeLatent) else found
    return task.stay_dense(first)
