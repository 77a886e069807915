"""Fitting a model whose `Auto` term has a `Markov` prior: choose the mesh, then fit the lattice."""

from typing import Any

from jbayes._auto.draft import Draft, draft_of
from jbayes._auto.meshing import choose_lattice
from jbayes._auto.pilot import learn_pilots
from jbayes._data.rows import Rows
from jbayes._inference.lattice import fit_lattice
from jbayes._model import defaults
from jbayes._model.protocols import Latent
from jbayes._model.specify import assign_priors
from jbayes._model.warm import warm
from jbayes._runtime.errors import InputError
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.lattice.specify import objection, observed, specify_lattice, stray_column
from jbayes._solvers.lattice.start import FIRST_GRAIN, FIRST_LENGTH
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis
from jbayes.basis._base import side_by_side
from jbayes.prior import Markov, Matern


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


def _place_of_lattice(draft: Draft) -> int:
    """The place of the `Auto` term, in a model that a lattice can hold."""
    place = min(draft.regions)
    terms, priors = ([*a[:place], *a[place + 1 :]] for a in (draft.terms, draft.priors))
    complaint = objection(terms, priors)
    if len(draft.regions) > 1 or len(draft.terms[place].reads) > 2:
        complaint = "A Markov prior needs a model with one Auto term, of one or two columns."
    if complaint:
        raise InputError(complaint)
    return place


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
    place, data = _place_of_lattice(draft), observed(rows)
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
