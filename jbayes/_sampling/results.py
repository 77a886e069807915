"""What `sample` returns."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jbayes._api import queries
from jbayes._api.functions import Functions
from jbayes._api.posterior import Posterior
from jbayes._data.where import as_where, at_places, read_where
from jbayes._distributions.components import Normals, pool_moments
from jbayes._distributions.mixture import Mixture, spaced
from jbayes._distributions.skewed import take
from jbayes._inference import draws
from jbayes._model import naming
from jbayes._runtime.backend import map_each
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch_part, local
from jbayes._runtime.numbers import as_count
from jbayes._runtime.placement import fetch_small
from jbayes._runtime.precision import in_float64
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import Array, replace, to_numpy
from jbayes._sampling.likelihood import Fitted
from jbayes._sampling.mixing import Output, mix
from jbayes._sampling.target import Regression
from jbayes._solvers.dense import functionals
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.rereading import needs_rows
from jbayes.basis._sites import Sites

# Each block of cells factorises every component again, so blocks are as large as memory likes.
_CELLS_AT_ONCE = 4096


_fit = kernel()(Regression.fit)


class Predictor:
    """The draws of each output, and a posterior with their mixed moments, made when first used."""

    def __init__(
        self, outputs: Sequence[Output], fitted: Sequence[Fitted], at_mode: Posterior, missing: int
    ) -> None:
        self.outputs, self.at_mode, self.chosen = outputs, at_mode, spaced(len(outputs[0].points))
        self.fitted, self.missing = fitted, missing
        self.shares_basis = not needs_rows(outputs[0].target.spec, False)

    @functools.cached_property
    def mixed(self) -> Posterior:
        return replace(self.at_mode, _latents=tuple(map(mix, self.outputs)))

    def latents(self, number: int, draws: Array | None = None) -> Iterator[DenseLatent]:
        """One output's fit under each of some draws: by default, the mixture's components."""
        output = self.outputs[number]
        target = jax.device_put(output.target)
        points = output.points[self.chosen if draws is None else draws]
        for point in progress_bar("mixing", iterable=points, unit="draw"):
            yield _fit(target, point)

    def moments(self, where: Any, noisy: bool, std_error: Any = None) -> tuple[Array, Array]:
        """The mixture's mean and variance. If the basis varies, each component is mapped."""
        # The caller adds any known error. `Posterior.predict` asks for one that is missing.
        error = 0 if std_error is not None and self.at_mode._latents[0].has_errors else None
        ask = functools.partial(Posterior.predict, std_error=error) if noisy else Posterior.latent
        if self.shares_basis:
            found = ask(self.mixed, where)
            return fetch_small((found.mean, found.variance))
        mean = total = np.zeros(())
        each = zip(*map(self.latents, range(len(self.outputs))), strict=True)
        for count, fits in enumerate(each, start=1):
            found = ask(replace(self.at_mode, _latents=fits), where)
            gap = fetch_small(found.mean) - mean
            mean = mean + gap / count
            total = total + fetch_small(found.variance) + gap**2 * (1 - 1 / count)
        return mean, total / len(self.chosen)

    def components(self, sites: Sites, noisy: bool, added: Array, cells: np.ndarray) -> Normals:
        """The distributions, under each of some draws, at flat positions in a prediction.

        `added` is a further variance for every element, which is NaN where a grid is masked.
        """
        place, which = np.divmod(cells, len(self.outputs))
        moments = np.empty((2, len(self.chosen), len(cells)))
        for number in np.unique(which):
            points = Sites((_points(sites, place[which == number]),))
            for row, fit in enumerate(self.latents(number)):
                noise = fit.model.noise if noisy else np.zeros(())
                moments[:, row, which == number] = local(fit.moments(points, noise))
        return Normals(moments[0], moments[1] + np.asarray(added).flat[cells])


def _points(sites: Sites, places: np.ndarray) -> Array:
    """The points at some flat positions, without listing a whole grid."""
    if sites.layout is None:
        return fetch_part(sites.arrays[0], places)
    columns = map(sites.column, range(sites.width))
    return np.stack(take(sites.shape, places, *columns), axis=1)


class _EachDrawn(NamedTuple):
    """Functions that each have hyperparameters of their own, along a first axis."""

    each: functionals.Drawn

    @property
    def coefficients(self) -> functionals.Coefficients:
        return jax.tree.map(lambda array: array[:, 0], self.each.coefficients)

    def at(self, sites: Sites) -> Array:
        return map_each(lambda one: one.at(sites)[0], self.each)


class Draws(draws.Draws):
    """Draws of "weights", "noise_variance" and each learned hyperparameter.

    `where` is points or a `jb.Grid`, as for a posterior. After the first, means and variances
    cost what those of a single fit do. Quantiles and probabilities are the mixture's, and cost a
    fit for each component.
    """

    _predictor: Predictor = eqx.field(static=True)

    def _mixture(self, where: Any, std_error: Any, *, noisy: bool) -> Mixture:
        mean, variance = self._predictor.moments(where, noisy, std_error)
        post = self._predictor.at_mode
        where = as_where(where, post._columns)
        sites, added = read_where(where, post._columns, 0), 0 * mean
        if std_error is not None:
            errors = at_places(where, post._columns, std_error, "std_error")
            added = fetch_small(queries.with_errors(added, errors, sites))
        components = functools.partial(self._predictor.components, sites, noisy, added)
        found = Mixture(mean, variance + added, components, _CELLS_AT_ONCE)
        return found._at(post._places(where, sites))

    @property
    def _missing(self) -> int:
        return self._predictor.missing

    def _observed(self) -> np.ndarray:
        return np.stack([one.observed() for one in self._predictor.fitted], axis=1).ravel()

    def _log_likelihood(self, which: np.ndarray, cells: np.ndarray) -> Array:
        fitted, found = self._predictor.fitted, np.empty((len(which), len(cells)))
        rows, outputs = np.divmod(cells, len(fitted))
        for number in np.unique(outputs):
            own = outputs == number
            found[:, own] = fitted[number].log_likelihood(which, rows[own])
        return found

    def _dimensions(self, name: str) -> dict[str, Any]:
        post, shape = self._predictor.at_mode, self._draws[name].shape[2:]
        model, columns = post._latents[0].model, post._columns
        if post._has_outputs and shape[-1:] != (post._count,):
            return {}  # outputs whose bases differ in size have names of their own
        outputs = {"output": columns.outputs or np.arange(post._count)} if post._has_outputs else {}
        shape = shape[: len(shape) - len(outputs)]
        if name == "weights":
            return {"feature": naming.feature_names(model.basis, columns)} | outputs
        return naming.dimensions(name, shape, model, columns) | outputs

    @in_float64
    def predict(self, where: Any, *, std_error: Any = None) -> Mixture:
        """The distribution of a new observation at each place, with its known error added.

        A model whose rows had a `std_error` needs one here too, and 0 says that there is none.
        """
        return self._mixture(where, std_error, noisy=True)

    @in_float64
    def latent(self, where: Any) -> Mixture:
        """The distribution of the function at each place."""
        return self._mixture(where, None, noisy=False)

    @in_float64
    def predict_mean(self, where: Any) -> Array:
        """The mean at each place."""
        predictor = self._predictor
        if predictor.shares_basis:
            return predictor.mixed.predict_mean(where)
        return predictor.moments(where, False)[0]

    @in_float64
    def average(self, where: Any, weights: Any = None) -> Mixture:
        """The distribution of the function's mean over the places, correlations included.

        `weights` has an entry for each place, such as its area. Masked cells are left out.
        """
        predictor, post = self._predictor, self._predictor.at_mode
        sites = read_where(where, post._columns, 4)
        weights = at_places(where, post._columns, weights, "weights")
        shares = queries.shares(weights, sites)
        each = [
            [local(fit.weighted_sum(sites, shares)) for fit in predictor.latents(number)]
            for number in range(len(predictor.outputs))
        ]
        components = Normals(*np.array(each).T)
        shape = (post._count,) if post._has_outputs else ()
        mean, variance = (x.reshape(shape) for x in pool_moments(*components.moments()))
        return Mixture(mean, variance, components.select, _CELLS_AT_ONCE)

    @in_float64
    def draw(self, key: Any, count: int = 1) -> Functions:
        """`count` posterior functions, each under a random draw of the hyperparameters.

        `key` is a JAX key or a seed. Call the result on any `where`.
        """
        count, predictor = as_count(count, "count", least=1), self._predictor
        random, post, found = np.random.default_rng(draws.as_seed(key)), predictor.at_mode, []
        for number in range(len(predictor.outputs)):
            fits = predictor.latents(number, random.integers(self.diverging.size, size=count))
            words = random.integers(1 << 32, size=(count, 2), dtype=np.uint32)
            keys = (jax.random.wrap_key_data(pair, impl="threefry2x32") for pair in words)
            each = [to_numpy(fit.draw(own, 1)) for fit, own in zip(fits, keys, strict=True)]
            found.append(_EachDrawn(jax.tree.map(lambda *parts: np.stack(parts), *each)))
        return Functions(tuple(found), post._columns, post._has_outputs)

    @property
    def basis(self) -> Any:
        """The basis at the posterior mode, with `Auto` replaced by what it chose."""
        return self._predictor.at_mode.basis

    def __repr__(self) -> str:
        return draws.Draws.__repr__(self)
