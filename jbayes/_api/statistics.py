"""Sufficient statistics, to merge or to fit without the rows."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jbayes._api.evidence_surface import EvidenceSurface
from jbayes._api.outputs import can_stack, stacked
from jbayes._api.posterior import Posterior, starts_of, warn_unless_converged
from jbayes._data.settings import check_labels
from jbayes._display.places import Legend, places
from jbayes._display.text import Text, left_out
from jbayes._inference.dense import Effort, from_statistics
from jbayes._model import naming
from jbayes._model.centring import allowed_centring, centre
from jbayes._model.model import Model, as_unit
from jbayes._model.specify import specify
from jbayes._model.warm import warm
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_count, as_float
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, Module, is_traced
from jbayes._saving.archive import FilePath
from jbayes._saving.document import SavedStatistics, save
from jbayes._solvers.dense.rereading import needs_rows
from jbayes._solvers.dense.summary import Summary, merge, recentre
from jbayes._solvers.dense.surface import evidence_surface
from jbayes._tables.captions import Caption
from jbayes._tables.columns import Columns
from jbayes._tables.table import require_same_meaning
from jbayes.basis import Basis, Kernel
from jbayes.basis._times import check_times, in_seconds


def _same(first: Any, second: Any) -> bool:
    a, b = jax.tree.leaves(first), jax.tree.leaves(second)
    return can_stack((first, second)) and (is_traced(a, b) or all(map(np.array_equal, a, b)))


def _carries(term: Kernel, lengthscale: Array) -> bool:
    if lengthscale is None or term.lengthscale is None:
        return False
    return is_traced(term, lengthscale) or np.allclose(term.lengthscale, lengthscale, 1e-12, 0)


def _model_for(summary: Summary, prior: Any, noise_variance: Any) -> tuple[Summary, Model]:
    """The model, if these statistics can serve it, and the statistics centred to suit it."""
    has_errors = summary.noise is not None
    spec = specify(summary.basis, prior, noise_variance, has_errors=has_errors)
    if needs_rows(spec, has_errors) and not has_errors:
        raise InputError("Learning a Kernel's lengthscale needs the rows; fix it, or use jb.fit.")
    if has_errors and (
        needs_rows(spec, True)
        or any(prior.has_shape for prior in spec.priors)
        or not _same(summary.noise, as_unit(spec.noise))
    ):
        raise InputError(
            "These rows were weighted for their std_error and one noise_variance (zero unless "
            "summarize was given another). Pass that same noise_variance and a prior that is not "
            "a Gaussian process, or pass the rows to jb.fit."
        )
    for term, chosen in zip(summary.basis.terms, spec.priors, strict=False):
        if isinstance(term, Kernel) and not _carries(term, chosen.shapes(term)):
            raise InputError(
                "The prior's lengthscale must be the one that the Kernel basis carries; pass the "
                "prior of the fit that the basis came from."
            )
    spec = spec._replace(basis=summary.basis)
    spec = spec._replace(basis=allowed_centring(spec))
    unchanged = can_stack((spec.basis, summary.basis))
    return summary if unchanged else recentre(summary, spec.basis), spec


class Statistics(Module):
    """All that some rows say about the weights of one basis. `a + b` merges two, in any order."""

    _summaries: tuple[Summary, ...]
    _columns: Columns = eqx.field(static=True)
    _has_outputs: bool = eqx.field(static=True)

    @property
    def basis(self) -> Basis:
        """The basis that the rows were summarised under."""
        return in_seconds(centre(self._summaries[0].basis, None), self._columns)

    def _check(self, prior: Any) -> None:
        """Refuse a prior that would be misread. The mean gap between rows stands for the usual."""
        first, basis = self._summaries[0], self.basis
        check_labels(basis, prior, self._columns)
        if self._columns.has_times and not is_traced(first):
            gaps = np.asarray(first.high - first.low) / max(float(first.rows) - 1, 1)
            check_times(basis, prior, self._columns, gaps.item)

    @in_float64
    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        return self._merged(other)

    def _merged(self, other: "Statistics") -> "Statistics":
        if not _same(self.basis, other.basis):
            raise InputError(
                "Statistics merge only under one basis; pass the same to summarize, with the "
                "levels of any Categorical given and the columns in one order."
            )
        shapes = [(s._columns.bare(), s._has_outputs, len(s._summaries)) for s in (self, other)]
        if shapes[0] != shapes[1]:
            raise InputError(
                "Statistics merge only if X and y had the same columns, in one order; summarize "
                "each part with those."
            )
        require_same_meaning(other._columns.captions, self._columns, "the second statistics")
        noises = [s._summaries[0].noise for s in (self, other)]
        if all(noise is not None for noise in noises) and not _same(*noises):
            raise InputError(
                "Statistics with std_error merge only under one noise_variance; pass the same to "
                "summarize."
            )
        merged = tuple(map(merge, self._summaries, other._summaries))
        return Statistics(merged, self._columns, self._has_outputs)

    def __radd__(self, other: Any) -> "Statistics":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    @in_float64
    def fit(
        self,
        *,
        prior: Any = None,
        noise_variance: Any = None,
        start: Posterior | None = None,
        restarts: int | None = None,
    ) -> Posterior:
        """The posterior that `jb.fit` would give on all the rows, without reading them again."""
        return self._fit(
            None, prior=prior, noise_variance=noise_variance, start=start, restarts=restarts
        )

    def _fit(
        self,
        again: Callable[[], "Statistics"] | None,
        *,
        prior: Any,
        noise_variance: Any,
        start: Any,
        restarts: Any,
    ) -> Posterior:
        restarts = None if restarts is None else as_count(restarts, "restarts", least=1)
        self._check(prior)
        latents = []
        for k, first in enumerate(starts_of(start, len(self._summaries))):
            summary, spec = _model_for(self._summaries[k], prior, noise_variance)

            def regather(k: int = k) -> Summary:
                assert again is not None
                return _model_for(again()._summaries[k], prior, noise_variance)[0]

            latents.append(
                from_statistics(
                    summary,
                    warm(spec, first) if first else spec,
                    self._columns,
                    regather if again else None,
                    Effort(restarts=restarts),
                )
            )
        warn_unless_converged(latents)
        return Posterior(
            tuple(latents), self._columns, self._has_outputs, isinstance(prior, list | tuple)
        )

    @in_float64
    def log_evidence(self, *, prior: Any = None, **axes: Any) -> Array:
        """The log evidence at every combination of some hyperparameters.

        Each keyword is `noise_variance` or a hyperparameter that `prior` leaves out, and gives a
        number or a vector of values. Vectors become the axes of the result, in the order given.
        If one prior covers all the weights that are not flat, its scale and the noise cost O(M)
        for each point.

        Example:
            >>> statistics = jb.summarize([0, 1, 2], [1, 3, 4], jb.basis.Polynomial(2))
            >>> values = np.geomspace(0.01, 10, 50)
            >>> prior = jb.prior.Isotropic()
            >>> statistics.log_evidence(prior=prior, precision=values, noise_variance=values).shape
            (50, 50)
        """
        self._check(prior)
        surfaces = [
            evidence_surface(*_model_for(summary, prior, np.ones(())), axes, self._columns)
            for summary in self._summaries
        ]
        return stacked(surfaces) if self._has_outputs else surfaces[0]

    def save(self, path: FilePath) -> None:
        """Write the statistics to one file, which `jb.load` reads in this or any later release."""
        save(SavedStatistics(self._summaries, self._columns, self._has_outputs), path)

    @in_float64
    def surface(self, *, prior: Any = None, **axes: Any) -> EvidenceSurface:
        """`log_evidence` with its coordinates: it has `.best`, `.plot()` and `.to_xarray()`."""
        found = self.log_evidence(prior=prior, **axes)
        vectors = {name: as_float(value, name) for name, value in axes.items() if np.ndim(value)}
        if not vectors:
            raise InputError(
                "A surface needs a vector of values for some hyperparameter, such as "
                "noise_variance=np.geomspace(0.01, 10, 50)."
            )
        captions = tuple(map(Caption, vectors))
        legend = Legend(self._columns, (), captions, self._has_outputs)
        return EvidenceSurface(found, places(None, list(vectors.values()), legend))

    def summary(self) -> Text:
        """The basis, and the number of rows that each output had, as text."""
        rows = ", ".join(dict.fromkeys(f"{float(one.rows):,.10g}" for one in self._summaries))
        notes = left_out(*(one.totals.missing for one in self._summaries))
        return Text("\n".join([f"{self!r} from {rows} rows", f"  {self.basis!r}", *notes]))

    def __repr__(self) -> str:
        return f"Statistics({naming.inputs(self._columns)}; {self.basis.size:,} features)"
