"""Summarising rows once, to fit later or to merge."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError
from jbayes._foundation.numbers import as_count, as_positive
from jbayes._foundation.precision import as_caller, in_float64
from jbayes._foundation.progress import progress_bar
from jbayes._foundation.trees import Array, Module, is_traced
from jbayes._gaussian.gather import gather, root_is_cheap
from jbayes._gaussian.model import Model
from jbayes._gaussian.rows import Errors, Rows
from jbayes._gaussian.summary import Summary, merge, recentre
from jbayes._inference.parameters import unknowns
from jbayes._interchange.grid import Grid
from jbayes._interchange.observations import read_observations
from jbayes._models import diagnose, revisit
from jbayes._models.centring import allowed_centring, centre, middle
from jbayes._models.estimate import estimate
from jbayes._models.outputs import output_errors, outputs, stacked
from jbayes._models.posterior import Posterior, starts_of
from jbayes._models.specify import as_basis, require_room, specify
from jbayes._models.surface import evidence_surface
from jbayes._models.warm import warm
from jbayes.basis import Basis, Kernel


def _same(first: Any, second: Any) -> bool:
    (a, structure), (b, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other and (is_traced(a, b) or all(map(np.array_equal, a, b)))  # type: ignore[operator]


def _model_for(summary: Summary, prior: Any, noise_variance: Any) -> tuple[Summary, Model]:
    """The model, if these statistics can serve it, and the statistics centred to suit it."""
    has_errors = summary.noise is not None
    spec = specify(summary.basis, prior, noise_variance, has_errors=has_errors)
    if revisit.needs_rows(spec, has_errors) and not has_errors:
        raise InputError("Learning a Kernel's lengthscale needs the rows; fix it, or use jb.fit.")
    if has_errors and (
        revisit.needs_rows(spec, True)
        or any(prior.has_shape for prior in spec.priors)
        or not _same(summary.noise, np.maximum(spec.noise, 1e-100))
    ):
        raise InputError(
            "These rows were weighted for their std_error and one noise_variance (zero unless "
            "summarize was given another). Pass that same noise_variance and a prior that is not "
            "a Gaussian process, or pass the rows to jb.fit."
        )
    for term, chosen in zip(summary.basis.terms, spec.priors, strict=False):
        lengths = (term.lengthscale, chosen.shapes(term)) if isinstance(term, Kernel) else (1, 1)
        if not is_traced(lengths) and (lengths[1] is None or not np.allclose(*lengths, 1e-12, 0)):
            raise InputError(
                "The prior's lengthscale must be the one that the Kernel basis carries."
            )
    spec = spec._replace(basis=summary.basis)
    spec = spec._replace(basis=allowed_centring(spec))
    unchanged = jax.tree.structure(spec.basis) == jax.tree.structure(summary.basis)  # type: ignore[operator]
    return summary if unchanged else recentre(summary, spec.basis), spec


class Statistics(Module):
    """All that some rows say about the weights of one basis. `a + b` merges two, in any order."""

    _summaries: tuple[Summary, ...]
    _columns: Columns = eqx.field(static=True)
    _has_outputs: bool = eqx.field(static=True)

    @property
    def basis(self) -> Basis:
        """The basis that the rows were summarised under."""
        return centre(self._summaries[0].basis, None)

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
        shapes = [(s._columns, s._has_outputs, len(s._summaries)) for s in (self, other)]
        if shapes[0] != shapes[1]:
            raise InputError("Statistics merge only if X and y had the same columns, in one order.")
        noises = [s._summaries[0].noise for s in (self, other)]
        if all(noise is not None for noise in noises) and not _same(*noises):
            raise InputError("Statistics with std_error merge only under one noise_variance.")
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
        restarts, beliefs = (
            None if restarts is None else as_count(restarts, "restarts", least=1),
            [],
        )
        for k, first in enumerate(starts_of(start, len(self._summaries))):
            summary, spec = _model_for(self._summaries[k], prior, noise_variance)

            def regather(k: int = k) -> Summary:
                assert again is not None
                return _model_for(again()._summaries[k], prior, noise_variance)[0]

            beliefs.append(
                estimate(
                    summary,
                    warm(spec, first) if first else spec,
                    self._columns,
                    regather if again else None,
                    restarts=restarts,
                )
            )
            diagnose.check_converged(beliefs[-1])
        return Posterior(
            tuple(beliefs), self._columns, self._has_outputs, isinstance(prior, list | tuple)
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
        surfaces = [
            evidence_surface(*_model_for(summary, prior, np.ones(())), axes, self._columns)
            for summary in self._summaries
        ]
        return stacked(surfaces) if self._has_outputs else surfaces[0]

    def __repr__(self) -> str:
        return f"Statistics({self._columns.width} column(s), {self.basis.size:,} features)"


def _summarise(rows: Rows, basis: Basis, errors: Errors | None, exact: bool) -> Summary:
    origin, offset = middle(rows, basis)
    root = exact or root_is_cheap(len(rows.y), basis.size)
    summary = gather(rows, centre(basis, origin), offset, root=root, errors=errors)
    diagnose.check_features(summary, rows)
    return summary


def _of_rows(
    X: Any,
    y: Any,
    basis: Basis,
    exact: bool,
    sample_weight: Any = None,
    std_error: Any = None,
    noise: Any = 0.0,
    like: Columns | None = None,
) -> Statistics:
    data = read_observations(
        X, y, sample_weight, like, std_error=std_error, categories=basis.categories(), grids=True
    )
    basis = basis.bind(data.columns)
    require_room(basis)
    if unknowns(basis):
        raise InputError(
            "Learning part of a basis needs the rows at every step; pass them to jb.fit."
        )
    noise = as_positive(noise, "noise_variance", rank=0, or_zero=True)
    if std_error is not None:
        diagnose.check_noise(Model(basis, (), noise), data.std_error)
    errors = [None if e is None else Errors(e, noise.clip(1e-100)) for e in output_errors(data)]
    summaries = tuple(
        _summarise(rows, basis, e, exact) for rows, e in zip(outputs(data), errors, strict=True)
    )
    return Statistics(summaries, data.columns, data.y.ndim == 2)


def is_stream(X: Any, y: Any, *per_row: Any) -> bool:
    """Whether X is an iterable of chunks, and not the inputs of some rows."""
    if y is not None or isinstance(X, Grid) or hasattr(X, "shape") or not isinstance(X, Iterable):
        return False
    if any(value is not None for value in per_row):
        raise InputError(
            "With chunks, give sample_weight as each chunk's third item. For std_error, add up "
            "jb.summarize of each chunk."
        )
    return True


def _of_stream(chunks: Iterable[Any], basis: Basis, exact: bool) -> Statistics:
    total: Statistics | None = None
    for number, chunk in enumerate(
        progress_bar("reading chunks", iterable=as_caller(chunks), unit="chunk")
    ):
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3) or np.isscalar(chunk[0]):
            raise InputError("y is missing; pass it, or pass an iterable of (X, y) chunks as X.")
        if len(chunk[1]) == 0:
            continue
        try:
            X, y, weight = (*chunk, None)[:3]
            part = _of_rows(
                X, y, basis, exact, weight, like=None if total is None else total._columns
            )
        except InputError as error:
            raise InputError(f"In chunk {number}: {error}") from None
        total = part if total is None else total._merged(part)
    if total is None:
        raise InputError("The chunks hold no rows; an iterator can be read only once.")
    return total


def fit_stream(chunks: Iterable[Any], basis: Basis, **options: Any) -> Posterior:
    """`jb.fit` for chunks. Those that can be read twice are, if the Gram matrix loses digits."""
    again = (
        None
        if isinstance(chunks, Iterator)
        else functools.cache(lambda: _of_stream(chunks, basis, True))
    )
    return _of_stream(chunks, basis, False)._fit(again, **options)


@in_float64
def summarize(
    X: Any,
    y: Any = None,
    basis: Basis | None = None,
    *,
    sample_weight: Any = None,
    std_error: Any = None,
    noise_variance: Any = None,
    exact: bool = False,
) -> Statistics:
    """Read the rows once, for their sufficient statistics under a basis.

    Args:
        X: The inputs, or an iterable of chunks, as for `jb.fit`.
        y: The responses, as for `jb.fit`.
        basis: An explicit basis.
        sample_weight: How many times each row counts.
        std_error: Each row's known measurement error.
        noise_variance: With `std_error`, the variance that its square adds to, zero by default.
            It sets the weight of each row, so `Statistics.fit` must be given the same.
        exact: Keep a triangular factor of the design even where that is slow (2nM² operations).
            Ill-conditioned models need it, and `Statistics.fit` says when.

    Example:
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> total = jb.summarize([0, 1], [1, 3], line) + jb.summarize([2, 3], [5, 7], line)
        >>> total.fit(noise_variance=1.0).weights.mean.round(6).tolist()
        [1.0, 2.0]
    """
    if noise_variance is not None and std_error is None:
        raise InputError("summarize takes noise_variance only with std_error; give it to .fit().")
    if is_stream(X, y, sample_weight, std_error):
        return _of_stream(X, as_basis(basis), exact)
    return _of_rows(
        X,
        y,
        as_basis(basis),
        exact,
        sample_weight,
        std_error,
        0.0 if noise_variance is None else noise_variance,
    )
