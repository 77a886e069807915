"""The beta-binomial distribution, and mixtures of it."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jbayes._distributions.components import Components, beta_moments
from jbayes._distributions.elementwise import elementwise
from jbayes._distributions.gamma import log_beta_binomial
from jbayes._distributions.skewed import Skewed, take
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import in_row, require
from jbayes._runtime.placement import as_data
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, namespace

A = TypeVar("A", jax.Array, np.ndarray)

# The most probabilities to tabulate at once.
_TABLE = 1 << 20
# Sums of probabilities that differ by less than this count as equal.
_ROUNDING = 1e-12


def read_trials(trials: Any) -> Array:
    """Numbers of trials, checked. NaN stands for none."""
    trials = as_data(trials, "trials")
    trials = namespace(trials).where(trials == trials, trials, 0)
    _require_whole(trials, "trials")
    return trials


def read_counts(successes: Any, trials: Any) -> tuple[Array, Array]:
    """Successes and trials of one shape, checked. A pair with a NaN becomes 0 of 0."""
    successes, trials = as_data(successes, "successes"), as_data(trials, "trials")
    try:
        successes, trials = namespace(successes, trials).broadcast_arrays(successes, trials)
    except ValueError:
        raise InputError(
            f"successes has shape {successes.shape} but trials has {trials.shape}; pass one "
            "number of trials for all, or one for each."
        ) from None
    xp = namespace(successes, trials)
    absent = xp.isnan(successes + trials)
    successes, trials = xp.where(absent, 0, successes), read_trials(xp.where(absent, 0, trials))
    _require_whole(successes, "successes")
    require(
        successes <= trials, f"successes exceeds trials{in_row(successes > trials)}; swap them?"
    )
    return successes, trials


def _is_whole(counts: Array) -> Array:
    return (counts < np.inf) & (counts == abs(namespace(counts).rint(counts)))


def _require_whole(counts: Array, name: str) -> None:
    bad = ~_is_whole(counts)
    require(~bad, f"{name} must be whole numbers, zero or more, and is not{in_row(bad)}.")


def _count_moments(trials: A, a: A, b: A) -> tuple[A, A]:
    mean, variance = beta_moments(a, b)
    return trials * mean, trials * variance * (a + b + trials)


def _log_mass(value: Array, trials: Array, a: Array, b: Array) -> Array:
    xp = namespace(value)
    possible = (value >= 0) & (value <= trials) & (value == value.round())
    found = log_beta_binomial(xp.where(possible, value, 0), trials, a, b)
    return xp.where(possible, found, xp.where(xp.isnan(value), xp.nan, -xp.inf))


_moments, _log_prob = elementwise(_count_moments), elementwise(_log_mass)


@dataclasses.dataclass
class BetaBinomials(Components):
    """Beta-binomial components. Tail areas cost time in proportion to the number of trials."""

    trials: np.ndarray
    a: np.ndarray
    b: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return _count_moments(self.trials, self.a, self.b)

    def _log_densities(self, value: np.ndarray) -> np.ndarray:
        return np.asarray(_log_mass(value, self.trials, self.a, self.b))

    def _tables(self) -> Iterator[tuple[np.ndarray, Any]]:
        """Sets of cells with equally many trials, and the probability of each count in each."""
        order = np.argsort(self.trials[0], kind="stable")
        for cells in np.split(order, np.flatnonzero(np.diff(self.trials[0, order])) + 1):
            trials = int(self.trials[0, cells[0]])
            step = max(_TABLE // (len(self.a) * (trials + 1)), 1)
            for part in np.split(cells, range(step, len(cells), step)):
                pairs = zip(*(_batches(x[:, part], trials) for x in (self.a, self.b)), strict=True)
                yield part, sum(_table(trials, a, b) for a, b in pairs) / len(self.a)

    def tail(self, value: np.ndarray, upper: bool) -> np.ndarray:
        found = np.empty(len(value))
        for cells, table in self._tables():
            above = np.arange(table.shape[1]) > value[cells, None]
            found[cells] = np.where(above == upper, table, 0).sum(axis=1)
        return np.where(np.isnan(value), np.nan, np.minimum(found, 1))

    def quantile(self, p: np.ndarray) -> np.ndarray:
        found = np.empty(len(p))
        for cells, table in self._tables():
            found[cells] = (table.cumsum(axis=1) < p[cells, None] * (1 - _ROUNDING)).sum(axis=1)
        return np.where(p == 1, self.trials[0], np.minimum(found, self.trials[0]))

    def interval(self, mass: np.ndarray) -> np.ndarray:
        """The fewest counts, likeliest first, that together have at least `mass`."""
        ends = np.empty((2, len(mass)))
        for cells, table in self._tables():
            counts = np.arange(table.shape[1])
            off_centre = abs(counts - (table @ counts)[:, None])
            order = np.lexsort((off_centre, -np.log(table).round(9)))
            ranked = np.take_along_axis(table, order, axis=1)
            kept = ranked.cumsum(axis=1) - ranked < mass[cells, None] - _ROUNDING
            kept |= (counts == 0) | (mass[cells, None] == 1)
            low, high = np.where(kept, order, np.inf).min(axis=1), (kept * order).max(axis=1)
            if (high - low >= kept.sum(axis=1)).any():
                raise InputError(
                    "The likeliest counts are at both extremes, so they are not one interval. "
                    "Use quantile for a central interval."
                )
            ends[:, cells] = low, high
        return ends


def _batches(array: np.ndarray, trials: int) -> list[np.ndarray]:
    step = max(_TABLE // (array.shape[1] * (trials + 1)), 1)
    return np.split(array, range(step, len(array), step))


def _table(trials: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The probabilities of 0 … trials, from the ratios of neighbours, summed over components."""
    k = np.arange(float(trials))
    ratios = (trials - k) / (k + 1) * (a[..., None] + k) / (b[..., None] + (trials - 1 - k))
    logs = np.concatenate([np.zeros((*a.shape, 1)), np.log(ratios).cumsum(axis=-1)], axis=-1)
    table = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return (table / table.sum(axis=-1, keepdims=True)).sum(axis=0)


class BetaBinomial(Skewed):
    """The number of successes in `trials`, at a rate that is Beta(a, b)."""

    trials: Array
    a: Array
    b: Array

    _per_element = _shown = ("trials", "a", "b")
    _discrete = True

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.trials.shape, self.a.shape, self.b.shape)

    def _moments(self) -> tuple[Array, Array]:
        return _moments(self.trials, self.a, self.b)

    def _cells(self, cells: np.ndarray) -> BetaBinomials:
        return BetaBinomials(
            *(x[None] for x in take(self.shape, cells, self.trials, self.a, self.b))
        )

    @in_float64
    def log_prob(self, value: Any) -> Array:
        """The log probability of exactly `value` successes."""
        return _log_prob(as_data(self._given(value, "value"), "value"), self.trials, self.a, self.b)
