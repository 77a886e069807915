"""Fitting a model whose `Auto` terms are stationary processes on a dense basis.

A pilot sizes a basis for the search of the user's own model. The hyperparameters that the search
finds then size the basis of the posterior.
"""

from typing import Any, NamedTuple

import numpy as np

from jbayes._auto import sines
from jbayes._auto.draft import Draft, draft_of, takes_kernel
from jbayes._auto.need import Choice, Need
from jbayes._auto.on_lattice import fit_markov, markov_aside, markov_if_rough
from jbayes._auto.pilot import Pilot, discounted, finer_pilots, learn_pilots, sizer_of, with_term
from jbayes._auto.survey import Survey
from jbayes._data.rows import Rows
from jbayes._inference.dense import Effort, fit_dense
from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._model.protocols import Latent
from jbayes._model.warm import warm
from jbayes._parameters.learn import is_learned, needs_start
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import ResolutionWarning, warn
from jbayes._runtime.once import only_once
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import replace
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.process.latent import distinct
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.prior._markov import refuse_dense_use
from jbayes.prior._spectral import Spectral

# Past this many operations, n·M², QR is kept for rounding errors that could rival truncation's.
_SLOW_QR = 2e10
# Such an error is this large.
_BESIDE_TRUNCATION = 1e-3
# The lengthscales of a kernel are learned from at most this many rows, as each step rereads them.
_SEARCHED_ROWS = 8192
# Above this size, each step of a search takes a noticeable time.
_LARGE = 1100
# A fit with this many times the noise of the pilot has lost detail that the pilot saw.
_NOISIER = 1.25
# A search from finer processes is preferred only if it gains this much log evidence.
_CLEARLY = 2.0
# A search is made again on a larger basis at most this many times.
_MOST_RESIZINGS = 2


def fit_roughly(rows: Rows, spec: Model, columns: Columns, restarts: int = 1) -> DenseLatent:
    """The posterior, no more precisely than a truncated basis deserves."""
    size = spec.basis.size
    effort = Effort(
        accuracy=_BESIDE_TRUNCATION if len(rows.y) * size**2 > _SLOW_QR else TOLERANCE,
        # Where steps are slow, a gain in log evidence too small to mean anything is let go.
        tolerance=0.05 if size > _LARGE else 1e-3 if spec.has_kernel else 1e-6,
        restarts=restarts,
    )
    with only_once():  # Other data would get another basis.
        return fit_dense(rows, spec, columns, effort)


def _expected(draft: Draft, place: int, pilot: Pilot) -> Need:
    """What the pilot says that a term needs, with any values that the user fixed."""
    own, found = draft.priors[place], pilot.prior
    assert isinstance(own, Spectral)
    variance = found.variance if is_learned(own.variance) else own.variance
    # The pilot's lengthscale means something only under the pilot's smoothness.
    prior = replace(found if is_learned(own.lengthscale) else own, variance=variance)
    need = draft.need(place, prior, pilot.noise if is_learned(draft.noise) else draft.noise)
    if takes_kernel(draft.terms[place]) or not is_learned(own.lengthscale):
        return need
    return need._replace(longest=sines.longest_for_search(need, len(draft.regions)))


def _starting(node: Any, value: Any) -> Any:
    return replace(node, initial=np.asarray(value)) if needs_start(node) else node


def _started(draft: Draft, pilots: dict[int, Pilot]) -> Draft:
    """The draft with starts from the pilots. Beside other unknowns, a scan finds the variances."""
    priors, noise = list(draft.priors), draft.noise
    others = unknowns([prior for k, prior in enumerate(priors) if k not in pilots])
    starts = {"lengthscale"} | (set() if any(map(needs_start, others)) else {"variance"})
    for k, pilot in pilots.items():
        nodes = {n: _starting(getattr(priors[k], n), getattr(pilot.prior, n)) for n in starts}
        priors[k] = replace(priors[k], **nodes)
    if "variance" in starts:
        noise = _starting(noise, min(pilot.noise for pilot in pilots.values()))
    return draft._replace(priors=priors, noise=noise)


class _Search(NamedTuple):
    """Where a search ended."""

    fit: DenseLatent
    needs: dict[int, Need]  # that it began with
    choices: dict[int, Choice]  # for those needs


class _Task(NamedTuple):
    """A model, and its rows as a search counts them."""

    draft: Draft
    rows: Rows
    columns: Columns
    bar: Any  # shows progress

    def _fit(self, rows: Rows, spec: Model, restarts: int = 1) -> DenseLatent:
        task = f"jbayes: fitting {spec.basis.size:,} functions"
        self.bar.set_description_str(task, refresh=False)
        self.bar.update()
        return fit_roughly(rows, spec, self.columns, restarts)

    def _search(self, needs: dict[int, Need], start: DenseLatent | None, restarts: int) -> _Search:
        choices = {
            k: sizer_of(self.draft.terms[k]).for_search(need, self.columns, len(needs))
            for k, need in needs.items()
        }
        spec, rows = self.draft.specify(choices), self.rows
        if spec.has_kernel:
            # Rounding can decide where such a search stops, so the order of the rows must not.
            rows = distinct(Survey.of(rows).rows)
            rows = rows.take(np.random.default_rng(0).permutation(len(rows.y))[:_SEARCHED_ROWS])
        fit = self._fit(rows, warm(spec, start) if start else spec, restarts)
        return _Search(fit, needs, choices)

    def search(self, pilots: dict[int, Pilot], start: DenseLatent | None, restarts: int) -> _Search:
        """The best hyperparameters near those of the pilots, on a basis that suits them."""
        needs = {k: _expected(self.draft, k, pilot) for k, pilot in pilots.items()}
        return self._replace(draft=_started(self.draft, pilots))._search(needs, start, restarts)

    def _needs(self, found: _Search) -> dict[int, Need]:
        priors, noise = found.fit.model[1:]
        return {
            k: self.draft.need(k, priors[k], noise)._replace(longest=need.longest)
            for k, need in found.needs.items()
        }

    def resized(self, found: _Search) -> tuple[DenseLatent, dict[int, Choice]]:
        """The bases that a search calls for. It is made again if its own were too small."""
        # A search that is denied the finest detail may call it all noise, and then ask for little.
        is_noisier = found.fit.mean_square > _NOISIER * min(n.noise for n in found.needs.values())
        if is_noisier and any(choice.complaint for choice in found.choices.values()):
            return found.fit, found.choices
        sizers, needs = {k: sizer_of(self.draft.terms[k]) for k in found.needs}, self._needs(found)
        count = len(needs)
        for _ in range(_MOST_RESIZINGS):
            terms = found.fit.model.basis.terms
            if all(sizers[k].will_do_for_search(terms[k], needs[k], count) for k in needs):
                break
            needs = self._needs(found := self._search(needs, found.fit, 1))
        return found.fit, {k: sizers[k].for_posterior(needs[k], self.columns, count) for k in needs}

    def posterior(self, found: DenseLatent, choices: dict[int, Choice], rows: Rows) -> DenseLatent:
        """That of all the rows on the final bases, with the hyperparameters of a search."""
        spec, converged = self.draft.specify(choices), found.converged
        if spec.has_kernel:  # With the lengthscales held, the variances cost one pass.
            found = self._fit(self.rows, warm(spec.with_kernels_of(found.model), found))
            if self.rows is rows:
                return found._replace(converged=found.converged & converged)
        model = found.model._replace(basis=centre(found.model.basis, None))
        for k in choices:
            model = with_term(model, k, spec.basis.terms[k])
        fit = self._fit(rows, model)
        return fit._replace(converged=fit.converged & found.converged & converged)


def fit_from(
    pilots: dict[int, Pilot],
    draft: Draft,
    rows: Rows,
    columns: Columns,
    start: DenseLatent | None = None,
    restarts: int = 1,
) -> DenseLatent:
    """The posterior of a draft, given a pilot for each of its `Auto` terms."""
    counted = discounted(rows, draft, pilots) if is_learned(draft.noise) else rows
    with progress_bar("", bar_format="{desc} [{elapsed}]", mininterval=0, miniters=0) as bar:
        task = _Task(draft, counted, columns, bar)
        found = task.search(pilots, start, restarts)
        if finer := finer_pilots(draft, pilots):
            other = task.search(finer, None, 1)
            found = other if other.fit.log_evidence > found.fit.log_evidence + _CLEARLY else found
        fit, choices = task.resized(found)
        fit = task.posterior(fit, choices, rows)
    for complaint in filter(None, (choice.complaint for choice in choices.values())):
        warn(complaint, ResolutionWarning)
    return fit


def fit_auto(
    rows: Rows, basis: Basis, prior: Any, noise_variance: Any, columns: Columns
) -> DenseLatent:
    """The posterior of one output under a bound basis with `Auto` terms, all of them dense."""
    if markov_aside(basis, prior)[1]:
        refuse_dense_use()
    draft = draft_of(rows, basis, prior, noise_variance, columns)
    return fit_from(learn_pilots(draft, columns), draft, rows, columns)


def fit_sized(
    rows: Rows,
    basis: Basis,
    prior: Any,
    noise_variance: Any,
    columns: Columns,
    *,
    start: Latent | None,
    restarts: int | None,
) -> Latent:
    """The same; but on a lattice if `Auto` has no prior, and the data is too rough for sines."""
    draft = draft_of(rows, basis, prior, noise_variance, columns)
    if priors := markov_if_rough(draft, pilots := learn_pilots(draft, columns), prior, columns):
        return fit_markov(
            rows, basis, priors, noise_variance, columns, start=start, restarts=restarts
        )
    earlier = start if isinstance(start, DenseLatent) else None
    return fit_from(pilots, draft, rows, columns, earlier, restarts or 1)
