"""Fitting a model whose `Auto` term has a `Markov` prior: choose the mesh, then fit the lattice."""

from typing import Any

from jbayes._auto import sines
from jbayes._auto.draft import Draft, draft_of
from jbayes._auto.meshing import choose_lattice
from jbayes._auto.pilot import Pilot, is_rough, learn_pilots
from jbayes._data.rows import Rows
from jbayes._inference.lattice import fit_lattice
from jbayes._model import defaults
from jbayes._model.protocols import Latent
from jbayes._model.specify import assign_priors
from jbayes._model.warm import warm
from jbayes._parameters.learn import is_learned
from jbayes._runtime.errors import InputError
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.lattice.specify import objection, observed, specify_lattice, stray_column
from jbayes._solvers.lattice.start import FIRST_GRAIN, FIRST_LENGTH
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis
from jbayes.basis._base import side_by_side
from jbayes.prior import Markov, Matern, Prior

# From this many rows, sines cannot follow a rough function closely enough.
_MANY_ROWS = 8192


def markov_aside(basis: Basis, prior: Any) -> tuple[Any, Markov | None]:
    """The priors with a `Markov` taken off any `Auto` term, and that one."""
    given = assign_priors(basis.terms, prior)
    pairs = list(zip(basis.terms, given, strict=False))
    asked = [one for term, one in pairs if isinstance(term, Auto) and isinstance(one, Markov)]
    if any(isinstance(one, Markov) and not isinstance(term, Auto) for term, one in pairs):
        raise InputError("Auto cannot stand beside a Lattice; use a BSpline or Fourier term.")
    if not asked:
        return prior, None
    return [Matern() if isinstance(one, Markov) else one for one in given], asked[0]


def _objection(draft: Draft) -> str | None:
    """Why a lattice cannot stand for the model's `Auto` term, if it cannot."""
    place = min(draft.regions)
    if len(draft.regions) > 1 or len(draft.terms[place].reads) > 2:
        return "A Markov prior needs a model with one Auto term, of one or two columns."
    return objection(*([*a[:place], *a[place + 1 :]] for a in (draft.terms, draft.priors)))


def markov_if_rough(
    draft: Draft, pilots: dict[int, Pilot], prior: Any, columns: Columns
) -> list[Prior | None] | None:
    """The priors with a `Markov` for `Auto`, if that was left open and sines would lose detail."""
    if isinstance(prior, Prior) or _objection(draft):
        return None
    priors, ((place, pilot),) = list(prior or [None] * len(draft.terms)), pilots.items()
    need = draft.need(place, pilot.prior, pilot.noise if is_learned(draft.noise) else draft.noise)
    if priors[place] is not None:
        return None
    is_too_fine = sines.for_posterior(need, columns, 1).complaint
    if not (is_too_fine or (len(draft.left) >= _MANY_ROWS and is_rough(draft, place))):
        return None
    return [*priors[:place], Markov(), *priors[place + 1 :]]


def fit_markov(
    rows: Rows,
    basis: Basis,
    prior: Any,
    noise_variance: Any,
    columns: Columns,
    *,
    start: Latent | None,
    restarts: int | None,
) -> LatticeLatent:
    """The posterior of one output on a lattice: that of `start`, if it still holds the data."""
    prior, markov = markov_aside(basis, prior)
    assert markov is not None
    draft = draft_of(rows, basis, prior, noise_variance, columns)
    if complaint := _objection(draft):
        raise InputError(complaint)
    place, data = min(draft.regions), observed(rows)
    terms, priors = list(draft.terms), list(draft.priors)
    lattice = start.terms.lattice if isinstance(start, LatticeLatent) else None
    if (
        not lattice
        or lattice.reads != terms[place].reads
        or stray_column(lattice, data.X) is not None
    ):
        need = draft.need(place, *learn_pilots(draft, columns)[place][:2])
        dense = sum(term.size for term in terms if not isinstance(term, Auto))
        lattice, start = choose_lattice(need.region, data, need.lengthscale, dense, columns), None
    terms[place] = lattice.bind(columns)
    medians = FIRST_LENGTH * lattice.cells, FIRST_GRAIN * lattice.cells
    priors[place] = defaults.markov(markov, lattice.scales, *medians, draft.spread)
    spec = specify_lattice(side_by_side(terms), priors, draft.noise)
    return fit_lattice(rows, warm(spec, start) if start else spec, columns, restarts or 1)
