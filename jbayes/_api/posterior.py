"""What `fit` returns."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jbayes._api import outputs, queries, report
from jbayes._api.functions import Functions
from jbayes._data.grid import as_where, in_grid_order, places_of, read_where
from jbayes._data.observations import Observations, read_observations
from jbayes._display.places import Legend, Places
from jbayes._distributions.distribution import Distribution
from jbayes._distributions.student import StudentT
from jbayes._distributions.symmetric import Normal
from jbayes._model import naming
from jbayes._model.centring import centre
from jbayes._model.specify import as_given
from jbayes._models import rework
from jbayes._models.solvers import Fit, solver
from jbayes._models.weights import NormalWeights, StudentWeights
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import for_caller, in_float64
from jbayes._runtime.trees import Array, Module, assemble, namespace, replace
from jbayes._saving.archive import FilePath
from jbayes._solvers.dense.rows import Cells
from jbayes._tables.captions import is_data_array
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites

_ZERO = np.zeros(())


def _distribution(mean: Array, square: Array, df: Array | None, at: Places | None) -> Distribution:
    if df is None:
        return assemble(Normal, mean=mean, _scale_squared=square, _places=at)
    return assemble(StudentT, mean=mean, _scale_squared=square, df=df, _places=at)


class Posterior(Module):
    """A fitted model: an immutable pytree.

    `where` is an array or frame of points shaped like X, a `jb.Grid`, or an `xarray.DataArray`
    over the model's columns. If y was (n, k), every array gains a last axis of length k.
    """

    _beliefs: tuple[Fit, ...]  # one for each output, or one batch of them all
    _columns: Columns = eqx.field(static=True)
    _has_outputs: bool = eqx.field(static=True)
    _listed_priors: bool = eqx.field(static=True)
    _batched: bool = eqx.field(static=True, default=False)
    _sized: bool = eqx.field(static=True, default=False)  # whether Auto chose the basis

    @property
    def _count(self) -> int:
        return len(self._beliefs[0].mean) if self._batched else len(self._beliefs)

    def _require_one_fit(self) -> None:
        if self._beliefs[0].log_evidence.ndim > self._batched:
            raise InputError(
                "This posterior is a batch that vmap returned; ask it questions under vmap too, "
                "as in jax.vmap(lambda post: post.predict(X).mean)(posts)."
            )

    def _members(self) -> tuple[Fit, ...]:
        self._require_one_fit()
        if not self._batched:
            return self._beliefs
        return tuple(outputs.member(self._beliefs[0], k) for k in range(self._count))

    def _each(self, function: Callable[[Fit], Any]) -> Any:
        """`function` of each output, stacked along a last axis if y had one."""
        self._require_one_fit()
        if self._batched:
            return jax.vmap(function, out_axes=-1)(self._beliefs[0])
        results = [function(belief) for belief in self._beliefs]
        return outputs.stacked(results) if self._has_outputs else results[0]

    def _read(self, field: Callable[[Fit], Any]) -> Any:
        """A field of each output, with outputs on a last axis, and with nothing compiled."""
        if not self._batched:
            results = [field(belief) for belief in self._beliefs]
            return for_caller(outputs.stacked(results) if self._has_outputs else results[0])
        return jax.tree.map(
            lambda a: namespace(a).moveaxis(a, 0, -1), for_caller(field(self._beliefs[0]))
        )

    def _df(self) -> Array | None:
        """The degrees of freedom of each output, left where they are."""
        if self._has_outputs:
            return self._read(lambda belief: belief.df)
        return self._beliefs[0].df

    def _places(self, where: Any, sites: Sites, quantity: str = "") -> Places:
        return places_of(where, sites, Legend(self._columns, (), (), self._has_outputs, quantity))

    def _moments(
        self, function: Callable[[Fit], tuple[Array, ...]], at: Places | None = None
    ) -> Any:
        mean, square = self._each(function)
        return _distribution(mean, square, self._df(), at)

    @in_float64
    def predict(self, where: Any, *, std_error: Any = None, dtype: Any = float) -> Distribution:
        """The distribution of a new observation at each place: the function plus noise.

        `std_error` is a known measurement error to add: one number, or one for each place.
        `dtype=np.float32` halves the result and suits cards that are slow in float64. Variances
        are then right to 1e-4.
        """
        sites = read_where(where, self._columns, 2 * self._count, dtype)
        at = self._places(where, sites)
        found = self._moments(lambda b: solver(b).moments(b, sites, b.model.noise), at)
        if std_error is None:
            return found
        rework.require_known_noise(self._beliefs[0], std_error)
        errors = in_grid_order(as_where(where, self._columns), std_error, "std_error")
        return Normal(found.mean, queries.with_errors(found._scale_squared, errors, sites))._at(at)

    @in_float64
    def latent(self, where: Any, *, dtype: Any = float) -> Distribution:
        """The distribution of the function at each place, without noise."""
        sites = read_where(where, self._columns, 2 * self._count, dtype)
        return self._moments(
            lambda b: solver(b).moments(b, sites, _ZERO), self._places(where, sites)
        )

    @in_float64
    def predict_mean(self, where: Any, *, dtype: Any = float) -> Array:
        """The mean at each place, with no work spent on variances."""
        sites = read_where(where, self._columns, self._count, dtype)
        return self._each(lambda b: solver(b).mean(b, sites))

    @in_float64
    def term(self, index: int, where: Any) -> Distribution:
        """The distribution of one `+` term of `post.basis`. The terms add up to the function."""
        count = len(self._beliefs[0].model.basis.terms)
        if as_count(index, "index", least=-count) >= count:
            raise InputError(f"index is {index}, but the basis has {count} terms, counted from 0.")
        sites = read_where(where, self._columns, 2 * self._count)
        at = self._places(where, sites, f"term {index % count}")
        return self._moments(lambda b: solver(b).term(b, index % count, sites), at)

    @in_float64
    def derivative(self, where: Any, column: Hashable = 0) -> Distribution:
        """The distribution of the function's slope along a column, given by position or name."""
        index = queries.slope_column(column, self._columns, self._beliefs[0].model)
        sites = read_where(where, self._columns, 3 * self._count)
        at = self._places(where, sites, f"slope along {self._columns.caption(index).name}")
        return self._moments(lambda b: solver(b).slope(b, sites, index), at)

    @in_float64
    def average(self, where: Any, weights: Any = None) -> Distribution:
        """The distribution of the function's mean over the places, correlations included.

        `weights` has an entry for each place, such as its area. Masked cells are left out.
        """
        sites = read_where(where, self._columns, 4)
        weights = in_grid_order(as_where(where, self._columns), weights, "weights")
        shares = queries.shares(weights, sites)
        return self._moments(lambda b: solver(b).weighted_sum(b, sites, shares))

    @in_float64
    def covariance(self, points: Any) -> Array:
        """The (n, n) joint covariance of the function at n points."""
        X = queries.few_points(points, self._columns, self._count)
        joint = self._each(lambda b: solver(b).covariance(b, X))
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
        count, beliefs = as_count(count, "count", least=1), self._members()
        keys = queries.split_key(key, len(beliefs))
        drawn = (solver(b).draw(b, own, count) for b, own in zip(beliefs, keys, strict=True))
        return Functions(tuple(drawn), self._columns, self._has_outputs)

    def _rows(self, X: Any, y: Any, sample_weight: Any, std_error: Any) -> Observations:
        data = read_observations(
            X, y, sample_weight, self._columns, std_error=std_error, grids=True
        )
        if data.y.shape[1:] != ((self._count,) if self._has_outputs else ()):
            wanted = f"(n, {self._count})" if self._has_outputs else "(n,)"
            raise InputError(f"y has shape {data.y.shape}, but the model was fitted to {wanted}.")
        return data

    @in_float64
    def update(
        self, X: Any, y: Any = None, *, std_error: Any = None, sample_weight: Any = None
    ) -> "Posterior":
        """The posterior after more rows, with the basis and the hyperparameters held."""
        data = self._rows(X, y, sample_weight, std_error)
        if self._batched:
            add = functools.partial(rework.update, columns=self._columns)
            return replace(self, _beliefs=(outputs.over_batch(add, data, *self._beliefs),))
        each = zip(self._beliefs, outputs.outputs(data), outputs.output_errors(data), strict=True)
        beliefs = tuple(solver(one[0]).update(*one, self._columns) for one in each)
        for old, new in zip(self._beliefs, beliefs, strict=True) if self._sized else ():
            solver(old).require_in_reach(old, new, self._columns)
        return replace(self, _beliefs=beliefs)

    @in_float64
    def loo(
        self, X: Any, y: Any = None, *, std_error: Any = None, sample_weight: Any = None
    ) -> Distribution:
        """The exact prediction of each training row from all the others, hyperparameters held.

        Pass the rows that were fitted. A row is left out with all of its weight.
        """
        data = self._rows(X, y, sample_weight, std_error)
        if self._batched:
            batch = outputs.over_batch(rework.leave_one_out, data, *self._beliefs)
            found = jax.tree.map(lambda array: array.T, batch)
        else:
            fits = zip(
                self._beliefs, outputs.outputs(data), outputs.output_errors(data), strict=True
            )
            each = [solver(one[0]).leave_one_out(*one) for one in fits]
            found = outputs.stacked(each) if self._has_outputs else each[0]
        mean, square, df = (a if a is None else a.reshape(data.shape + a.shape[1:]) for a in found)
        where = data.grid or X
        is_listed = data.grid is None and not isinstance(data.X, Cells) and not is_data_array(X)
        sites = Sites((data.X,)) if is_listed else read_where(where, self._columns, 0)
        at = self._places(where, sites)
        return _distribution(mean, square, df, at)

    def summary(self) -> report.Report:
        """The fit as text.

        The result also has `.rows`, `.missing`, `.effective_degrees_of_freedom`, `.r_squared`,
        and `.lengthscales` by column name.
        """
        with jax.enable_x64(True):
            members = jax.device_get(self)._members()
            reports = [
                report.report(
                    b,
                    self._columns,
                    solver(b).counts(b),
                    *jax.device_get(solver(b).weights(b)[:2]),
                    sized=self._sized,
                )
                for b in members
            ]
        return report.combine(reports, self._columns) if self._has_outputs else reports[0]

    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `jb.load` reads in this or any later release."""
        from jbayes._saving.document import save  # which imports this module

        save(self, path)

    @property
    @in_float64
    def weights(self) -> NormalWeights | StudentWeights:
        """The distribution of the weights, with their joint `.covariance`."""
        if len({belief.mean.shape for belief in self._beliefs}) > 1:
            raise InputError("Auto chose bases of different sizes for the outputs; fit each alone.")
        mean, square, joint = self._each(lambda b: solver(b).weights(b))
        df = self._df()
        at = naming.feature_places(self._beliefs[0].model.basis, self._columns, self._has_outputs)
        fields = {"mean": mean, "_scale_squared": square, "_joint": joint, "_places": at}
        if df is None:
            return assemble(NormalWeights, **fields)
        return assemble(StudentWeights, df=df, **fields)

    @property
    def log_evidence(self) -> Array:
        """log p(y | hyperparameters), with flat weights integrated out and no hyperprior."""
        return self._read(lambda belief: belief.log_evidence)

    @property
    def noise_variance(self) -> Array:
        """The variance of the noise. Where it was integrated out, this is RSS / (n - M)."""
        return self._read(lambda belief: belief.model.noise)

    @property
    def converged(self) -> Array:
        """Whether the fit is sound. Check it under `jit` and `vmap`, where nothing can raise."""
        return self._read(lambda belief: belief.converged)

    @property
    def basis(self) -> Any:
        """The basis, with what was learned or chosen filled in; a tuple if outputs differ in it."""
        found = [centre(belief.model.basis, None) for belief in self._beliefs]
        if self._batched:
            found = [outputs.member(found[0], k) for k in range(self._count)]
        return found[0] if outputs.alike(tuple(found)) else tuple(found)

    @property
    def prior(self) -> Any:
        """The prior with learned values filled in: a list by term, unless one prior says it all.

        If `Auto` chose different kinds for the outputs, it is a tuple with one for each.
        """
        found = tuple(as_given(belief.model, self._listed_priors) for belief in self._beliefs)
        if not outputs.can_stack(found):
            return for_caller(found)
        return self._read(lambda belief: as_given(belief.model, self._listed_priors))

    def __repr__(self) -> str:
        sizes = ", ".join(dict.fromkeys(f"{belief.model.basis.size:,}" for belief in self._beliefs))
        more = f", {self._count} outputs" if self._has_outputs else ""
        return f"Posterior({naming.inputs(self._columns)}; {sizes} weights{more})"


def starts_of(start: Any, count: int) -> list[Fit | None]:
    """The fit from which the search for each of `count` outputs starts, if any."""
    if start is None:
        return [None] * count
    if not isinstance(start, Posterior) or start._count not in (1, count):
        raise InputError(
            "start must be an earlier result of jb.fit, with one output or as many as y."
        )
    return list(start._members() * (count // start._count))
