"""A population curve, from which each group deviates along a few features."""

from typing import Any, Self

import jax
import numpy as np

from jbayes._data.grid import Grid, axes_of
from jbayes._data.observations import read_observations
from jbayes._data.rows import Rows
from jbayes._data.settings import check_settings
from jbayes._data.where import as_where, places_of, read_where
from jbayes._display.given import on_places
from jbayes._display.places import Legend, with_groups
from jbayes._distributions import symmetric
from jbayes._distributions.components import Normals
from jbayes._distributions.weights import NormalWeights
from jbayes._inference.draws import by_name
from jbayes._model import defaults, naming
from jbayes._model.checks import check_ranges, require_spread
from jbayes._model.specify import as_basis, specify
from jbayes._parameters.learn import as_hyperparameter
from jbayes._parameters.space import fill, unknowns
from jbayes._runtime.device import require_host_memory
from jbayes._runtime.errors import InputError, SingularError
from jbayes._runtime.numbers import as_float
from jbayes._runtime.placement import as_data, fetch_small, stays
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, namespace, replace
from jbayes._tables.alignment import aligned, in_order_of, row_labels
from jbayes._tables.axes import match
from jbayes._tables.columns import Columns
from jbayes._tables.table import only
from jbayes.basis import Auto, Basis, Constant, Kernel, Linear
from jbayes.hierarchical import _covariance, _mixed
from jbayes.hierarchical._front import Hierarchical
from jbayes.hierarchical._grouped import Grouped
from jbayes.hierarchical._identification import require_identified
from jbayes.hierarchical._labels import UNSEEN, Labels, read_labels
from jbayes.hierarchical._model import Query, require_concrete
from jbayes.hierarchical._pilot import Pooled, plan
from jbayes.hierarchical._problem import Optimum, Values
from jbayes.hierarchical._results import fit_under, one_draw
from jbayes.hierarchical._unknowns import Root, is_left_to_data, positive

# A step is cheap while the pooled blocks need fewer multiplications than this.
_CHEAP = 1 << 13
# A 95% profile interval holds the values whose log evidence is within this of the best.
_PLAUSIBLE = 1.92


def _groups_at(where: Any, groups: Any) -> Any:
    """`groups` in the order of some points or of a grid, if both are labelled."""
    if not isinstance(where, Grid):
        return in_order_of(row_labels(where), groups, "groups", "X")
    found = match(groups, axes_of(where), "groups")
    return groups if found is None else found.select(groups)


def _read_rows(X: Any, y: Any, groups: Any, **options: Any) -> tuple[Array, Array, Labels, Columns]:
    X, y, groups = aligned(X=X, y=y, groups=groups)
    data = read_observations(X, y, None, **options)
    if data.y.ndim != 1:
        raise InputError(f"y has shape {data.y.shape}, but must be (n,); fit each output alone.")
    labels = Labels(() if groups is None else _groups_at(data.grid, groups), len(data.y))
    if isinstance(data.X, jax.Array) and stays(data.X):
        return data.X.astype(float), jax.device_put(data.y.astype(float)), labels, data.columns
    return as_float(data.X, "X"), as_float(data.y, "y"), labels, data.columns


class Regression(Hierarchical):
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
        basis = as_basis(Constant() + Linear() if basis is None else basis)
        varying = as_basis(Constant() if varying is None else varying)
        if unknowns(varying) or any(isinstance(term, Auto | Kernel) for term in varying.terms):
            raise InputError("varying needs an explicit basis with nothing to learn, like BSpline.")
        X = only(X, [*basis.named_columns(), *varying.named_columns()])
        found = _read_rows(X, y, groups, basis=basis + varying)
        self._X, self._y, self._labels, self._columns = found
        check_settings(basis, prior, self._X, self._columns)
        check_settings(varying, None, self._X, self._columns)
        self._varying = varying.bind(self._columns)
        given = {"scale": scale, "correlation": correlation, "noise_variance": noise_variance}
        self._given = {name: self._read(name, value) for name, value in given.items()}
        self._require_room()
        rows = Rows(namespace(self._y).ones_like(self._y), self._X, self._y)
        self._load(plan(rows, basis.bind(self._columns), prior, self._columns, self._deviations))

    @property
    def _missing(self) -> int:
        return len(self._y) - self._rows.rows

    def _read(self, name: str, value: Any) -> Any:
        if name == "noise_variance":
            return as_hyperparameter(value, name)
        shape = (self._varying.size,) * len(self._dimensions(name))
        value = on_places(self._places(name), shape, value, name)
        reader = _covariance.read_scale if name == "scale" else _covariance.read_correlation
        return reader(value, self._varying.size)

    def _require_room(self) -> None:
        """Refuse varying features whose blocks, or whose search for correlations, cannot fit."""
        order, learned = self._varying.size, self._given["correlation"] is None
        floats = 4 * len(self._labels) * order**2 + learned * order**4
        subject = f"A model of {order:,} varying features in {len(self._labels):,} groups"
        require_host_memory(floats, subject, "let fewer vary")

    def _deviations(self, residuals: Array) -> Array:
        """What each row owes to its group, roughly, from the residuals of a pooled fit."""
        rough = replace(self)
        rough._y = residuals
        rough._load(Pooled(specify(Constant(), None, 1.0), [], exact=False))
        rough._require_identified(sampling=True)  # a rough fit needs no unique correlation
        fit, design = fit_under(rough, rough._spec(sampling=False)), rough._rows.design
        own = np.asarray(fit.effects.mean) - design.shared @ np.asarray(fit.population.mean)
        xp, features = namespace(self._X), design.at(self._X)[2]
        each = xp.asarray(np.linalg.solve(design.frame, own.T))[:, xp.asarray(self._labels.codes)]
        return (each * features).sum(axis=0)

    def _load(self, planned: Pooled) -> None:
        self._plan, data = planned, (self._X, self._y, self._labels)
        try:
            self._rows = Grouped(planned.spec, self._varying, *data, planned.exact)
        except SingularError:  # of which a constant column is the plainest cause
            X, reads = self._X[self._y == self._y], (planned.spec.basis + self._varying).reads
            require_spread(X.min(axis=0), X.max(axis=0), reads, self._columns)
            raise
        low, high = self._rows.box
        check_ranges(planned.spec, low, high, self._columns)
        self._evidence = mixed = self._rows.mixed
        self._stride = 2 if mixed.blocks.carried.size * len(mixed.within) <= _CHEAP else 1

    def _require_identified(self, *, sampling: bool) -> None:
        require_identified(self._rows, self._given, sampling=sampling)

    def _spec(self, *, sampling: bool) -> Values:
        rows, given, start = self._rows, self._given, self._rows.start
        default = defaults.for_noise(start.mean_square) if sampling else None
        noise = positive(given["noise_variance"], start.noise, 1 + start.freedom / 2, default)
        spec = _covariance.covariance_spec(given, start, rows.design.frame, sampling=sampling)
        return spec | {"priors": self._priors(sampling), "noise_variance": noise}

    def _priors(self, sampling: bool) -> Any:
        rows, priors, starts = self._rows, self._plan.spec.priors, self._plan.starts
        if sampling and starts:
            sizes = rows.energy, rows.box[1] - rows.box[0], np.array(rows.start.mean_square)
            priors = jax.device_get(defaults.priors(rows.design.spec, *sizes))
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

    def _may_understate_noise(self, spec: Values, best: Optimum) -> bool:
        # A spare row in any group keeps the estimate away from zero.
        if self._rows.start.freedom or not is_left_to_data(self._given["noise_variance"]):
            return False
        noisier = self._maximise(spec | {"noise_variance": 4 * best.held["noise_variance"]})
        return bool(best.log_density - noisier.log_density < _PLAUSIBLE)

    def _holding(self, held: Values, old: Self) -> Values:
        held, frame = jax.device_get(old._evidence.describe(held)), old._rows.design.frame
        return held | {"root": np.linalg.solve(self._rows.design.frame, frame @ held["root"])}

    def _query(self, inputs: Any, groups: Any, *, noisy: bool) -> Query:
        if inputs is None:
            raise InputError("A regression predicts at points; pass X.")
        sites = read_where(inputs, self._columns, 4)
        groups = _groups_at(as_where(inputs, self._columns), groups)
        codes = np.array(UNSEEN) if groups is None else self._labels.find(groups)
        if codes.shape not in ((), (1,), sites.shape):
            raise InputError(
                f"groups has {codes.size} labels but X has shape {sites.shape}; pass one label for "
                "all, or one for each row."
            )
        points = as_data(sites.points(), "X")
        shown = np.ones(len(points)) if sites.mask is None else np.where(sites.mask, 1, np.nan)
        codes = np.broadcast_to(codes, sites.shape).ravel()
        at = places_of(inputs, sites, Legend(self._columns))
        if np.ndim(groups) and np.size(groups) > 1:
            legend = at.legend._replace(rows=at.legend.rows or row_labels(groups))
            at = with_groups(replace(at, legend=legend), read_labels(groups))
        return Query(sites.shape, codes, (points, shown.ravel()), noisy, at)

    def _dimensions(self, name: str) -> dict[str, Any]:
        if name == "population":
            return {"feature": naming.feature_names(self._plan.spec.basis, self._columns)}
        names = naming.feature_names(self._varying, self._columns)
        known: dict[str, dict[str, Any]] = {
            "effects": {"group": self.labels, "coefficient": names},
            "scale": {"coefficient": names},
            "correlation": {"coefficient": names, "other_coefficient": names},
        }
        return known.get(name, {})

    def _components(self, values: Values, query: Query, cells: np.ndarray) -> Normals:
        points, shown = (fetch_small(array[cells]) for array in query.inputs)
        base, features, varying = self._rows.design.at(points)
        mean, square, _ = self._rows.moments(values, query.codes[cells], features, varying, points)
        square += query.noisy * values["noise_variance"][:, None]
        return Normals((base[None] + mean) * shown[None], square * shown[None])

    def _estimates(self, values: Values) -> dict[str, Any]:
        design, count, order = self._rows.design, len(self._labels), self._varying.size
        mixed = self._rows.mixed
        population = jax.device_get(_mixed.weights_of.using(mixed.mode_for(0))(mixed, values))
        root = population.root @ (design.to_user @ design.mixing).T
        mean = design.to_user @ (design.anchor + design.mixing @ population.mean)
        probes = (np.tile(x.T, count) for x in (design.shared @ design.mixing, design.frame))
        found = self._rows.moments(one_draw(values), np.repeat(np.arange(count), order), *probes)
        effects, variance, own = found.reshape(3, count, order)
        scale, correlation = _covariance.scale_and_correlation(design.frame @ values["root"])
        return {
            "population": NormalWeights(mean, (root**2).sum(axis=0), root.T @ root),
            "effects": symmetric.Normal(effects + design.shared @ design.anchor, variance),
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
        design, (weights, deviations, noise) = self._rows.design, self._rows.draw(values, random)
        scale, correlation = _covariance.scale_and_correlation(design.frame @ values["root"])
        return {
            "population": weights @ design.to_user.T,
            "effects": deviations + (weights @ design.shared.T)[:, None, :],
            "scale": scale,
            "noise_variance": values["noise_variance"],
            **({"correlation": correlation} if len(design.frame) > 1 else {}),
            **by_name(self._plan.spec.priors, values["priors"]),
            "_centred": weights,
            "_noise": noise,
            **({"_deviations": deviations} if design.swamps_deviations else {}),
        }

    def _observed(self) -> np.ndarray:
        return np.asarray(self._y)

    def _log_likelihood(self, drawn: Values, which: np.ndarray, cells: np.ndarray) -> Array:
        X, y, codes = (np.asarray(x[cells]) for x in (self._X, self._y, self._labels.codes))
        design, centred, own = self._rows.design, drawn["_centred"][which], np.ix_(which, codes)
        if design.swamps_deviations:
            deviations = drawn["_deviations"][own]
        else:
            deviations = drawn["effects"][own] - (centred @ design.shared.T)[:, None]
        mean = design.curves(X, centred, deviations)
        return symmetric.Normal(*np.broadcast_arrays(mean, drawn["_noise"][which, None])).log_prob(
            y
        )

    def _append(self, X: Any, y: Any, *, groups: Any) -> None:
        X, y, labels, _ = _read_rows(X, y, groups, like=self._columns)
        join = namespace(self._X, X).concatenate
        self._X, self._y = join([self._X, X]), join([self._y, y])
        self._labels = self._labels.followed_by(labels)
        self._load(self._plan)
