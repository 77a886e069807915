"""A smooth process for each `Auto` term, learned with no basis, from which its basis is sized."""

from types import ModuleType
from typing import NamedTuple, cast

import numpy as np

from jbayes._auto import default, inducing, sines
from jbayes._auto.candidates import EXACT_ROWS
from jbayes._auto.default import Learned
from jbayes._auto.draft import Draft, takes_kernel
from jbayes._data.order import numbered
from jbayes._data.rows import Rows
from jbayes._inference.dense import Effort, fit_dense
from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._parameters.learn import current
from jbayes._runtime.mesh import fetch
from jbayes._solvers.process.posterior import place_of, process_of
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis, Constant, Kernel
from jbayes.basis._base import design_matrix, side_by_side
from jbayes.basis._sites import Sites
from jbayes.prior import Flat, Isotropic, Matern
from jbayes.prior._directions import metric

# The other terms that a pilot allows for have at most this many features. The rest are noise to it.
_MOST_FEATURES = 256
# With fewer sites than this, a guess stands in for the pilot.
_FEWEST_SITES = 7
# That guess has a lengthscale of this share of the range of the data.
_USUAL_LENGTH = 0.3
# It calls this share of y's variance noise.
_USUAL_NOISE = 0.1
# If pilots call over this share of y's variance noise, a faint process is looked for.
_MOSTLY_NOISE = 0.8
# It starts with this share of that variance.
_FAINT = 0.02
# By the number of columns: the range of the data spans this many of its lengthscales.
_FINE = {1: 300, 2: 15, 3: 4}
# One term is taken from y, for the next one's pilot, with this relative error at most.
_ROUGHLY = Effort(accuracy=1e-2)


class Pilot(NamedTuple):
    """A Matérn 5/2 process and its noise."""

    prior: Matern
    noise: float  # the variance of a row's error, apart from any that is known
    shared: float  # the share of that variance that is common to the rows at one site


def as_matern(learned: Learned) -> Model:
    """The model of a smooth process, with a `Matern` along the axes in the place of that."""
    model = default.with_noise(default.filled(learned), learned.rows)
    process, priors = process_of(model), list(model.priors)
    variance = process.inflation * process.scale**2 * np.exp(process.parts["smooth"][0])
    lengthscale = np.diag(metric(process, "smooth")) ** -0.5
    priors[place_of(model)] = Matern(2.5, lengthscale.squeeze(), variance)
    return Model(centre(model.basis, None), tuple(priors), model.noise)


def with_term(model: Model, place: int, term: Basis) -> Model:
    """The model with a basis in the place of one term."""
    terms = list(model.basis.terms)
    terms[place] = term
    return model._replace(basis=side_by_side(terms))


def _companions(draft: Draft) -> list[Basis]:
    """The smaller of the other terms, with any parameters at their starts."""
    others = [t for t in draft.terms if t.reads and not isinstance(t, Auto | Kernel)]
    others.sort(key=lambda term: term.size)
    totals = np.cumsum([term.size for term in others])
    small = [current(t) for t, total in zip(others, totals, strict=True) if total <= _MOST_FEATURES]
    X = draft.survey.rows.X
    return [t for t in small if 0 < np.ptp(np.asarray(design_matrix(t, X)), axis=0).max() < np.inf]


def _process(term: Basis, companions: list[Basis], rows: Rows, *, plain: bool) -> Learned:
    priors = [Flat(), *(Isotropic() for _ in companions), None]
    model, offset = default.specify(side_by_side([Constant(), *companions, term]), priors, rows)
    return default.learn_process(model, rows, offset, plain=plain)


def is_rough(draft: Draft, place: int) -> bool:
    """Whether the default process finds a rough component, which a smooth pilot calls noise."""
    rows = draft.survey.rows._replace(y=draft.left)
    return (
        "rough"
        in _process(draft.terms[place], _companions(draft), rows, plain=False).found.process.parts
    )


def _learn(draft: Draft, place: int, companions: list[Basis], rows: Rows) -> tuple[Pilot, Model]:
    """The pilot for one term, and its whole model, in which that term is the last."""
    region = draft.regions[place]
    points = rows.X[:, region.indices]
    is_scant = (
        numbered(list(points.T)).max() + 1 < _FEWEST_SITES or not np.ptp(points, axis=0).all()
    )
    if is_scant or rows.y.var() < 1e-6 * min(draft.spread, np.mean(draft.left**2)) + 1e-300:
        guess = Matern(2.5, (_USUAL_LENGTH * region.extent).squeeze(), draft.spread)
        noise = _USUAL_NOISE * draft.spread
        alone = Model(Constant() + draft.terms[place], (Flat(), guess), np.array(noise))
        return Pilot(guess, noise, 0.0), alone
    learned = _process(draft.terms[place], companions, rows, plain=True)
    model, parts = as_matern(learned), learned.found.process.parts
    site = parts.get("site", [-np.inf])[0]
    shared = np.exp(site - np.logaddexp(site, parts["noise"][0]))
    return Pilot(cast(Matern, model.priors[-1]), float(model.noise), float(shared)), model


def _fitted(draft: Draft, place: int, model: Model, rows: Rows, columns: Columns) -> np.ndarray:
    """What the model of a pilot makes of its rows."""
    need, sizer = draft.need(place, model.priors[-1], model.noise), sizer_of(draft.terms[place])
    term = sizer.for_search(need, columns, len(draft.regions)).term
    fit = fit_dense(rows, with_term(model, -1, need.prior.lend_kernel(term)), columns, _ROUGHLY)
    return np.asarray(fetch(fit.mean_at(Sites((rows.X,)))))


def sizer_of(term: Basis) -> ModuleType:
    """The module that chooses the basis of an `Auto` term. Both have the same three functions."""
    return inducing if takes_kernel(term) else sines


def learn_pilots(draft: Draft, columns: Columns) -> dict[int, Pilot]:
    """A pilot for each `Auto` term. Several take turns, each on what the others leave of y."""
    places, companions = list(draft.regions), _companions(draft)
    turns, pilots, fitted = places + places[:-1], {}, dict[int, np.ndarray]()
    for turn, place in enumerate(turns, start=1):
        others = sum(values for other, values in fitted.items() if other != place)
        rows = draft.survey.rows._replace(y=draft.left - others)
        pilots[place], model = _learn(draft, place, companions, rows)
        if turn < len(turns):
            fitted[place] = _fitted(draft, place, model, rows, columns)
    return pilots


def finer_pilots(draft: Draft, pilots: dict[int, Pilot]) -> dict[int, Pilot] | None:
    """Faint and fine processes to try too, if the pilots call many rows almost all noise.

    A pilot sees each row beside a few neighbours, among which such a process is lost.
    """
    noise, regions = min(pilot.noise for pilot in pilots.values()), draft.regions
    is_quiet = noise + draft.survey.error_variance > _MOSTLY_NOISE * draft.spread
    if not is_quiet or len(draft.left) <= EXACT_ROWS or any(map(takes_kernel, draft.terms)):
        return None
    lengths = {k: one.extent / _FINE[len(one.indices)] for k, one in regions.items()}
    return {
        k: pilot._replace(prior=Matern(2.5, lengths[k].squeeze(), _FAINT * draft.spread))
        for k, pilot in pilots.items()
    }


def discounted(rows: Rows, draft: Draft, pilots: dict[int, Pilot]) -> Rows:
    """Rows with copies or weights, each counted as the independent rows that it is worth.

    If k rows at a site share ρ of their error variance, they are worth k / (1 + (k - 1)ρ). A model
    of independent errors then learns the whole variance, and gains nothing from exact copies.
    """
    if draft.survey.rows.counts.max() <= 1 or not any(one.shared for one in pilots.values()):
        return rows
    X, y, counts = (np.asarray(fetch(a), float) for a in (rows.listed().X, rows.y, rows.counts))
    effect = np.ones(len(y))
    for place, pilot in pilots.items():
        sites = numbered([X[:, index] for index in draft.regions[place].indices])
        together = np.bincount(sites, counts * ~np.isnan(y))[sites]
        effect = np.maximum(effect, 1 + (together - 1) * pilot.shared)
    return rows._replace(counts=counts / effect)
