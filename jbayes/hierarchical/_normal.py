"""Group means that are normal around a population mean."""

import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jbayes._distributions import symmetric
from jbayes._distributions.components import Normals, Students
from jbayes._model import defaults
from jbayes._parameters.learn import Learn, as_hyperparameter, is_learned, widened
from jbayes._runtime.errors import InputError, SingularError
from jbayes._runtime.numbers import as_finite, as_float, require
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array
from jbayes.hierarchical._estimates import Rows, read_errors, read_rows
from jbayes.hierarchical._front import Hierarchical
from jbayes.hierarchical._hyperprior import best_start, centre_of
from jbayes.hierarchical._labels import Labels
from jbayes.hierarchical._means import SeparateNoise, SharedNoise, pool_effects
from jbayes.hierarchical._model import Query, broadcast_query, require_concrete
from jbayes.hierarchical._problem import CERTAIN, Values
from jbayes.hierarchical._results import as_distribution, one_draw
from jbayes.hierarchical._unknowns import anywhere, is_left_to_data, positive, require_unbounded

_SCAN = np.linspace(0, 1, 48)


class _Start(NamedTuple):
    unit: float  # the standard deviation of one observation, all sources together
    mean: float
    scale: float
    noise_variance: float


class _Given(NamedTuple):
    """Groups given the hyperparameters, with axes (draw, group)."""

    shrinkage: np.ndarray
    mean: np.ndarray
    square: np.ndarray  # the variance, or squared scale, were the population mean known
    noise: np.ndarray
    df: np.ndarray | None


def _as_normal(mean: Any) -> tuple[Any, Array]:
    """The mean and variance of a mean that is fixed or normal. Any other has no mean."""
    if type(mean).__name__ == "Normal":
        return as_float(mean.loc, "mean"), as_float(mean.scale, "mean") ** 2
    return None if hasattr(mean, "log_prob") else mean, np.zeros(())


def _ratio(values: Values) -> np.ndarray:
    return np.maximum(values["scale"] ** 2 / values["noise_variance"], 1e-300)


def _shrinkage(ratio: np.ndarray, variance: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        share = ratio * (1 / variance)
    share += 1
    return np.divide(1, share, out=share)


class Normal(Hierarchical):
    """y ~ Normal(effect of its group, noise_variance), with effects ~ Normal(mean, scale²).

    Each hyperparameter is a number to hold fixed, left out, a `jb.Learn`, or a NumPyro
    distribution. After one pass over the rows, a step costs at most one term for each group.

    Args:
        y: (n,) observations or estimates; or (n, k), with k observations in each row. NaN is a
            missing one.
        groups: The label of each row's group. Left out, each row is a group.
        std_error: The known standard error of each y, from 0 to infinity. Its square adds to
            `noise_variance`, which is then 0 unless given.
        df: The degrees of freedom on which each `std_error` was estimated. Giving it shrinks
            their squares towards a common value, as `noise_per_group` does.
        mean: The population mean. Left out, it is flat.
        scale: The standard deviation of the effects.
        noise_variance: The variance of y around its group's effect.
        noise_per_group: Give each group its own noise variance v, drawn from a scaled inverse χ²
            around `noise_variance`. Its effect then has variance scale² · v / noise_variance.
        noise_df: The degrees of freedom of that inverse χ².

    Example:
        >>> y, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
        >>> float(jb.hierarchical.Normal(y, std_error=errors).fit().scale)
        0.0
    """

    _predictor = "std_error"

    @in_float64
    def __init__(
        self,
        y: Any,
        groups: Any = None,
        *,
        std_error: Any = None,
        df: Any = None,
        mean: Any = None,
        scale: Any = None,
        noise_variance: Any = None,
        noise_per_group: bool = False,
        noise_df: Any = None,
    ) -> None:
        require_concrete(y, groups, std_error, df, mean, scale, noise_variance, noise_df)
        self._separate = noise_per_group or df is not None
        self._known_errors = std_error is not None and df is None
        if self._known_errors and (
            self._separate or is_learned(noise_variance) or hasattr(noise_variance, "log_prob")
        ):
            raise InputError(
                "With std_error the noise is known, so noise_variance can only be a number to add. "
                "If the standard errors are themselves estimates, pass their df."
            )
        if noise_df is not None and not self._separate:
            raise InputError("noise_df needs a variance for each group; pass noise_per_group=True.")
        given = {"mean": mean, "scale": scale}
        # Known errors are scaled by a noise variance of 1, once the user's has been added to them.
        self._added = None
        if self._known_errors:
            self._added = as_hyperparameter(noise_variance or 0.0, "noise_variance", or_zero=True)
        else:
            given["noise_variance"] = noise_variance
        given |= {"noise_df": noise_df} if self._separate else {}
        self._given = {name: self._read(name, value) for name, value in given.items()}
        self._stride = 1 if self._separate else 2
        self._load(*read_rows(y, groups, std_error, df))

    @property
    def _missing(self) -> int:
        return int((self._rows.y != self._rows.y).sum())

    def _read(self, name: str, value: Any) -> Any:
        if name == "noise_df" and isinstance(value, float) and value == math.inf:
            return np.array(math.inf)
        if name != "mean":
            return as_hyperparameter(value, name, or_zero=name == "scale")
        if value is None or isinstance(value, Learn):
            require_unbounded(value, "mean")
            return None
        if not hasattr(value, "log_prob"):
            return as_finite(value, "mean", rank=0)
        require(np.array(not value.shape()), "mean must be a distribution over one number.")
        return jax.tree.map(widened, value)

    def _load(self, rows: Rows, labels: Labels) -> None:
        self._rows, self._labels = rows, labels
        # Where each row is a group, all of them are wanted on the host.
        rows = jax.device_get(rows) if labels.given is None else rows
        every, count = rows.by_group(self._labels, self._added), len(self._labels)
        self._groups, self._seen = every.with_unseen(), (seen := every.observed())
        if not len(seen.mean):
            raise InputError(
                "There are no observations: each y is NaN, or has infinite std_error. Pass some."
            )
        noise = 1.0 if self._known_errors else seen.squares.sum() / max(seen.freedom.sum(), 1)
        within = np.median(seen.variance) if self._known_errors else noise
        unit = math.sqrt(seen.mean.var() + within) or abs(seen.mean[0]) or 1.0
        # n rows fall into groups of at most √(2n) different sizes.
        sizes = count if rows.std_error is not None else min(count, math.isqrt(2 * rows.y.size))
        shared, noise = SharedNoise.of(seen, sizes, unit), noise or unit**2 / 2
        self._evidence = SeparateNoise.of(seen, count, sizes) if self._separate else shared
        self._start = _Start(unit, *self._scan(shared, noise, unit), noise)

    def _scan(self, shared: SharedNoise, noise: float, unit: float) -> tuple[float, float]:
        """The best mean and scale on a wide grid, since the evidence can have several peaks."""
        fixed, mean = self._given.get("noise_variance"), self._given["mean"]
        noise = float(fixed) if isinstance(fixed, np.ndarray) else noise
        known, doubt = _as_normal(mean)
        centre = centre_of(mean, float(shared.centre)) if known is None else float(known)
        errors = np.sqrt(noise * shared.variance[shared.variance > 0])
        least = 0.2 * errors.min(initial=unit) / len(self._seen.mean) ** 0.25
        scales = least * (4 * (unit + abs(centre - float(shared.centre))) / least) ** _SCAN
        values = {"mean": known, "doubt": doubt, "scale": scales[:, None], "noise_variance": noise}
        means, hyperprior = shared.describe(values)["mean"][None], mean if known is None else None
        if hyperprior is not None:
            values["mean"] = means = np.stack([means[0], np.full_like(_SCAN, centre)])
        best = best_start(hyperprior, means, np.atleast_2d(shared.log_evidence(values)))
        return float(means[best]), float(scales[best[1]])

    def _require_identified(self, *, sampling: bool) -> None:
        seen, noise, scale = self._seen, self._given.get("noise_variance"), self._given["scale"]
        alone = len(seen.mean) == 1 and self._given["mean"] is None
        if is_left_to_data(noise) and seen.freedom.any() and not seen.squares.any():
            cause = "y is constant within every group, so the noise cannot be learned"
            raise SingularError(f"{cause}. Pass std_error= or noise_variance=.")
        if is_left_to_data(noise) and (is_learned(scale) or alone) and not seen.freedom.any():
            cause = "No group has two observations, so the noise cannot be learned"
            raise SingularError(f"{cause}. Pass groups=, std_error= or noise_variance=.")
        if is_left_to_data(scale) and alone and not sampling:
            cause = "One group says nothing about how groups differ"
            raise SingularError(f"{cause}. Add groups, or give scale or mean.")

    def _spec(self, *, sampling: bool) -> Values:
        given, start, count = self._given, self._start, len(self._seen.mean)
        reliable = self._reliability()
        scale = defaults.for_scale(start.unit) if sampling else None
        noise = defaults.for_noise(start.unit**2) if sampling else None
        rows = count if self._separate else self._seen.freedom.sum()
        spec = {
            "scale": positive(given["scale"], start.scale, 1 + 2 * reliable @ reliable, scale, 1),
            "noise_variance": positive(
                given.get("noise_variance", np.ones(())), start.noise_variance, 1 + rows / 2, noise
            ),
        }
        if self._separate:
            default, typical = defaults.NOISE_DF if sampling else None, defaults.TYPICAL_DF
            spec["noise_df"] = positive(given["noise_df"], typical, 1 + count / 8, default, -2)
        return spec | self._mean_spec(sampling=sampling)

    def _reliability(self) -> np.ndarray:
        """The share of each group's mean that is not noise, at the start."""
        start = self._start
        return start.scale**2 / (start.scale**2 + start.noise_variance * self._seen.variance)

    def _holding(self, held: Values, old: Self) -> Values:
        return held | self._mean_spec(sampling=False)

    def _mean_spec(self, *, sampling: bool) -> Values:
        """The mean is integrated out where that is exact, and is otherwise a hyperparameter."""
        mean, zero = self._given["mean"], np.zeros(())
        (known, doubt), under = _as_normal(mean), hasattr(mean, "log_prob")
        if self._separate:
            exact = known is not None and not under
        else:
            exact = known is not None or not under
        if exact:
            return {"mean": known, "doubt": doubt, "restricted": zero}
        error = self._start.scale / self._reliability().sum() ** 0.5
        return {
            "mean": anywhere(mean, self._start.mean, error, 1),
            "doubt": zero,
            "restricted": np.array(float(not sampling and mean is None)),
        }

    def _condition(self, values: Values, codes: Any) -> _Given:
        observed, variance, squares, freedom = (array[codes] for array in self._groups[:4])
        mean, scale, noise = (values[name][:, None] for name in ("mean", "scale", "noise_variance"))
        ratio = _ratio(values)[:, None]
        shrinkage = _shrinkage(ratio, variance)
        gap, df = mean - observed, None
        if self._separate:
            prior = np.minimum(values["noise_df"], CERTAIN)[:, None]
            df = prior + freedom + (variance < np.inf)
            own = (prior * noise + squares + gap**2 / (ratio + variance)) / df
            scale, noise = scale * np.sqrt(own / noise), own
        return _Given(shrinkage, observed + shrinkage * gap, scale**2 * shrinkage, noise, df)

    def _query(self, inputs: Any, groups: Any, *, noisy: bool) -> Query:
        if noisy and inputs is None and self._known_errors:
            raise InputError(
                "The model was fitted with std_error, so a new row has an error too. Give it as "
                "std_error=, where 0 says that there is none; or ask latent for the true means."
            )
        return broadcast_query(self._labels, groups, inputs, "std_error", read_errors, noisy)

    def _components(self, values: Values, query: Query, cells: np.ndarray) -> Normals:
        given = self._condition(values, query.codes[cells])
        square = given.square + given.shrinkage**2 * values["doubt"][:, None]
        if query.noisy:
            square += query.inputs[cells] ** 2 + (
                given.noise if self._added is None else self._added
            )
        return (
            Normals(given.mean, square)
            if given.df is None
            else Students(given.mean, square, given.df)
        )

    def _pooled(self, values: Values, query: Query, cells: np.ndarray) -> tuple[Array, Array]:
        if self._separate:
            return super()._pooled(values, query, cells)
        observed, variance = (array[query.codes[cells]] for array in self._groups[:2])
        distinct, kind = np.unique(variance, return_inverse=True)
        shrinkage = _shrinkage(_ratio(values), distinct[:, None])
        mean, square = pool_effects(values, shrinkage, observed, kind)
        noise = values["noise_variance"].mean() if self._added is None else self._added
        return mean, square + query.inputs[cells] ** 2 + noise if query.noisy else square

    def _estimates(self, values: Values) -> dict[str, Any]:
        query, cells = self._query(None, None, noisy=False), np.arange(len(self._labels))
        given = self._condition(one_draw(values), cells)
        return {
            "population": symmetric.Normal(values["mean"], values["doubt"]),
            "effects": as_distribution(
                self._components(one_draw(values), query, cells), query.shape
            ),
            "shrinkage": given.shrinkage[0],
            "scale": values["scale"],
            "noise_variance": values["noise_variance"] if self._added is None else self._added,
            "noise_df": values.get("noise_df"),
            "moderated_variance": self._moderate(values) if self._separate else None,
        }

    def _moderate(self, values: Values) -> np.ndarray:
        prior, groups = min(values["noise_df"], CERTAIN), self._groups
        return ((prior * values["noise_variance"] + groups.squares) / (prior + groups.freedom))[:-1]

    def _fill(self, values: Values, random: np.random.Generator) -> dict[str, np.ndarray]:
        mean = Normals(values["mean"], values["doubt"]).draw(random)
        given = self._condition(values | {"mean": mean}, slice(-1))
        found = {name: values[name] for name in self._given if name != "mean"}
        square = given.square
        if given.df is not None:
            inflation = given.df / random.chisquare(given.df)
            found["group_variance"], square = given.noise * inflation, square * inflation
        return found | {"population": mean, "effects": Normals(given.mean, square).draw(random)}

    def _observed(self) -> np.ndarray:
        return self._rows.observed()

    def _log_likelihood(self, drawn: Values, which: np.ndarray, cells: np.ndarray) -> Array:
        place = np.unravel_index(cells, self._rows.y.shape)
        y, errors, _ = jax.tree.map(lambda array: np.asarray(array[place]), self._rows)
        own = np.ix_(which, np.asarray(self._labels.codes[place[0]]))
        if self._known_errors:
            noise = errors**2 + self._added
        else:
            noise = (
                drawn["group_variance"][own] if self._separate else drawn["noise_variance"][own[0]]
            )
        return symmetric.Normal(*np.broadcast_arrays(drawn["effects"][own], noise)).log_prob(y)

    def _append(self, y: Any, groups: Any = None, *, std_error: Any = None, df: Any = None) -> None:
        rows, labels = read_rows(y, groups, std_error, df)
        self._load(self._rows.followed_by(rows), self._labels.followed_by(labels))
