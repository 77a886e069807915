"""A process that is held at its rows: the answers that do not depend on how it is solved."""

import abc
from typing import Any, Self, TypeVar

import jax
import numpy as np

from jbayes._data.order import numbered, one_of_each
from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.protocols import Latent, Moments, Tally
from jbayes._runtime.backend import put, xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import require
from jbayes._runtime.trees import Array, in_trace, namespace, replace, to_numpy
from jbayes._solvers.process import predict
from jbayes._solvers.process.posterior import (
    AtRows,
    Outliers,
    ProcessPosterior,
    columns_of,
    process_of,
    with_process,
)
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites
from jbayes.prior._process import Earlier

F = TypeVar("F", bound="ProcessLatent")

# A Student-t with this many degrees of freedom is normal to twelve digits.
_NORMAL = 1e12


@kernel(mode="numpy")
def _weights(fit: ProcessPosterior) -> tuple[Array, Array]:
    (shift, matrix), process = predict.as_written(fit), process_of(fit.model)
    mean, _, root = predict.of_features(fit, matrix)
    return shift + process.scale * mean, process.inflation * process.scale**2 * root @ root.T


def _places_among(given: Rows, held: Rows) -> Array:
    """For each given row, the number of a held one with its X, y and any known error; or -1."""
    pairs = [*zip(held.X.T, given.X.T, strict=True), (held.y, given.y)]
    if given.error_variance is not None and held.error_variance is not None:
        pairs.append((held.error_variance, given.error_variance))
    numbers, count = numbered([xp.concatenate(pair) for pair in pairs]), len(held.y)
    return put(xp.full(len(numbers), -1), numbers[:count], xp.arange(count))[numbers[count:]]


@kernel(mode="numpy")
def _without(model: Model, held: Rows, at: AtRows, rows: Rows) -> tuple[Array, Array, Array]:
    """Whether each row is held; and if so, the mean and variance of its y from the other rows."""
    place = _places_among(rows := jax.tree.map(lambda array: array.astype(float), rows), held)
    at, y, counts = jax.tree.map(lambda array: array[place], (at, held.y, held.counts))
    # Taking away some of the copies of a row adds to its error variance, which has rank one.
    step = rows.counts / (
        rows.counts * at.precision + counts * (counts - rows.counts).clip(0) / at.own
    )
    process, variance = process_of(model), at.variance + at.leverage**2 * step + at.noise
    variance = process.inflation * at.scale * (variance + process.doubt(columns_of(model, rows.X)))
    mean = y - process.scale * (at.residual + at.leverage * at.alpha * step)
    return place >= 0, mean, process.scale**2 * variance


class ProcessLatent(ProcessPosterior):
    """What is common to the two forms of the default model's process that hold its rows."""

    __slots__ = ()

    @staticmethod
    @abc.abstractmethod
    def solve(model: Model, rows: Rows, outlying: Array, offset: Array) -> Any:
        """The solution for some observed rows, under a model whose hyperparameters are held."""

    @classmethod
    def given(
        cls,
        model: Model,
        rows: Rows,
        outlying: Array,
        offset: Array,
        missing: int,
        converged: Array,
    ) -> Self:
        found = cls.solve(model, rows, outlying, offset)
        return cls(model, rows, outlying, offset, found, np.asarray(missing), converged)

    @abc.abstractmethod
    def at_rows(self) -> AtRows: ...

    @abc.abstractmethod
    def predictive(self, sites: Sites) -> Moments: ...

    @property
    def log_evidence(self) -> Array:
        return self.solution.log_evidence

    @property
    def df(self) -> None:
        return None

    @property
    def effective_size(self) -> Array:
        return self.at_rows().leverage.sum()

    @property
    def mean_square(self) -> Array:
        return self.model.noise

    @property
    def low(self) -> Array:
        return namespace(self.rows.X).nanmin(self.rows.X, axis=0)

    @property
    def high(self) -> Array:
        return namespace(self.rows.X).nanmax(self.rows.X, axis=0)

    @property
    def has_errors(self) -> bool:
        return self.rows.error_variance is not None

    def tally(self) -> Tally:
        counts, y, residual = to_numpy((self.rows.counts, self.rows.y, self.at_rows().residual))
        weight = counts * (np.asarray(self.outlying) == 0)
        spread = weight @ (y - np.average(y, weights=weight)) ** 2
        r_squared = (
            1 - weight @ (process_of(self.model).scale * residual) ** 2 / spread
            if spread > 0
            else np.nan
        )
        return Tally(float(counts.sum()), int(self.missing), float(r_squared))

    def weights(self) -> tuple[Array, Array, Array]:
        mean, joint = _weights(self)
        return mean, namespace(joint).diag(joint), joint

    def leave_one_out(self, rows: Rows) -> tuple[Array, Array]:
        """The mean and variance of each of some of the rows, predicted from all the others."""
        rows = rows.listed()
        known, mean, variance = _without(self.model, self.rows, self.at_rows(), rows)
        xp = namespace(mean, rows.y)
        require(
            known | xp.isnan(rows.y) | (rows.counts == 0),
            "These are not the rows that were fitted; loo needs those, or some of them.",
        )
        others = self.predictive(Sites((rows.X,), mask=~known))
        mean, variance = (
            xp.where(known, a, b) for a, b in zip((mean, variance), others, strict=True)
        )
        return mean, variance + (0 if rows.error_variance is None else rows.error_variance)

    def update(self, rows: Rows, columns: Columns) -> Self:
        return self.updated_as(type(self), rows)

    def updated_as(self, form: type[F], rows: Rows) -> F:
        """The posterior after more rows, in some form. It conditions on all the rows again."""
        if in_trace():
            raise InputError(
                "This fit holds its rows, so update cannot run under jit, vmap or grad. Call it "
                "outside, or fit with prior=jb.prior.Matern()."
            )
        (model, old), new = to_numpy((self.model, self.rows)), to_numpy(rows.observed())
        both = distinct(joined(old, new))
        outlying = np.r_[self.outlying, 0][_places_among(both, old)]
        missing = int(self.missing) + rows.missing()
        found = form.given(model, both, outlying, np.asarray(self.offset), missing, self.converged)
        return found._replace(outliers=self.outliers)

    def naming_outliers(self, rows: Rows, labels: Any) -> Self:
        """The fit with its outliers found among its rows as they came, and among any labels."""
        if not (held := np.flatnonzero(np.asarray(self.outlying))).size:
            return self
        rows = jax.tree.map(fetch, rows)
        alike = np.flatnonzero(np.isin(rows.y, np.asarray(self.rows.y)[held]) & (rows.counts > 0))
        numbers = alike[_places_among(rows.take(alike), to_numpy(self.rows).take(held)) >= 0]
        names = numbers if labels is None else labels[numbers]
        found = Outliers(tuple(numbers.tolist()), tuple(map(str, names.tolist())))
        return self._replace(outliers=found)


def distinct(rows: Rows) -> Rows:
    """Observed rows in a fixed order, with the counts of exact copies added up."""
    errors = [] if rows.error_variance is None else [rows.error_variance]
    numbers = numbered([*rows.X.T, rows.y, *errors])
    return rows.take(one_of_each(numbers))._replace(counts=np.bincount(numbers, rows.counts))


def joined(first: Rows, second: Rows) -> Rows:
    """Two sets of listed rows as one."""
    if first.error_variance is not None or second.error_variance is not None:
        first, second = (
            r._replace(error_variance=np.zeros(len(r.y))) if r.error_variance is None else r
            for r in (first, second)
        )
    return jax.tree.map(lambda *parts: np.concatenate(parts), first, second)


def _read_by_process(model: Model, rows: Rows) -> Rows:
    return Rows(rows.counts, columns_of(model, rows.X), rows.y)


def to_pass_back(fit: Latent) -> Model:
    """The model of a fit. A process takes along the noise variance and the outliers."""
    if not isinstance(fit, ProcessLatent):
        return fit.model
    worst = namespace(fit.outlying).argsort(-fit.outlying)[: len(fit.outliers.numbers)]
    rows = _read_by_process(fit.model, fit.rows)
    outliers = namespace(rows.y).column_stack([rows.X[worst], rows.y[worst]])
    earlier = Earlier(fit.model.noise, outliers, fit.outlying[worst])
    return with_process(fit.model, replace(process_of(fit.model), earlier=earlier))


def outlying_again(model: Model, rows: Rows, earlier: Earlier) -> np.ndarray:
    """The further error variance of each row, if an earlier fit took it for an outlier."""
    known = Rows(earlier.outlying, earlier.outliers[:, :-1], earlier.outliers[:, -1])
    return np.r_[earlier.outlying, 0][_places_among(_read_by_process(model, rows), known)]


def error_df(fit: Latent) -> Array:
    """The degrees of freedom of a new observation. Any other kind of fit is as good as normal."""
    return process_of(fit.model).df if isinstance(fit, ProcessLatent) else np.array(_NORMAL)
