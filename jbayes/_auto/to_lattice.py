"""Moving an `Auto` term from sines to a lattice."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._auto.draft import Draft
from jbayes._auto.meshing import choose_lattice
from jbayes._auto.residuals import Sample
from jbayes._auto.roughness import ENOUGH_ROWS, Look, look
from jbayes._auto.sizer import Region
from jbayes._data.rows import Rows
from jbayes._inference.lattice import fit_lattice
from jbayes._model import defaults
from jbayes._model.specify import assign_priors
from jbayes._model.warm import warm
from jbayes._runtime.errors import InputError
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.lattice.specify import objection, observed, specify_lattice, stray_column
from jbayes._solvers.lattice.start import FIRST_GRAIN, FIRST_LENGTH
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis
from jbayes.basis._base import side_by_side
from jbayes.prior import Markov, Matern, Prior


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


def _left_to_auto(prior: Any, place: int) -> bool:
    return prior is None or (not isinstance(prior, Prior) and prior[place] is None)


class Move(NamedTuple):
    """A model whose one `Auto` term may become a lattice, and its data."""

    draft: Draft
    place: int
    prior: Markov
    sample: Sample

    @classmethod
    def open_to(
        cls, draft: Draft, sample: Sample, prior: Any, asked: Markov | None
    ) -> "Move | None":
        """The move, unless the model or the user's own prior rules it out."""
        place = min(draft.sizers)
        terms, priors = ([*a[:place], *a[place + 1 :]] for a in (draft.terms, draft.priors))
        complaint = objection(terms, priors)
        if len(draft.sizers) > 1 or len(draft.terms[place].reads) > 2:
            complaint = "A Markov prior needs a model with one Auto term, of one or two columns."
        if asked and complaint:
            raise InputError(complaint)
        if complaint or not (asked or _left_to_auto(prior, place)):
            return None
        return cls(draft, place, asked or Markov(), sample)

    @property
    def region(self) -> Region:
        return self.draft.sizers[self.place].region

    def _points(self) -> np.ndarray:
        points = self.sample.X[:, self.region.indices]
        return (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-300)

    def look(self, values: np.ndarray) -> Look | None:
        """A look at y, or at some fit's residuals, if that shows them to be rough."""
        if len(values) < ENOUGH_ROWS:
            return None
        found = look(self._points(), values, self.draft.spread, briefly=True)
        return found if found.is_rough else None

    def survey(self) -> Look:
        """A look at y, whatever it shows."""
        return look(self._points(), self.sample.y, self.draft.spread, briefly=False)

    @property
    def stands_alone(self) -> bool:
        """Whether no other term could account for a pattern in y."""
        return sum(bool(term.reads) for term in self.draft.terms) == 1

    def fit(
        self,
        seen: Look,
        rows: Rows,
        columns: Columns,
        restarts: int,
        start: LatticeLatent | None = None,
    ) -> LatticeLatent:
        """The posterior on a lattice: that of `start`, if it still holds the data."""
        draft, data = self.draft, observed(rows)
        terms, priors = list(draft.terms), list(draft.priors)
        lattice = start and start.terms.lattice
        if (
            not lattice
            or lattice.reads != self.region.indices
            or stray_column(lattice, data.X) is not None
        ):
            dense = sum(term.size for term in terms if not isinstance(term, Auto))
            lattice, start = (
                choose_lattice(self.region, data, seen.proportions, dense, columns),
                None,
            )
        terms[self.place] = lattice.bind(columns)
        medians = FIRST_LENGTH * lattice.cells, FIRST_GRAIN * lattice.cells
        priors[self.place] = defaults.markov(self.prior, lattice.scales, *medians, draft.spread)
        spec = specify_lattice(side_by_side(terms), priors, draft.noise)
        spec = warm(spec, start) if start else spec
        return fit_lattice(rows, spec, columns, restarts, every_scale=True)
