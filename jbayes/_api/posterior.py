"""What `fit` returns."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from jbayes._api import outputs, queries, report
from jbayes._api.check import Check, responses, score
from jbayes._api.functions import Functions
from jbayes._auto.represent import updated_auto
from jbayes._data.gaps import count_gaps
from jbayes._data.observations import Observations, read_observations
from jbayes._data.rows import Cells, Rows
from jbayes._data.where import at_places, places_of, read_where
from jbayes._display.places import Legend, Places, labelled
from jbayes._distributions.distribution import Distribution
from jbayes._distributions.student import StudentT
from jbayes._distributions.symmetric import Normal
from jbayes._distributions.weights import NormalWeights, StudentWeights
from jbayes._inference.leave_one_out import leave_one_out
from jbayes._model import naming
from jbayes._model.centring import centre
from jbayes._model.protocols import Latent
from jbayes._model.specify import as_given
from jbayes._runtime.device import require_memory
from jbayes._runtime.errors import ConvergenceWarning, InputError, warn
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import for_caller, in_float64
from jbayes._runtime.trees import Array, Module, is_traced, namespace, replace
from jbayes._saving.archive import FilePath
from jbayes._saving.document import SavedPosterior, save
from jbayes._solvers.process.latent import ProcessLatent, error_df, to_pass_back
from jbayes._tables.captions import is_data_array
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites
from jbayes.basis._times import in_seconds
from jbayes.likelihood import Gaussian, Likelihood

T = TypeVar("T")

_ZERO = np.zeros(())


def _distribution(mean: Array, square: Array, df: Array | None, at: Places | None) -> Distribution:
    return (
        Normal(mean, square, _places=at) if df is None else StudentT(mean, square, df, _places=at)
    )


def _require_known_noise(latent: Latent, std_error: object) -> None:
    """Refuse measurement errors where the noise was integrated out."""
    if std_error is not None and latent.df is not None:
        raise InputError(
            "std_error needs a noise variance to add to, and this fit integrated that out; fit "
            "with noise_variance=jb.Learn(), or with std_error."
        )


def _copied(tree: T) -> T:
    """A part of a posterior that the caller may change in place, and do no harm."""
    return jax.tree.map(lambda a: a.copy() if type(a) is np.ndarray else a, tree)


def _updated(latent: Latent, rows: Rows, *, columns: Columns) -> Latent:
    return latent.update(rows, columns)


def _size(latent: Latent) -> str:
    if isinstance(latent, ProcessLatent):
        return f"a process at {latent.rows.y.shape[-1]:,} rows"
    return f"{latent.model.basis.size:,} weight{'s' * (latent.model.basis.size != 1)}"


class Posterior(Module):
    """A fitted model: an immutable pytree.

    `where` is an array or frame of points shaped like X, a `jb.Grid`, or an `xarray.DataArray`
    over the model's columns. If y was (n, k), every array gains a last axis of length k.
    """

    _latents: tuple[Latent, ...]  # one for each output, or one batch of them all
    _columns: Columns = eqx.field(static=True)
    _has_outputs: bool = eqx.field(static=True)
    _listed_priors: bool = eqx.field(static=True)
    _batched: bool = eqx.field(static=True, default=False)
    _sized: bool = eqx.field(static=True, default=False)  # whether Auto chose the basis
    _likelihood: Likelihood | None = None  # None if it is Gaussian
    _predictors: tuple[Latent, ...] = ()  # under a likelihood, those that predict a new y

    @property
    def _count(self) -> int:
        return len(self._latents[0].log_evidence) if self._batched else len(self._latents)

    @property
    def _has_process(self) -> bool:
        return any(isinstance(latent, ProcessLatent) for latent in self._latents)

    def _require_one_fit(self) -> None:
        if self._latents[0].log_evidence.ndim > self._batched:
            raise InputError(
                "This posterior is a batch that vmap returned; ask it questions under vmap too, "
                "as in jax.vmap(lambda post: post.predict(X).mean)(posts)."
            )

    def _require_gaussian(self, what: str, remedy: str) -> None:
        if self._likelihood is not None:
            raise InputError(
                f"{what} needs a Gaussian likelihood, not {self._likelihood!r}; {remedy}."
            )

    def _members(self) -> tuple[Latent, ...]:
        self._require_one_fit()
        if not self._batched:
            return self._latents
        return tuple(outputs.member(self._latents[0], k) for k in range(self._count))

    def _each(self, function: Callable[[Latent], Any]) -> Any:
        """`function` of each output, stacked along a last axis if y had one."""
        self._require_one_fit()
        if self._batched:
            return jax.vmap(function, out_axes=-1)(self._latents[0])
        results = [function(latent) for latent in self._latents]
        return outputs.stacked(results) if self._has_outputs else results[0]

    def _read(self, field: Callable[[Latent], Any]) -> Any:
        """A field of each output, with outputs on a last axis, and with nothing compiled."""
        if not self._batched:
            results = [_copied(field(latent)) for latent in self._latents]
            return for_caller(outputs.stacked(results) if self._has_outputs else results[0])
        return jax.tree.map(
            lambda a: namespace(a).moveaxis(a, 0, -1), for_caller(_copied(field(self._latents[0])))
        )

    def _df(self) -> Array | None:
        """The degrees of freedom of each output, left where they are."""
        if self._has_outputs:
            return self._read(lambda latent: latent.df)
        return self._latents[0].df

    def _places(self, where: Any, sites: Sites, quantity: str = "") -> Places:
        return places_of(where, sites, Legend(self._columns, (), (), self._has_outputs, quantity))

    def _moments(
        self, function: Callable[[Latent], tuple[Array, ...]], at: Places | None = None
    ) -> Any:
        mean, square = self._each(function)
        return _distribution(mean, square, self._df(), at)

    @in_float64
    def predict(self, where: Any, *, std_error: Any = None, dtype: Any = float) -> Distribution:
        """The distribution of a new observation at each place, on the scale of y.

        `std_error` is a known measurement error to add: one number, or one for each place. A
        model that was fitted with errors needs it, and 0 says that there is none.
        `dtype=np.float32` halves the result and suits cards that are slow in float64. Variances
        are then right to 1e-4.
        """
        sites = read_where(where, self._columns, 2 * self._count, dtype)
        at = self._places(where, sites)
        if std_error is not None:
            self._require_gaussian("std_error", "leave it out")
        elif self._likelihood is None and any(latent.has_errors for latent in self._latents):
            raise InputError(
                "The model was fitted with std_error, so a new row has an error too. Give it as "
                "std_error=, where 0 says that there is none; or ask latent for the function "
                "itself."
            )
        asked = replace(self, _latents=self._predictors or self._latents)
        found = asked._moments(lambda f: f.predictive(sites), at)
        if self._likelihood is not None:
            return self._likelihood.predictive(found.mean, found._scale_squared)._at(at)
        if std_error is not None:
            _require_known_noise(self._latents[0], std_error)
            errors = at_places(where, self._columns, std_error, "std_error")
            variance = queries.with_errors(found._scale_squared, errors, sites)
            found = Normal(found.mean, variance, _places=at)
        return self._with_tails(found)

    def _with_tails(self, observations: Any) -> Distribution:
        """Normal predictions, as Student-t ones of the same variance if a process says so."""
        if not self._has_process:
            return observations
        df, (mean, variance) = self._each(error_df), (observations.mean, observations.variance)
        shrunk = (1 - 2 / df).astype(variance.dtype)[(None,) * (variance.ndim - df.ndim)]
        return StudentT(mean, variance * shrunk, df, _places=observations._places)

    @in_float64
    def latent(self, where: Any, *, dtype: Any = float) -> Distribution:
        """The distribution of the function at each place: without noise, and before any link."""
        sites = read_where(where, self._columns, 2 * self._count, dtype)
        return self._moments(lambda f: f.moments(sites, _ZERO), self._places(where, sites))

    @in_float64
    def predict_mean(self, where: Any, *, dtype: Any = float) -> Array:
        """The mean of a new observation. Under Gaussian noise, no work is spent on variances."""
        if self._likelihood is not None:
            return self.predict(where, dtype=dtype).mean
        sites = read_where(where, self._columns, self._count, dtype)
        return self._each(lambda f: f.mean_at(sites))

    @in_float64
    def noise(self, where: Any) -> Array:
        """The variance of the noise at each place, without any `std_error`."""
        self._require_gaussian("noise", "ask predict for the variance of y")
        sites = read_where(where, self._columns, self._count)
        return self._each(lambda f: f.noise_at(sites))

    @in_float64
    def term(self, index: int, where: Any) -> Distribution:
        """The distribution of one `+` term of `post.basis`. The terms add up to the function."""
        count, *others = {len(latent.model.basis.terms) for latent in self._latents}
        if others:
            raise InputError("Auto chose different terms for the outputs; fit each alone.")
        if as_count(index, "index", least=-count) >= count:
            raise InputError(
                f"index is {index}, but the basis has {count} terms; choose from 0 to {count - 1}."
            )
        sites = read_where(where, self._columns, 2 * self._count)
        at = self._places(where, sites, f"term {index % count}")
        return self._moments(lambda f: f.term_moments(index % count, sites), at)

    @in_float64
    def derivative(self, where: Any, column: Hashable = 0) -> Distribution:
        """The distribution of the function's slope along a column, given by position or name."""
        index = queries.slope_column(column, self._columns, self._latents[0].model)
        sites = read_where(where, self._columns, 3 * self._count)
        along = self._columns.caption(index)
        at = self._places(where, sites, f"slope along {along.name}{', per second' * along.is_time}")
        return self._moments(lambda f: f.slope_moments(sites, index), at)

    @in_float64
    def average(self, where: Any, weights: Any = None) -> Distribution:
        """The distribution of the function's mean over the places, correlations included.

        `weights` has an entry for each place, such as its area. Masked cells are left out.
        """
        sites = read_where(where, self._columns, 4)
        weights = at_places(where, self._columns, weights, "weights")
        shares = queries.shares(weights, sites)
        at = labelled(output=self._columns.outputs) if self._columns.outputs else None
        return self._moments(lambda f: f.weighted_sum(sites, shares), at)

    @in_float64
    def covariance(self, points: Any) -> Array:
        """The (n, n) joint covariance of the function at n points."""
        X = queries.few_points(points, self._columns, self._count)
        if not len(X):
            return np.zeros((0, 0, *[self._count] * self._has_outputs))
        joint = self._each(lambda f: f.joint_covariance(X))
        df = self._df()
        return joint if df is None else StudentT(joint, joint, df).variance

    @in_float64
    def draw(self, key: Any, count: int = 1) -> Functions:
        """`count` posterior functions, from a JAX key or a seed. Call the result on any `where`.

        Example:
            >>> x = np.linspace(0, 1, 30)
            >>> post = jb.fit(x, x**2, jb.basis.BSpline(0, 1, 8), noise_variance=0.01)
            >>> post.draw(0, 5)(x).shape
            (5, 30)
        """
        count, latents = as_count(count, "count", least=1), self._members()
        weights = sum(latent.model.basis.size for latent in latents)
        require_memory(4 * count * weights, f"Drawing {count:,} functions", "draw fewer at a time")
        keys = queries.split_key(key, len(latents))
        drawn = (f.draw(own, count) for f, own in zip(latents, keys, strict=True))
        return Functions(tuple(drawn), self._columns, self._has_outputs)

    def _rows(self, X: Any, y: Any, sample_weight: Any, std_error: Any) -> Observations:
        _require_known_noise(self._latents[0], std_error)
        data = read_observations(
            X, y, sample_weight, self._columns, std_error=std_error, grids=True
        )
        if data.y.shape[1:] != ((self._count,) if self._has_outputs else ()):
            wanted = f"(n, {self._count})" if self._has_outputs else "(n,)"
            raise InputError(
                f"y has shape {data.y.shape}, but the model was fitted to {wanted}; give it that "
                "shape, with NaN for what was not observed."
            )
        return data

    @in_float64
    def update(
        self, X: Any, y: Any = None, *, std_error: Any = None, sample_weight: Any = None
    ) -> "Posterior":
        """The posterior after more rows, with the basis and the hyperparameters held."""
        self._require_gaussian("update", "fit all the rows, with start= this fit")
        data = self._rows(X, y, sample_weight, std_error)
        add = functools.partial(_updated, columns=self._columns)
        if self._batched:
            return replace(self, _latents=(outputs.over_batch(add, data, *self._latents),))
        add = functools.partial(updated_auto, columns=self._columns) if self._sized else add
        latents = tuple(map(add, self._latents, outputs.outputs(data)))
        return replace(self, _latents=latents, _columns=count_gaps(data))

    @in_float64
    def loo(
        self, X: Any, y: Any = None, *, std_error: Any = None, sample_weight: Any = None
    ) -> Distribution:
        """The exact prediction of each training row from all the others, hyperparameters held.

        Pass the rows that were fitted. A row is left out with all of its weight.
        """
        self._require_gaussian("loo", "use jb.cross_validate")
        return self._left_out(X, self._rows(X, y, sample_weight, std_error))

    @in_float64
    def check(
        self, X: Any, y: Any = None, *, std_error: Any = None, sample_weight: Any = None
    ) -> Check:
        """The scores, coverage and worst rows of `loo`, with `.summary()` and `.plot()`.

        Pass the rows that were fitted. `jb.cross_validate` also holds out whole regions or groups.
        """
        self._require_gaussian("check", "use jb.cross_validate")
        data = self._rows(X, y, sample_weight, std_error)
        predicted, (observed, weight) = self._left_out(X, data), responses(data)
        assert predicted._places is not None
        return Check(score(predicted, observed), weight, predicted._places, "Leave-one-out check")

    def _left_out(self, X: Any, data: Observations) -> Distribution:
        if self._batched:
            batch = outputs.over_batch(leave_one_out, data, *self._latents)
            found = jax.tree.map(lambda array: array.T, batch)
        else:
            each = list(map(leave_one_out, self._latents, outputs.outputs(data)))
            found = outputs.stacked(each) if self._has_outputs else each[0]
        mean, square, df = jax.tree.map(lambda a: a.reshape(data.shape + a.shape[1:]), found)
        where = data.grid or X
        if data.grid or isinstance(data.X, Cells) or is_data_array(X):
            sites = read_where(where, self._columns, 0)
        else:
            sites = Sites((data.X,))
        at = self._places(where, sites)
        return self._with_tails(_distribution(mean, square, df, at))

    def summary(self) -> report.Report:
        """The fit as text.

        The result also has `.rows`, `.missing`, `.effective_degrees_of_freedom`, `.r_squared`,
        `.lengthscales` and `.missing_covariates` by column name, and `.outliers`, which are row
        numbers from 0.
        """
        with jax.enable_x64(True):
            reports = [
                report.report(latent, self._columns, self._likelihood)
                for latent in jax.device_get(self)._members()
            ]
        return report.combine(reports, self._columns) if self._has_outputs else reports[0]

    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `jb.load` reads in this or any later release."""
        save(SavedPosterior(*(getattr(self, f"_{name}") for name in SavedPosterior._fields)), path)

    @property
    @in_float64
    def weights(self) -> NormalWeights | StudentWeights:
        """The distribution of the weights, with their joint `.covariance`."""
        if len({latent.model.basis.size for latent in self._latents}) > 1:
            raise InputError("Auto chose bases of different sizes for the outputs; fit each alone.")
        mean, square, joint = _copied(self._each(lambda f: f.weights()))
        df = self._df()
        at = naming.feature_places(self._latents[0].model.basis, self._columns, self._has_outputs)
        if df is None:
            return NormalWeights(mean, square, joint, _places=at)
        return StudentWeights(mean, square, df, joint, _places=at)

    @property
    def log_evidence(self) -> Array:
        """log p(y | hyperparameters), with flat weights integrated out and no hyperprior."""
        return self._read(lambda latent: latent.log_evidence)

    @property
    def noise_variance(self) -> Array:
        """The variance of the noise. Where it was integrated out, this is RSS / (n - M).

        It is zero under a likelihood that is not Gaussian.
        """
        return self._read(lambda latent: latent.model.noise)

    @property
    def likelihood(self) -> Likelihood:
        """The distribution of y given the function, with what was learned filled in."""
        return self._likelihood or replace(Gaussian(), noise_variance=self.noise_variance)

    @property
    def converged(self) -> Array:
        """Whether the fit is sound. Check it under `jit` and `vmap`, where nothing can raise."""
        return self._read(lambda latent: latent.converged)

    @property
    def basis(self) -> Any:
        """The basis, with what was learned or chosen filled in; a tuple if outputs differ in it."""
        found = [_copied(centre(latent.model.basis, None)) for latent in self._latents]
        if self._batched:
            found = [outputs.member(found[0], k) for k in range(self._count)]
        return in_seconds(found[0] if outputs.alike(tuple(found)) else tuple(found), self._columns)

    @property
    def prior(self) -> Any:
        """The prior with learned values filled in: a list by term, unless one prior says it all.

        If `Auto` chose a process, or different kinds, for several outputs, it is a tuple of them.
        """
        found = tuple(as_given(to_pass_back(one), self._listed_priors) for one in self._latents)
        if not outputs.can_stack(found) or (self._has_outputs and self._has_process):
            return in_seconds(for_caller(_copied(found)), self._columns)
        stacked = self._read(lambda latent: as_given(to_pass_back(latent), self._listed_priors))
        return in_seconds(stacked, self._columns)

    def __repr__(self) -> str:
        sizes = ", ".join(dict.fromkeys(map(_size, self._latents)))
        more = f", {self._count} outputs" if self._has_outputs else ""
        return f"Posterior({naming.inputs(self._columns)}; {sizes}{more})"


def starts_of(start: Any, count: int) -> list[Latent | None]:
    """The fit that starts the search for each of `count` outputs, if any. A process starts none."""
    if start is None:
        return [None] * count
    if not isinstance(start, Posterior) or start._count not in (1, count):
        raise InputError(
            "start must be an earlier result of jb.fit, with one output or as many as y."
        )
    fits: list[Latent | None]
    fits = [None if isinstance(fit, ProcessLatent) else fit for fit in start._members()]
    return fits * (count // start._count)


def warn_unless_converged(latents: Sequence[Latent]) -> None:
    """Warn of a search that stopped short."""
    if not all(is_traced(one.converged) or np.all(np.asarray(one.converged)) for one in latents):
        warn(
            "The search for hyperparameters stopped before it reached an optimum, and "
            "post.converged is False. Fix some of them, or give starts or bounds with jb.Learn.",
            ConvergenceWarning,
        )
