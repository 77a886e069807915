"""A population curve, from which each group deviates along a few features."""

import contextlib
import warnings
from typing import Any, Self

import jax
import numpy as np

from jbayes._foundation import distributions
from jbayes._foundation.columns import Columns
from jbayes._foundation.components import Normals
from jbayes._foundation.errors import ConvergenceWarning, InputError, SingularError
from jbayes._foundation.learn import as_hyperparameter
from jbayes._foundation.precision import TOLERANCE, in_float64
from jbayes._foundation.trees import replace
from jbayes._inference.parameters import fill, unknowns, values_of
from jbayes._interchange.grid import read_where
from jbayes._interchange.observations import read_observations
from jbayes._models.estimate import centre
from jbayes._models.fit import fit
from jbayes._models.specify import bind, specify
from jbayes._models.weights import NormalWeights
from jbayes._sampling import defaults
from jbayes.basis import Auto, Basis, Constant, Linear
from jbayes.hierarchical import _covariance, _mixed
from jbayes.hierarchical._grouped import Grouped
from jbayes.hierarchical._labels import UNSEEN, Labels
from jbayes.hierarchical._model import Model, Query, require_concrete
from jbayes.hierarchical._problem import Optimum, Values
from jbayes.hierarchical._results import one_draw
from jbayes.hierarchical._unknowns import Root, is_open, positive

# A step is cheap while the pooled blocks need fewer multiplications than this.
_CHEAP = 1 << 13

_default_priors = jax.jit(defaults.for_priors)


def _read_rows(X: Any, y: Any, like: Columns | None) -> tuple[np.ndarray, np.ndarray, Columns]:
    data = read_observations(X, y, None, like=like)
    if data.y.ndim != 1:
        raise InputError(f"y has shape {data.y.shape}, but must be (n,); fit each output alone.")
    return np.array(data.X, dtype=float), np.array(data.y, dtype=float), data.columns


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
        self._X, self._y, self._columns = _read_rows(X, y, None)
        self._labels = Labels(() if groups is None else groups, len(self._y))
        self._varying = bind(Constant() if varying is None else varying, self._columns)
        if any(isinstance(term, Auto) for term in self._varying.terms):
            raise InputError("varying needs an explicit basis, such as a small BSpline, not Auto.")
        given = {"scale": scale, "correlation": correlation, "noise_variance": noise_variance}
        self._given = {name: self._read(name, value) for name, value in given.items()}
        basis = bind(Constant() + Linear() if basis is None else basis, self._columns)
        sized = not any(isinstance(term, Auto) for term in basis.terms)
        self._pilot: Any = None
        if not sized or specify(basis, prior, 1.0).directions()[1].any():
            self._pilot = self._run_pilot(basis, prior, given)
            basis = centre(self._pilot.model.basis, None)
        self._population = specify(basis, prior, 1.0)
        self._load()

    def _read(self, name: str, value: Any) -> Any:
        if name == "noise_variance":
            return as_hyperparameter(value, name)
        reader = _covariance.read_scale if name == "scale" else _covariance.read_correlation
        return reader(value, self._varying.size)

    def _run_pilot(self, basis: Basis, prior: Any, given: dict[str, Any]) -> Any:
        """A fit with no groups, once their deviations are roughly gone.

        It sizes `Auto`, gives the prior's hyperparameters a start, and tests the conditioning.
        """
        names, y, codes = self._columns.names, self._y, self._labels.codes
        X = self._X if names is None else dict(zip(names, self._X.T, strict=True))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            pooled = fit(X, y, basis, prior=prior)
            if any(isinstance(t, Auto) for t in basis.terms) or unknowns(
                specify(basis, prior, 1.0)
            ):
                left, options = y - np.asarray(pooled.predict_mean(X)), {"varying": self._varying}
                with contextlib.suppress(SingularError):
                    rough = Regression(X, left, Constant(), groups=codes, **options, **given).fit()
                    y = y - np.asarray(
                        rough.latent(X, groups=codes).mean - rough.population.mean[0]
                    )
                    pooled = fit(X, y, basis, prior=prior)
        return jax.device_get(pooled._beliefs[0])

    def _load(self) -> None:
        exact = self._pilot is not None and bool(self._pilot.error > TOLERANCE)
        self._rows = Grouped(self._population, self._varying, self._X, self._y, self._labels, exact)
        self._evidence = mixed = self._rows.mixed
        self._stride = 2 if mixed.blocks.carried.size * len(mixed.within) <= _CHEAP else 1

    def _spec(self, *, sampling: bool) -> Values:
        rows, given, start = self._rows, self._given, self._rows.start
        free = {"scale": is_open(given["scale"]), "noise": is_open(given["noise_variance"])}
        rows.check_determined(**free, sampling=sampling)
        default = defaults.for_noise(np.array(start.mean_square)) if sampling else None
        noise = positive(given["noise_variance"], start.noise, 1 + start.freedom / 2, default)
        spec = _covariance.covariance_spec(given, start, rows.design.frame, sampling=sampling)
        return spec | {"priors": self._priors(sampling), "noise_variance": noise}

    def _priors(self, sampling: bool) -> Any:
        rows, priors = self._rows, self._population.priors
        if not unknowns(priors):
            return priors
        starts = values_of(priors, self._pilot.model.priors)
        if sampling:
            sizes = rows.energy, rows.box[1] - rows.box[0], np.array(rows.start.mean_square)
            priors = jax.device_get(_default_priors(rows.design.spec, *sizes))
        nodes = (replace(node, initial=None) for node in unknowns(priors))
        return fill(priors, [positive(n, x, 2) for n, x in zip(nodes, starts, strict=True)])

    def _maximise(self, spec: Values) -> Optimum:
        best, root = super()._maximise(spec), spec.get("root")
        if not isinstance(root, Root):
            return best
        for start in _covariance.restarts(root.start, best.held["root"], self._rows.start):
            found = super()._maximise(spec | {"root": replace(root, start=start)})
            best = max(best, found, key=lambda one: one.log_density + 1e-9 * one.converged)
        return best

    def _holding(self, held: Values, old: Self) -> Values:
        held, frame = jax.device_get(old._evidence.describe(held)), old._rows.design.frame
        return held | {"root": np.linalg.solve(self._rows.design.frame, frame @ held["root"])}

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

    def _components(self, values: Values, query: Query, cells: np.ndarray) -> Normals:
        points = query.inputs[cells]
        base, features, varying = self._rows.design.at(points)
        mean, square, _ = self._rows.moments(values, query.codes[cells], features, varying, points)
        return Normals(base + mean, square + query.noisy * values["noise_variance"][:, None])

    def _estimates(self, values: Values) -> dict[str, Any]:
        design, count, order = self._rows.design, len(self._labels), self._varying.size
        population = jax.device_get(_mixed.weights_of(self._rows.mixed, values))
        root = population.root @ (design.to_user @ design.mixing).T
        mean = design.to_user @ (design.anchor + design.mixing @ population.mean)
        probes = (np.tile(x.T, count) for x in (design.shared @ design.mixing, design.frame))
        found = self._rows.moments(one_draw(values), np.repeat(np.arange(count), order), *probes)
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
        return self._rows.draws_at_once

    def _fill(self, values: Values, random: np.random.Generator) -> dict[str, np.ndarray]:
        design, (weights, deviations) = self._rows.design, self._rows.draw(values, random)
        scale, correlation = _covariance.scale_and_correlation(design.frame @ values["root"])
        return {
            "population": weights @ design.to_user.T,
            "effects": deviations + (weights @ design.shared.T)[:, None, :],
            "scale": scale,
            "noise_variance": values["noise_variance"],
            **({"correlation": correlation} if len(design.frame) > 1 else {}),
            **defaults.by_name(self._population.priors, values["priors"]),
        }

    def _append(self, X: Any, y: Any, *, groups: Any) -> None:
        X, y, _ = _read_rows(X, y, self._columns)
        self._X, self._y = np.concatenate([self._X, X]), np.concatenate([self._y, y])
        self._labels = Labels(self._labels.followed_by(groups, len(y)), len(self._y))
        self._load()
