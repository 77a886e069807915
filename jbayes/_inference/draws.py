"""Posterior draws by name, with their diagnostics."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jbayes._display.places import as_labels
from jbayes._display.text import Text, left_out, show, table
from jbayes._inference import diagnostics
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import values_of
from jbayes._runtime.errors import InputError
from jbayes._runtime.extras import import_extra
from jbayes._runtime.precision import for_caller
from jbayes._runtime.trees import Array, Module, in_trace

_MOST_ROWS = 10


def as_seed(key: Any) -> np.random.SeedSequence:
    """The source of all of a run's random numbers, from a JAX key or a whole number."""
    if in_trace():
        raise InputError("Sampling compiles itself, so call it outside jit, vmap and grad.")
    if isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        words = np.asarray(jax.random.key_data(key)) if key.ndim == 0 else np.zeros(0)
    else:
        words = np.asarray(key)
    raw = words.dtype == np.uint32 and words.ndim == 1
    if not raw and not (words.ndim == 0 and words.dtype.kind in "iu" and words >= 0):
        raise InputError("key must be one random key, such as jax.random.key(0), or a seed.")
    return np.random.SeedSequence(list(map(int, words if raw else divmod(int(words), 1 << 32))))


def by_name(spec: Sequence[Any], filled: Sequence[Any]) -> dict[str, Array]:
    """The learned hyperparameters of each term. Those that share a name get their place too."""
    found = []
    for number, (given, values) in enumerate(zip(spec, filled, strict=True)):
        leaves = jax.tree.leaves_with_path(given, is_leaf=is_learned)
        paths = [path for path, leaf in leaves if is_learned(leaf)]
        for path, value in zip(paths, values_of(given, values), strict=True):
            keys = jax.tree_util.keystr(path, simple=True, separator=" ").split()
            name = next(key for key in reversed(keys) if not key.isdigit())
            found.append((name, "_".join([name, str(number), *filter(str.isdigit, keys)]), value))
    shorts, longs = [one[0] for one in found], [one[1] for one in found]
    return {
        short if shorts.count(short) == 1 else long + f"_{k}" * (longs.count(long) > 1): value
        for k, (short, long, value) in enumerate(found)
    }


class Draws(Module):
    """Posterior draws. `draws[name]` has shape (chain, draw, ...), and `dict(draws)` has them all.

    Attributes:
        diverging: (chain, draw): whether the sampler diverged on the way to each draw.
    """

    _draws: dict[str, Array]
    diverging: Array
    _energy: Array

    def __getitem__(self, name: str) -> Array:
        if name not in self._draws:
            raise KeyError(f"There are no draws of {name!r}; the names are {self.keys()}.")
        return for_caller(self._draws[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> list[str]:
        """The names, hyperparameters first."""
        return sorted(self._draws, key=lambda name: (self._draws[name].size, name))

    @property
    def divergences(self) -> int:
        """How many draws diverged."""
        return int(np.asarray(self.diverging).sum())

    def _each(self, statistic: Callable[[np.ndarray], np.ndarray]) -> dict[str, Array]:
        return for_caller({name: statistic(np.asarray(self._draws[name])) for name in self})

    @property
    def r_hat(self) -> dict[str, Array]:
        """Rank-normalised split R-hat, by name. Below 1.01, the chains agree."""
        return self._each(diagnostics.r_hat)

    @property
    def ess(self) -> dict[str, Array]:
        """The bulk effective sample size, by name."""
        return self._each(diagnostics.bulk_ess)

    @property
    def tail_ess(self) -> dict[str, Array]:
        """The effective sample size for the 5% and 95% quantiles, by name."""
        return self._each(diagnostics.tail_ess)

    @property
    def _missing(self) -> int:
        """How many observations were left out."""
        return 0

    def _dimensions(self, name: str) -> dict[str, Any]:
        """The labels along the dimensions of a name after chain and draw, or the first of them."""
        return {}

    def _coordinates(self, name: str) -> dict[str, np.ndarray]:
        """The labels along all of those dimensions. Any that have none are numbered."""
        known, shape = self._dimensions(name), self._draws[name].shape[2:]
        outputs = {"output": known.pop("output")} if "output" in known else {}
        between = list(enumerate(shape))[len(known) : len(shape) - len(outputs)]
        every = known | {f"{name}_dim_{k}": np.arange(size) for k, size in between} | outputs
        return {key: as_labels(labels) for key, labels in every.items()}

    @abc.abstractmethod
    def _observed(self) -> np.ndarray:
        """y as one axis, with NaN wherever it has no likelihood."""

    @abc.abstractmethod
    def _log_likelihood(self, which: np.ndarray, cells: np.ndarray) -> Array:
        """(draws, cells): the log density at positions in y, under draws at flat positions."""

    def to_arviz(self) -> Any:
        """The draws for ArviZ, with named and labelled dimensions.

        That is an `xarray.DataTree` under ArviZ 1, and an `InferenceData` under ArviZ 0. Its groups
        are posterior, sample_stats, observed_data and log_likelihood. The last is computed when it
        is first read, and takes 8 bytes for each draw of each observation.
        """
        arviz, xarray = import_extra("arviz", "arviz"), import_extra("xarray", "arviz")
        from jbayes._inference.pointwise import on_demand

        shape, y = self.diverging.shape, self._observed()
        sampled = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
        seen = {"observation": (cells := np.flatnonzero(y == y))}

        def dataset(arrays: dict[str, tuple[Any, dict[str, np.ndarray]]]) -> Any:
            data = {name: (list(axes), array) for name, (array, axes) in arrays.items()}
            labels = {name: axis for _, axes in arrays.values() for name, axis in axes.items()}
            return xarray.Dataset(data, labels, {"inference_library": "jbayes"})

        drawn = {k: (np.asarray(self._draws[k]), sampled | self._coordinates(k)) for k in self}
        stats = {"diverging": self.diverging, "energy": self._energy}
        pointwise = on_demand(self._log_likelihood, shape, cells)
        groups = {
            "posterior": dataset(drawn),
            "sample_stats": dataset({k: (np.asarray(x), sampled) for k, x in stats.items()}),
            "observed_data": dataset({"y": (y[cells], seen)}),
            "log_likelihood": dataset({"y": (pointwise, sampled | seen)}),
        }
        is_old = arviz.__version__.startswith("0.")
        return arviz.InferenceData(**groups) if is_old else xarray.DataTree.from_dict(groups)

    def summary(self) -> Text:
        """A table of the first few elements of each name, with their diagnostics."""
        rows, notes = [], []
        for name in self:
            draws, axes = np.asarray(self._draws[name]), self._coordinates(name).values()
            for index, _ in zip(np.ndindex(draws.shape[2:]), range(_MOST_ROWS), strict=False):
                series = draws[:, :, *index]
                place = ", ".join(show(axis[k]) for axis, k in zip(axes, index, strict=True))
                figures = series.mean(), series.std(), *np.quantile(series, [0.025, 0.975])
                checks = f"{diagnostics.bulk_ess(series):.0f}", f"{diagnostics.r_hat(series):.3f}"
                rows.append((f"{name}[{place}]" if index else name, *figures, *checks))
            if draws[0, 0].size > _MOST_ROWS:
                notes.append(f"… and {draws[0, 0].size - _MOST_ROWS:,} more of {name}")
        lines = table(("mean", "std", "2.5%", "97.5%", "ess", "r_hat"), rows)
        return Text("\n".join([repr(self), *lines, *notes, *left_out(self._missing)]))

    def __repr__(self) -> str:
        chains, draws = self.diverging.shape
        listed = ", ".join(self.keys())
        return f"Draws({chains} chains × {draws:,} of {listed}; {self.divergences} divergences)"
