"""What `fit` and `sample` return."""

import functools
import operator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jbayes._display.places import lay_out
from jbayes._display.plots import forest
from jbayes._display.selection import Selection
from jbayes._display.text import Text, left_out, table
from jbayes._distributions import symmetric
from jbayes._distributions.components import Betas, Components, Normals, Students
from jbayes._distributions.counts import BetaBinomial, BetaBinomials
from jbayes._distributions.mixture import Mixture, spaced
from jbayes._distributions.student import StudentT
from jbayes._distributions.symmetric import as_probability
from jbayes._inference import draws
from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, Module
from jbayes.conjugate import Beta
from jbayes.hierarchical._model import Model, Query
from jbayes.hierarchical._problem import Optimum, Values

_FAMILIES = {
    Normals: symmetric.Normal,
    Students: StudentT,
    Betas: Beta,
    BetaBinomials: BetaBinomial,
}
# The most moments, of one element under one draw, to hold at once.
_BLOCK = 1 << 22
_CELLS_AT_ONCE = 1024
_MOST_ROWS = 12


def as_distribution(components: Components, shape: tuple[int, ...]) -> Any:
    """The public form of a mixture with one component."""
    fields = (field[0].reshape(shape) for field in vars(components).values())
    return _FAMILIES[type(components)](*fields)


def one_draw(values: Values) -> Values:
    return jax.tree.map(lambda value: np.asarray(value)[None], values)


class _Predicts(Module):
    _model: eqx.AbstractVar[Model]

    def _distribution(self, query: Query) -> Any:
        raise NotImplementedError

    def _ask(self, groups: Any, noisy: bool, **inputs: Any) -> Any:
        wanted = self._model._predictor
        for name in (name for name, value in inputs.items() if value is not None):
            if name != wanted:
                raise InputError(
                    f"hierarchical.{type(self._model).__name__} has no use for {name}; it predicts "
                    f"from groups= and {wanted}=."
                )
        query = self._model._query(inputs.get(wanted), groups, noisy=noisy)
        return self._distribution(query)._at(query.places)

    @property
    def labels(self) -> np.ndarray:
        """The label of each group, in the order of the effects."""
        return self._model.labels

    @in_float64
    def predict(
        self, X: Any = None, *, groups: Any = None, std_error: Any = None, trials: Any = None
    ) -> Any:
        """The distribution of a new observation in each of `groups`, seen before or not.

        Args:
            X: For `Regression`: points, or a `jb.Grid`.
            groups: One label, or one for each row. Left out, `Regression` predicts for a new
                group, and the other models for each fitted group.
            std_error: For `Normal`: the known error of the new observations. A model whose rows
                had known errors needs it, and 0 says that there is none.
            trials: For `Binomial`: the number of further trials. Left out, 1.
        """
        return self._ask(groups, True, X=X, std_error=std_error, trials=trials)

    @in_float64
    def latent(self, X: Any = None, *, groups: Any = None) -> Any:
        """The distribution of each group's true mean, rate or curve: `predict` without noise."""
        return self._ask(groups, False, X=X)


class Fit(_Predicts):
    """A hierarchical model at its best hyperparameters. What a model lacks is None.

    Attributes:
        population: The distribution of the population's mean, mean rate or weights.
        effects: The distribution of each group's own mean, rate or coefficients.
        shrinkage: From 0 to 1: how far each effect relies on the population, not on its own rows.
        scale: The standard deviation of the effects.
        correlation: The correlation matrix of a group's coefficients.
        noise_variance: The variance within a group; with one for each group, the common value.
        noise_df: How many observations the common noise variance is worth to each group.
        moderated_variance: The variance within each group, shrunk towards the common one. It
            ignores the group's mean, so it can be the denominator of a moderated t statistic.
        concentration: a + b of the beta distribution of the rates.
        prior: The population's prior for each term, with learned values filled in.
    """

    _model: Model = eqx.field(static=True)
    _optimum: Optimum
    population: Any
    effects: Any
    shrinkage: Array
    scale: Array
    correlation: Array | None = None
    noise_variance: Array | None = None
    noise_df: Array | None = None
    moderated_variance: Array | None = None
    concentration: Array | None = None
    prior: Any = None

    @property
    def log_evidence(self) -> Array:
        """log p(data | hyperparameters), with flat weights integrated out and no hyperprior."""
        return self._optimum.log_evidence

    @property
    def converged(self) -> Array:
        """Whether the search reached an optimum."""
        return self._optimum.converged

    def _distribution(self, query: Query) -> Any:
        values, cells = one_draw(self._optimum.described), np.arange(len(query.codes))
        return as_distribution(self._model._components(values, query, cells), query.shape)

    @in_float64
    def update(self, *data: Any, **named: Any) -> "Fit":
        """The fit after more rows, given as the model took them.

        The population and the effects learn from them; the scale and the like are held.
        """
        model = self._model._extended(*data, **named)
        return fit_under(model, model._holding(jax.device_get(self._optimum.held), self._model))

    def _notes(self) -> list[str]:
        scale, notes = np.asarray(self.scale), []
        if not scale.all():
            which = f" of coefficient {np.flatnonzero(scale == 0)[0]}" if scale.size > 1 else ""
            notes.append(
                f"The scale{which} is zero: the groups differ no more than noise would make them, "
                "so all share the population's value. sample() weighs larger scales too."
            )
        if self.correlation is not None and np.linalg.eigvalsh(self.correlation)[0] < 1e-9:
            notes.append(
                "The coefficients are perfectly correlated: the data cannot separate them."
            )
        if self.noise_df is not None and np.isinf(self.noise_df):
            notes.append("The groups' noise variances differ no more than chance would make them.")
        notes += left_out(self._model._missing)
        return notes + ([] if self.converged else ["The search did not converge."])

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw each group's effect with its interval, and return the matplotlib axes.

        This is `fit.effects.plot`, with a line at the population's mean if that is one number.
        """
        return _beside_population(self.effects.plot(ax, **options), self.population.mean)

    def _named(self, name: str, *arrays: Array) -> list[tuple[Any, ...]]:
        """A row for each of the first few elements of an estimate, labelled."""
        axes = list(self._model._dimensions(name).values())
        cells = [k for k in np.ndindex(np.shape(arrays[0])) if len(k) < 2 or k[0] < k[1]]
        rows: list[tuple[Any, ...]] = []
        for index in cells[:_MOST_ROWS]:
            place = ", ".join(axis[k] for axis, k in zip(axes, index, strict=True))
            figures = [f"{np.asarray(array)[index]:.6g}" for array in arrays]
            rows.append((f"{name}[{place}]" if index else name, *[*figures, ""][:2]))
        return rows + [(f"… and {len(cells) - len(rows):,} more", "", "")] * (
            len(cells) > len(rows)
        )

    def summary(self) -> Text:
        """The hyperparameters and the population, with any boundary estimate in plain words."""
        rows = self._named("population", self.population.mean, self.population.std)
        for name in ("scale", "correlation", "noise_variance", "noise_df", "concentration"):
            rows += [] if (value := getattr(self, name)) is None else self._named(name, value)
        lines = table(("estimate", "std"), rows + self._named("log_evidence", self.log_evidence))
        return Text("\n".join([f"Fit of {self._model}", *map(str.rstrip, lines), *self._notes()]))

    def __repr__(self) -> str:
        return self.summary()


def fit_under(model: Model, spec: Values) -> Fit:
    """The fit at the best values of the unknowns in `spec`."""
    optimum = model._maximise(spec)
    estimates = model._estimates(optimum.described)
    for name in ("population", "effects"):
        estimates[name] = estimates[name]._at(model._places(name))
    return Fit(model, optimum, **estimates)


def _beside_population(axes: Any, mean: Array) -> Any:
    if np.ndim(mean) == 0:
        axes.axvline(float(mean), color="grey", linestyle=":", linewidth=1, zorder=0)
    return axes


class _Drawn(NamedTuple):
    """Draws of shape (chain, draw, ...), with the parts of a distribution that bars need."""

    values: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(axis=(0, 1))

    def _part(self, index: tuple[Any, ...]) -> "_Drawn":
        return _Drawn(self.values[:, :, *index])

    def interval(self, mass: float) -> np.ndarray:
        return np.quantile(self.values, [(1 - mass) / 2, (1 + mass) / 2], axis=(0, 1))


class Draws(draws.Draws, _Predicts):
    """Draws of "population", "scale", "effects" and the model's other hyperparameters.

    Predictions mix, over the draws of the hyperparameters, the exact distributions given them.
    """

    _model: Model = eqx.field(static=True)
    _values: Values
    _hidden: Values

    @property
    def _missing(self) -> int:
        return self._model._missing

    def _dimensions(self, name: str) -> dict[str, Any]:
        return self._model._dimensions(name)

    def _in_one_chain(self, values: Values) -> Values:
        count = self.diverging.size
        return jax.tree.map(lambda x: np.asarray(x).reshape(count, *x.shape[2:]), values)

    def _observed(self) -> np.ndarray:
        return self._model._observed()

    def _log_likelihood(self, which: np.ndarray, cells: np.ndarray) -> Array:
        drawn = self._in_one_chain(self._draws | self._hidden)
        return self._model._log_likelihood(drawn, which, cells)

    def plot(self, ax: Any = None, *, mass: float = 0.95, at: Any = None, **style: Any) -> Any:
        """Draw each group's effect with its central interval, and return the matplotlib axes."""
        effects = np.asarray(self._draws["effects"])
        layout = lay_out(self._model._places("effects"), effects.shape[2:])
        chosen = Selection.of(layout, effects.shape[2:], at or {})
        axes = forest(_Drawn(effects), chosen, ax, float(as_probability(mass, "mass")), **style)
        return _beside_population(axes, np.asarray(self._draws["population"]).mean(axis=(0, 1)))

    def _distribution(self, query: Query) -> Mixture:
        count, cells = self.diverging.size, np.arange(len(query.codes))
        values = self._in_one_chain(self._values)
        moments, step = np.empty((2, len(cells))), max(_BLOCK // count, 1)
        for part in (cells[start : start + step] for start in range(0, len(cells), step)):
            moments[:, part] = self._model._pooled(values, query, part)
        thinned = jax.tree.map(operator.itemgetter(spaced(count)), values)
        components = functools.partial(self._model._components, thinned, query)
        mean, variance = moments.reshape(2, *query.shape)
        counts = query.noisy and self._model._predictor == "trials"
        return Mixture(mean, variance, components, _CELLS_AT_ONCE, counts)

    def __repr__(self) -> str:
        return draws.Draws.__repr__(self)
