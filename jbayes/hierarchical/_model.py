"""What every hierarchical model can do."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jbayes._display.places import Legend, Places, labelled
from jbayes._distributions.components import Components, pool_moments
from jbayes._distributions.elementwise import broadcast
from jbayes._inference.draws import as_seed
from jbayes._inference.nuts import run_nuts
from jbayes._runtime.device import require_room_for_results
from jbayes._runtime.errors import ConvergenceWarning, InputError, warn
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import in_float64
from jbayes._runtime.threads import run_together
from jbayes._runtime.trees import Array, in_trace, is_traced, replace, to_numpy
from jbayes.hierarchical._labels import Labels, read_labels
from jbayes.hierarchical._problem import Evidence, Optimum, Problem, Values, optimise, unknowns
from jbayes.hierarchical._results import Draws, Fit

# Draws of the effects are made this many numbers at a time, which stay in the cache.
_CHUNK = 1 << 17


class Query(NamedTuple):
    """Where to predict. Each array has an entry, or a row, for each element of the result."""

    shape: tuple[int, ...]
    codes: np.ndarray
    inputs: Any  # standard errors, numbers of trials or points, as the model needs
    noisy: bool
    places: Places | None = None


@jax.jit
def _log_evidence(evidence: Evidence, values: Values) -> Array:
    return evidence.log_evidence(values)


def require_concrete(*data: Any) -> None:
    """Refuse traced data: grouping it needs its values."""
    if is_traced(data):
        raise InputError(
            "A hierarchical model sorts its data into groups, so build it outside jit, vmap and "
            "grad. Its log_evidence method works inside them."
        )


class Model(abc.ABC):
    """Grouped data, and what is known of the hyperparameters."""

    # The one argument of `predict`, besides groups, that this kind of model takes.
    _predictor: ClassVar[str]
    # Transitions between kept draws. While they are cheap, two make draws nearly independent.
    _stride = 2

    _labels: Labels
    _evidence: Evidence
    _given: dict[str, Any]
    # Takes in further rows, given as the constructor took them.
    _append: Callable[..., None]

    @property
    def labels(self) -> np.ndarray:
        """The label of each group, in the order of `effects`."""
        return self._labels.distinct

    @property
    @abc.abstractmethod
    def _missing(self) -> int:
        """How many observations were left out."""

    @abc.abstractmethod
    def _read(self, name: str, value: Any) -> Any:
        """A hyperparameter as the user gave it, checked."""

    @abc.abstractmethod
    def _spec(self, *, sampling: bool) -> Values:
        """The hyperparameters in the form that the evidence takes, each fixed or an `Unknown`."""

    @abc.abstractmethod
    def _holding(self, held: Values, old: Self) -> Values:
        """A spec with the hyperparameters that were fitted to `old`. The population stays free."""

    @abc.abstractmethod
    def _query(self, inputs: Any, groups: Any, *, noisy: bool) -> Query: ...

    @abc.abstractmethod
    def _components(self, values: Values, query: Query, cells: np.ndarray) -> Components:
        """The distribution of some elements of a query, under each of several draws."""

    def _pooled(self, values: Values, query: Query, cells: np.ndarray) -> tuple[Array, Array]:
        """The mean and variance of the mixture of those."""
        return pool_moments(*self._components(values, query, cells).moments())

    @abc.abstractmethod
    def _estimates(self, values: Values) -> dict[str, Any]:
        """The fields of a `Fit`."""

    @abc.abstractmethod
    def _fill(self, values: Values, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Exact draws of everything, given some draws of the hyperparameters."""

    def _dimensions(self, name: str) -> dict[str, Any]:
        """The labels along the dimensions of an estimate or a hyperparameter."""
        return {"group": self.labels} if name in ("effects", "group_variance") else {}

    def _extended(self, *data: Any, **named: Any) -> Self:
        """This model with more rows."""
        model = replace(self)
        model._append(*data, **named)
        return model

    @property
    def _draws_at_once(self) -> int:
        return max(_CHUNK // len(self._labels), 1)

    def _maximise(self, spec: Values) -> Optimum:
        problem = Problem(self._evidence, spec)
        return jax.device_get(optimise(problem))

    def _fit(self, spec: Values) -> Fit:
        optimum = self._maximise(spec)
        estimates = self._estimates(optimum.described)
        for name in ("population", "effects"):
            estimates[name] = estimates[name]._at(self._places(name))
        return Fit(self, optimum, **estimates)

    def _places(self, name: str) -> Places | None:
        legend, labels = Legend(quantity=name.removesuffix("s")), self._dimensions(name)
        return labelled(legend, **labels) if labels else None

    @in_float64
    def fit(self) -> Fit:
        """Empirical Bayes: learn the hyperparameters by the evidence, then hold them fixed.

        With flat population weights, the evidence is the restricted likelihood (REML). A
        hyperparameter given as a NumPyro distribution goes to its posterior mode.
        """
        fit = self._fit(self._spec(sampling=False))
        if not fit.converged:
            warn(
                "The search for hyperparameters stopped before it reached an optimum, and "
                "fit.converged is False. Fix some of them, give them hyperpriors, or use sample.",
                ConvergenceWarning,
            )
        return fit

    @in_float64
    def sample(self, key: Any, *, chains: int = 4, draws: int = 1000) -> Draws:
        """Full Bayes: NUTS over the hyperparameters, then exact draws of the effects.

        Args:
            key: A JAX random key, or a seed. The same key gives the same draws.
            chains: How many independent chains to run.
            draws: How many draws to keep from each chain, after a warm-up.
        """
        chains, draws = as_count(chains, "chains", least=1), as_count(draws, "draws", least=1)
        subject = f"{chains * draws:,} draws of {len(self._labels):,} groups' effects"
        floats = chains * draws * len(self._labels)
        require_room_for_results(floats, subject, "ask for fewer, or use fit")
        seed, *seeds = as_seed(key).spawn(1 + chains)
        problem = Problem(self._evidence, self._spec(sampling=True))
        spread = problem.information**-0.5
        run, complaint = run_nuts(
            seed, problem, spread, chains=chains, draws=draws, stride=self._stride
        )
        if complaint:
            warn(complaint, ConvergenceWarning)
        named = self._complete(run.values, seeds, draws)
        return Draws(_draws=named, diverging=run.diverging, _model=self, _values=run.values)

    def _complete(self, values: Values, seeds: list[Any], draws: int) -> dict[str, np.ndarray]:
        step = self._draws_at_once
        results: dict[str, np.ndarray] = {}

        def complete(chain: int) -> None:
            random = np.random.Generator(np.random.SFC64(seeds[chain]))
            for part in (slice(start, start + step) for start in range(0, draws, step)):
                found = self._fill(jax.tree.map(lambda x, p=part: x[chain, p], values), random)
                for name, array in found.items():
                    if name not in results:
                        results.setdefault(name, np.empty((len(seeds), draws, *array.shape[1:])))
                    results[name][chain, part] = array

        run_together([functools.partial(complete, chain) for chain in range(len(seeds))])
        return results

    @in_float64
    def log_evidence(self, **hyperparameters: Any) -> Array:
        """log p(data | hyperparameters), with the effects integrated out, for `numpyro.factor`.

        It works under `jit`, `vmap` and `grad`. Give a value for each hyperparameter that the
        model does not hold fixed; a flat population stays integrated out.
        """
        model = replace(self)
        for name in hyperparameters.keys() - self._given.keys():
            raise InputError(f"This model has no {name}; it has {', '.join(self._given)}.")
        model._given = self._given | {k: self._read(k, v) for k, v in hyperparameters.items()}
        spec = model._spec(sampling=False)
        if missing := [name for name, value in spec.items() if unknowns(value)]:
            names = " and ".join(missing).replace("root", "scale").replace("priors", "the prior")
            raise InputError(f"log_evidence needs a value for {names}.")
        if self._evidence.takes_numpy and not in_trace() and not is_traced(spec):
            with np.errstate(all="ignore"):
                return np.asarray(self._evidence.log_evidence(to_numpy(spec)))
        return _log_evidence(self._evidence, spec)

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled with x64 off, rows that are on a device would be rounded to float32.
        rows = vars(self).keys() & {"_rows", "_X", "_y"}
        return vars(self) | {name: jax.device_get(getattr(self, name)) for name in rows}

    def __repr__(self) -> str:
        rows = len(self._labels.codes)
        return f"hierarchical.{type(self).__name__}({rows:,} rows in {len(self._labels):,} groups)"


def broadcast_query(
    labels: Labels, groups: Any, inputs: np.ndarray, name: str, noisy: bool
) -> Query:
    """A query with one number for each group. Left out, the groups are the fitted ones."""
    codes = np.arange(len(labels)) if groups is None else labels.find(groups)
    try:
        codes, inputs = broadcast(codes, inputs if inputs.ndim else np.full(codes.shape, inputs))
    except ValueError:
        raise InputError(
            f"{name} has shape {inputs.shape} but there are {codes.size} groups to predict; pass "
            "one value for all, or one for each."
        ) from None
    asked = labels.distinct if groups is None else read_labels(groups)
    at = labelled(group=asked) if asked.ndim and asked.shape == codes.shape else None
    return Query(codes.shape, codes.ravel(), inputs.ravel(), noisy, at)
