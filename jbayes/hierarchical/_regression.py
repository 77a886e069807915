"""A population curve, from which each group deviates along a few features."""

import math
import warnings
from typing import Any, Self

import jax
import numpy as np

from jbayes._foundation import distributions
from jbayes._foundation.blocks import bucket
from jbayes._foundation.components import Normals
from jbayes._foundation.errors import ConvergenceWarning, InputError, SingularError
from jbayes._foundation.learn import as_hyperparameter, is_learned
from jbayes._foundation.precision import TOLERANCE, in_float64
from jbayes._foundation.trees import replace
from jbayes._gaussian.gather import Rows
from jbayes._inference.parameters import fill, unknowns, values_of
from jbayes._interchange.grid import read_where
from jbayes._interchange.observations import read_observations
from jbayes._models.estimate import allowed_centring, centre, middle
from jbayes._models.fit import fit
from jbayes._models.specify import bind, specify
from jbayes._models.weights import NormalWeights
from jbayes._sampling import defaults
from jbayes.basis import Auto, Basis, Constant, Linear
from jbayes.hierarchical import _blocks, _covariance, _mixed
from jbayes.hierarchical._design import lay_out
from jbayes.hierarchical._labels import UNSEEN, Labels
from jbayes.hierarchical._model import Model, Query, require_concrete
from jbayes.hierarchical._problem import Values, pad
from jbayes.hierarchical._results import one_draw
from jbayes.hierarchical._unknowns import positive

_UNLIMITED = 1 << 62
# The most numbers in the largest array of one call to a compiled kernel, and the most draws.
_ROOM, _MOST_DRAWS = 1 << 21, 256

_default_priors = jax.jit(defaults.for_priors)


class Regression(Model):
    """y = w · φ(x) + (its group's deviation) · z(x) + noise: a linear mixed model.

    The deviations are normal, with standard deviations `scale` and a `correlation`. Each
    hyperparameter is a number to hold fixed, left out, a `jb.Learn`, or a NumPyro distribution.
    A group's effects are its deviations plus the population's weights on the same features.

    Args:
        X: The inputs: (n,), (n, d) or a frame.
        y: (n,) responses. NaN is a missing one.
        basis: The population's features φ. Left out, `Constant() + Linear()`.
        groups: The label of each row's group.
        varying: The features z whose coefficients differ by group. Left out, `Constant()`.
        prior: The prior on w, as in `jb.fit`.
        scale: One for all of z, or one for each.
        correlation: A matrix, one number for every pair (0 for none), or a distribution such as
            `LKJ`.
        noise_variance: The variance of the noise.

    Example:
        >>> x, line = np.tile(np.arange(5.0), 4), jb.basis.Constant() + jb.basis.Linear()
        >>> y = x * np.repeat([1, 2, 3, 4], 5) + np.sin(np.arange(20))
        >>> model = jb.hierarchical.Regression(x, y, line, groups=np.arange(20) // 5, varying=line)
        >>> model.fit().effects.mean.shape
        (4, 2)
    """

    _predictor = "X"

    @in_float64
    def __init__(
        self,
        X: Any,
        y: Any,
        basis: Basis | None = None,
        *,
        groups: Any,
        varying: Basis | None = None,
        prior: Any = None,
        scale: Any = None,
        correlation: Any = None,
        noise_variance: Any = None,
    ) -> None:
        require_concrete(X, y, groups, basis, varying, prior, scale, correlation, noise_variance)
        self._columns = None
        self._X, self._y = self._read_rows(X, y)
        self._labels = Labels(() if groups is None else groups, len(self._y))
        self._varying = bind(Constant() if varying is None else varying, self._columns)
        if any(isinstance(term, Auto) for term in self._varying.terms):
            raise InputError("varying needs an explicit basis, such as a small BSpline, not Auto.")
        given = {"scale": scale, "correlation": correlation, "noise_variance": noise_variance}
        self._given = {name: self._read(name, value) for name, value in given.items()}
        basis = bind(Constant() + Linear() if basis is None else basis, self._columns)
        sized = not any(isinstance(term, Auto) for term in basis.terms)
        self._pilot = None
        if not sized or specify(basis, prior, 1.0).directions()[1].any():
            self._pilot = self._run_pilot(basis, prior)
            basis = centre(self._pilot.model.basis, None)
        self._population = specify(basis, prior, 1.0)
        self._load()

    def _read_rows(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        data = read_observations(X, y, None, like=self._columns)
        if data.y.ndim != 1:
            raise InputError(
                f"y has shape {data.y.shape}, but must be (n,); fit each output alone."
            )
        self._columns: Any = self._columns or data.columns
        return np.array(data.X, dtype=float), np.array(data.y, dtype=float)

    def _read(self, name: str, value: Any) -> Any:
        if name == "noise_variance":
            return as_hyperparameter(value, name)
        reader = _covariance.read_scale if name == "scale" else _covariance.read_correlation
        return reader(value, self._varying.size)

    def _run_pilot(self, basis: Basis, prior: Any) -> Any:
        """A fit with no groups, once most of their offsets are gone: a start for the prior."""
        names, seen, y = self._columns.names, ~np.isnan(self._y), self._y
        X = self._X if names is None else dict(zip(names, self._X.T, strict=True))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            residual = np.nan_to_num(y - np.asarray(fit(X, y, basis, prior=prior).predict_mean(X)))
            offsets = self._labels.total(residual) / (self._labels.total(seen) + 0.5)
            return jax.device_get(
                fit(X, y - offsets[self._labels.codes], basis, prior=prior)._beliefs[0]
            )

    def _load(self) -> None:
        seen, count = ~np.isnan(self._y), len(self._labels)
        if not seen.any():
            raise InputError("There are no observations: every y is missing.")
        X, y, spec = self._X[seen], self._y[seen], self._population
        origin = middle(Rows(np.ones(len(y)), X, y), spec.basis)[0]
        spec = spec._replace(
            basis=allowed_centring(spec._replace(basis=centre(spec.basis, origin)))
        )
        self._design, columns, varying = lay_out(spec, self._varying, X, y)
        self._energy, self._box = (
            (columns**2).mean(axis=1),
            np.stack([X.min(axis=0), X.max(axis=0)]),
        )
        blocks, within = _blocks.factorise(varying, columns, self._labels.codes[seen], count)
        self._start, self._within = _covariance.rough_sizes(blocks, within, columns[-1]), within
        # The last of the padding, with no rows, stands for every group that has not been seen.
        self._groups, pooled, weight = (
            blocks.padded(bucket(count + 1, _UNLIMITED)),
            blocks,
            np.ones(count),
        )
        if isinstance(self._varying, Constant):
            pooled, weight = _blocks.pool_intercepts(blocks)
            count = min(count, math.isqrt(2 * len(self._y) * len(within)) + 2 * len(within))
        size = bucket(count, _UNLIMITED)
        self._stride = 2 if size * len(varying) * len(within) ** 2 <= 1 << 13 else 1
        self._evidence = self._mixed = _mixed.Mixed(
            spec.basis,
            pooled.padded(size),
            pad(size, 0, weight),
            within,
            np.asarray(float(len(y) - spec.directions()[0].sum())),
            self._design.log_stretch,
            self._pilot is not None and bool(self._pilot.error > TOLERANCE),
        )

    def _check_determined(self, *, sampling: bool) -> None:
        start, (scale, noise) = self._start, (self._given[k] for k in ("scale", "noise_variance"))
        scale, noise = (is_learned(x) and x.hyperprior is None for x in (scale, noise))
        rounding = 1e-26 * (np.nansum(self._y**2) + start.mean_square)
        if noise and scale and start.groups == np.count_nonzero(~np.isnan(self._y)):
            cause, name = "No group has two observations", "noise_variance"
        elif noise and start.freedom >= len(self._within) and self._within[-1, -1] ** 2 <= rounding:
            cause, name = "The features fit y exactly", "noise_variance"
        elif not sampling and (scale or noise) and self._mixed.freedom <= 0:
            cause, name = (
                "There are no more observations than flat weights",
                "noise_variance and scale",
            )
        elif (
            not sampling
            and scale
            and not _blocks.leaves_freedom(
                self._groups, self._within, self._population.directions()[0]
            )
        ):
            cause, name = "The population's flat features already tell every group apart", "scale"
        else:
            return
        raise SingularError(f"{cause}, so {name} cannot be learned. Give a value, or add data.")

    def _spec(self, *, sampling: bool) -> Values:
        self._check_determined(sampling=sampling)
        start, priors = self._start, self._population.priors
        mean_square = np.array(start.mean_square)
        if unknowns(priors):
            starts = values_of(priors, self._pilot.model.priors)  # type: ignore[union-attr]
            if sampling:
                extent, spec = self._box[1] - self._box[0], self._design.spec
                priors = jax.device_get(
                    _default_priors(spec, self._energy[:-1], extent, mean_square)
                )
            nodes = (replace(node, initial=None) for node in unknowns(priors))
            priors = fill(priors, [positive(n, x, 2) for n, x in zip(nodes, starts, strict=True)])
        default = defaults.for_noise(mean_square) if sampling else None
        noise = positive(
            self._given["noise_variance"], start.noise_variance, 1 + start.freedom / 2, default
        )
        spec = _covariance.covariance_spec(
            self._given, start, self._design.frame, sampling=sampling
        )
        return spec | {"priors": priors, "noise_variance": noise}

    def _holding(self, held: Values, old: Self) -> Values:
        held = jax.device_get(old._mixed.describe(held))
        return held | {
            "root": np.linalg.solve(self._design.frame, old._design.frame @ held["root"])
        }

    def _query(self, inputs: Any, groups: Any, *, noisy: bool) -> Query:
        if inputs is None:
            raise InputError("A regression predicts at points; pass X.")
        sites = read_where(inputs, self._columns, 4)
        codes = np.array(UNSEEN) if groups is None else self._labels.find(groups)
        if codes.shape not in ((), (1,), sites.shape):
            raise InputError(
                f"groups has {codes.size} labels but X has shape {sites.shape}; pass one label for "
                "all, or one for each row."
            )
        points = np.asarray(sites.points(), dtype=float)
        return Query(sites.shape, np.broadcast_to(codes, sites.shape).ravel(), points, noisy)

    def _moments(self, values: Values, codes: np.ndarray, *probes: Any) -> np.ndarray:
        """`_mixed.moments`, (3, draws, cells), from calls of a few fixed shapes."""
        draws, width = len(values["root"]), self._groups.carried[..., 0].size
        size, step = (
            bucket(len(codes), 1 << max(_ROOM // width, 64).bit_length() - 1),
            min(draws, 64),
        )
        found = np.empty((3, draws, len(codes)))
        for first in range(0, len(codes), size):
            cells = np.minimum(first + np.arange(size), len(codes) - 1)
            points = probes[2][cells] if len(probes) > 2 else None
            block = _mixed.Probes(
                probes[0][:, cells], probes[1][:, cells], self._groups.take(codes[cells]), points
            )
            for start in range(0, draws, step):
                target = found[:, start : start + step, first : first + size]
                parts = _mixed.moments(self._mixed, _some(values, start, step), block, self._box)
                target[...] = np.stack(parts)[:, : target.shape[1], : target.shape[2]]
        return found

    def _components(self, values: Values, query: Query, cells: np.ndarray) -> Normals:
        points = query.inputs[cells]
        base, features, varying = self._design.at(points)
        with jax.enable_x64(True):
            mean, variance, _ = self._moments(values, query.codes[cells], features, varying, points)
        return Normals(base + mean, variance + query.noisy * values["noise_variance"][:, None])

    def _estimates(self, values: Values) -> dict[str, Any]:
        design, count, order = self._design, len(self._labels), self._varying.size
        population = jax.device_get(_mixed.weights_of(self._mixed, values))
        root = population.root @ (design.to_user @ design.mixing).T
        mean = design.to_user @ (design.anchor + design.mixing @ population.mean)
        probes = (np.tile(x.T, count) for x in (design.shared @ design.mixing, design.frame))
        found = self._moments(one_draw(values), np.repeat(np.arange(count), order), *probes)
        effects, variance, own = found.reshape(3, count, order)
        scale, correlation = _covariance.scale_and_correlation(design.frame @ values["root"])
        return {
            "population": NormalWeights(mean, (root**2).sum(axis=0), root.T @ root),
            "effects": distributions.Normal(effects + design.shared @ design.anchor, variance),
            "shrinkage": np.where(scale > 0, own / np.where(scale > 0, scale**2, 1), 1),
            "scale": scale,
            "correlation": correlation,
            "noise_variance": values["noise_variance"],
            "prior": list(values["priors"]),
        }

    @property
    def _draws_at_once(self) -> int:
        return min(max(_ROOM // self._groups.upper[0].size, 1), _MOST_DRAWS)

    def _fill(self, values: Values, random: np.random.Generator) -> dict[str, np.ndarray]:
        design, count, draws, step = (
            self._design,
            len(self._labels),
            len(values["root"]),
            self._draws_at_once,
        )
        normals = random.standard_normal((step, self._varying.size, count))
        normals = (
            random.standard_normal((step, len(design.anchor))),
            pad(self._groups.upper.shape[-1], 0, normals),
        )
        found = _mixed.draw(self._mixed, _some(values, 0, step), self._groups, normals)
        weights = design.anchor + np.asarray(found[0])[:draws] @ design.mixing.T
        deviations = np.asarray(found[1])[:draws, :, :count].mT @ design.frame.T
        scale, correlation = _covariance.scale_and_correlation(design.frame @ values["root"])
        return {
            "population": weights @ design.to_user.T,
            "effects": deviations + (weights @ design.shared.T)[:, None, :],
            "scale": scale,
            "noise_variance": values["noise_variance"],
            **({"correlation": correlation} if len(design.frame) > 1 else {}),
            **defaults.by_name(self._population.priors, values["priors"]),
        }

    def _extended(self, X: Any, y: Any, *, groups: Any) -> Self:  # type: ignore[override]
        model, (X, y) = object.__new__(type(self)), self._read_rows(X, y)
        vars(model).update(vars(self))
        model._X, model._y = np.concatenate([self._X, X]), np.concatenate([self._y, y])
        model._labels = Labels(self._labels.followed_by(groups, len(y)), len(model._y))
        model._load()
        return model


def _some(values: Values, start: int, count: int) -> Values:
    """`count` draws from `start`, with the last repeated if there are too few."""
    chosen = np.minimum(start + np.arange(count), len(values["root"]) - 1)
    return jax.tree.map(lambda draws: draws[chosen], values)
