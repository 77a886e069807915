"""The answers to every question of a process that is held at its rows."""

import functools
import operator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.protocols import Drawn, Latent, Moments, Tally
from jbayes._runtime.backend import xp
from jbayes._runtime.device import require_memory
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import require
from jbayes._runtime.trees import Array, in_trace, namespace, replace, to_numpy
from jbayes._solvers.dense.routes import masked
from jbayes._solvers.process import draws, functionals, maps, predict
from jbayes._solvers.process.posterior import (
    Outliers,
    ProcessPosterior,
    left_out,
    observed_of,
    place_of,
    process_of,
    solve,
    with_process,
)
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites
from jbayes.prior._process import Earlier

# Conditioning holds about this many matrices with a row and a column for each row of data.
_SQUARE_ARRAYS = 16
# A Student-t with this many degrees of freedom is normal to twelve digits.
_NORMAL = 1e12


@kernel(mode="numpy")
def _weights(fit: ProcessPosterior) -> tuple[Array, Array]:
    (shift, matrix), process = predict.as_written(fit), process_of(fit.model)
    mean, _, root = predict.of_features(fit, matrix)
    return shift + process.scale * mean, process.inflation * process.scale**2 * root @ root.T


class AtRows(NamedTuple):
    """The posterior of f at each row that is held."""

    residual: Array
    leverage: Array
    variance: Array
    alpha: Array  # Py, where P is `left_out`
    precision: Array  # Pᵢᵢ
    own: Array  # the variance of the error of one copy


@kernel(mode="numpy")
def _at_rows(fit: ProcessPosterior) -> AtRows:
    model, found, process = fit.model, fit.solution, process_of(fit.model)
    rows, precision = observed_of(model, fit.rows, fit.outlying), left_out(found)
    own, together = rows.own_variance(process), rows.sites[:, None] == rows.sites[None, :]
    errors = xp.diag(own / rows.counts) + xp.where(
        together, process.error("site", rows.points)[:, None], 0
    )
    # The errors e = y - f have the posterior mean Eα, and the covariance E - EPE.
    spread = errors @ precision if "site" in process.parts else xp.diag(errors)[:, None] * precision
    variance, alpha, unit = (
        xp.diag(errors) - (spread * errors).sum(axis=1),
        found.alpha[:, 0],
        process.scale,
    )
    in_units = unit**2 * variance, alpha / unit, xp.diag(precision) / unit**2, unit**2 * own
    return AtRows(unit * errors @ alpha, 1 - xp.diag(spread), *in_units)


@kernel(mode="numpy")
def _without(fit: ProcessPosterior, rows: Rows) -> tuple[Array, Array, Array]:
    """Whether each row is held; and if so, the mean and variance of f there without it."""
    rows = jax.tree.map(lambda array: array.astype(float), rows)
    place = (same := _matches(rows, fit.rows)).argmax(axis=1)
    at, y, counts = jax.tree.map(lambda a: a[place], (_at_rows(fit), fit.rows.y, fit.rows.counts))
    # Taking away some of the copies of a row adds to its error variance, which has rank one.
    step = rows.counts / (
        rows.counts * at.precision + counts * (counts - rows.counts).clip(0) / at.own
    )
    variance = process_of(fit.model).inflation * (at.variance + at.leverage**2 * step)
    return xp.any(same, axis=1), y - at.residual - at.leverage * at.alpha * step, variance


def require_room_for(rows: int, weights: int, remedy: str) -> None:
    """Refuse to condition on more rows than memory allows."""
    require_memory(_SQUARE_ARRAYS * (rows + weights) ** 2, f"A process at {rows:,} rows", remedy)


def _matches(given: Rows, held: Rows) -> Array:
    """Whether each given row has the X, the y and any known error of each held one."""
    pairs = [(given.y, held.y), *zip(given.X.T, held.X.T, strict=True)]
    if given.error_variance is not None and held.error_variance is not None:
        pairs.append((given.error_variance, held.error_variance))
    return functools.reduce(operator.and_, (a[:, None] == b[None, :] for a, b in pairs))


def condition(
    model: Model, rows: Rows, outlying: Array, offset: Array, missing: int, converged: Array
) -> "ProcessLatent":
    """The posterior given some observed rows, under a model whose hyperparameters are held."""
    require_room_for(len(rows.y), model.basis.size, "fit all the rows with prior left out")
    found = solve(model, rows, outlying, offset)
    return ProcessLatent(model, rows, outlying, offset, found, np.asarray(missing), converged)


class ProcessLatent(ProcessPosterior):
    """The `Latent` of the default model's process, held at its rows."""

    __slots__ = ()

    @property
    def log_evidence(self) -> Array:
        return self.solution.log_evidence

    @property
    def df(self) -> None:
        return None

    @property
    def effective_size(self) -> Array:
        return _at_rows(self).leverage.sum()

    @property
    def mean_square(self) -> Array:
        return self.model.noise

    @property
    def low(self) -> Array:
        return self.rows.X.min(axis=0)

    @property
    def high(self) -> Array:
        return self.rows.X.max(axis=0)

    @property
    def has_errors(self) -> bool:
        return self.rows.error_variance is not None

    def tally(self) -> Tally:
        counts, y, residual = to_numpy((self.rows.counts, self.rows.y, _at_rows(self).residual))
        weight = counts * (np.asarray(self.outlying) == 0)
        spread = weight @ (y - np.average(y, weights=weight)) ** 2
        r_squared = 1 - weight @ residual**2 / spread if spread > 0 else np.nan
        return Tally(float(counts.sum()), int(self.missing), float(r_squared))

    def mean_at(self, sites: Sites) -> Array:
        return maps.evaluate(self, sites, 1)[0]

    def noise_at(self, sites: Sites) -> Array:
        return predict.over_sites(predict.noises, self, sites, 1)[0]

    def _moments(self, sites: Sites, *, noisy: bool) -> Moments:
        return maps.evaluate(self, sites, 2, noisy=noisy)

    def moments(self, sites: Sites, noise: Array) -> Moments:
        mean, variance = self._moments(sites, noisy=False)
        return mean, variance + noise.astype(variance.dtype)

    def predictive(self, sites: Sites) -> Moments:
        return self._moments(sites, noisy=True)

    def term_moments(self, index: int, sites: Sites) -> Moments:
        function = functools.partial(predict.term_moments, index=index)
        return predict.over_sites(function, self, sites, 2)

    def slope_moments(self, sites: Sites, column: int) -> Moments:
        function = functools.partial(predict.slope_moments, column=column)
        return predict.over_sites(function, self, sites, 2)

    def weighted_sum(self, sites: Sites, shares: Array) -> Moments:
        means = masked(self.mean_at(sites), sites, 0)
        mean = (xp := namespace(means, shares)).asarray(xp.vdot(means, shares))
        return mean, functionals.variance_of_sum(self, sites, shares)

    def joint_covariance(self, X: Array) -> Array:
        return functionals.covariance(self, X)

    def draw(self, key: Array, count: int) -> Drawn:
        return draws.draw(self, key, count)

    def weights(self) -> tuple[Array, Array, Array]:
        mean, joint = _weights(self)
        return mean, namespace(joint).diag(joint), joint

    def leave_one_out(self, rows: Rows) -> tuple[Array, Array]:
        """The mean and variance of each of some of the rows, predicted from all the others."""
        rows = rows.listed()
        mean, variance = self._moments(sites := Sites((rows.X,)), noisy=False)
        known, *own = _without(self, rows)
        xp = namespace(mean, known, rows.y)
        require(
            known | xp.isnan(rows.y) | (rows.counts == 0),
            "These are not the rows that were fitted; loo needs those, or some of them.",
        )
        mean, variance = (xp.where(known, a, b) for a, b in zip(own, (mean, variance), strict=True))
        errors = 0 if rows.error_variance is None else rows.error_variance
        return mean, variance + self.noise_at(sites) + errors

    def update(self, rows: Rows, columns: Columns) -> Self:
        """It conditions on all the rows again."""
        if in_trace():
            raise InputError(
                "This fit holds its rows, so update cannot run under jit, vmap or grad. Call it "
                "outside, or fit with prior=jb.prior.Matern()."
            )
        old, new = to_numpy(self.rows), to_numpy(rows.observed())
        both, outlying = joined(old, new), np.r_[self.outlying, np.zeros(len(new.y))]
        missing = int(self.missing) + rows.missing()
        found = condition(self.model, both, outlying, self.offset, missing, self.converged)
        return type(self)(*found._replace(outliers=self.outliers))

    def naming_outliers(self, rows: Rows, labels: Any) -> Self:
        """The fit with its outliers found among its rows as they came, and among any labels."""
        if not (held := np.flatnonzero(np.asarray(self.outlying))).size:
            return self
        rows = jax.tree.map(fetch, rows)
        alike = np.flatnonzero(np.isin(rows.y, np.asarray(self.rows.y)[held]) & (rows.counts > 0))
        numbers = alike[_matches(rows.take(alike), to_numpy(self.rows).take(held)).any(axis=1)]
        names = numbers if labels is None else labels[numbers]
        found = Outliers(tuple(numbers.tolist()), tuple(map(str, names.tolist())))
        return self._replace(outliers=found)


def joined(first: Rows, second: Rows) -> Rows:
    """Two sets of listed rows as one."""
    if first.error_variance is not None or second.error_variance is not None:
        first, second = (
            r._replace(error_variance=np.zeros(len(r.y))) if r.error_variance is None else r
            for r in (first, second)
        )
    return jax.tree.map(lambda *parts: np.concatenate(parts), first, second)


def _read_by_process(model: Model, rows: Rows) -> Rows:
    reads = np.array(model.basis.terms[place_of(model)].reads)
    return Rows(rows.counts, rows.X[:, reads], rows.y)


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
    same = _matches(_read_by_process(model, rows), known)
    return np.where(same, earlier.outlying[None, :], 0).max(axis=1, initial=0)


def error_df(fit: Latent) -> Array:
    """The degrees of freedom of a new observation. Any other kind of fit is as good as normal."""
    return process_of(fit.model).df if isinstance(fit, ProcessLatent) else np.array(_NORMAL)
