"""Rates that are beta-distributed around a population rate."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jbayes._distributions.components import Betas, Components, beta_moments
from jbayes._distributions.counts import BetaBinomials, read_counts, read_trials
from jbayes._distributions.gamma import log_beta_binomial
from jbayes._model import defaults
from jbayes._parameters.learn import as_hyperparameter, is_learned
from jbayes._runtime.errors import InputError, SingularError
from jbayes._runtime.kernel import Mode
from jbayes._runtime.numbers import require
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, namespace, replace
from jbayes._tables.alignment import aligned
from jbayes.conjugate import Beta
from jbayes.hierarchical._front import Hierarchical
from jbayes.hierarchical._hyperprior import best_start, centre_of
from jbayes.hierarchical._labels import Labels, first_labels
from jbayes.hierarchical._model import Query, broadcast_query, require_concrete
from jbayes.hierarchical._problem import CERTAIN, Evidence, Values, pad, room_for
from jbayes.hierarchical._results import as_distribution, one_draw
from jbayes.hierarchical._unknowns import is_left_to_data, positive

# Many groups with small counts have at most this many distinct outcomes.
_FEW = 1024
# How many concentrations the search for a start tries.
_SCAN = 24
# Each outcome takes a dozen log-gammas, so beyond this many a search is worth optimising.
_FEW_TERMS = 64


class _Outcomes(Evidence):
    """The distinct pairs of successes and trials, and how many groups had each."""

    successes: Array
    trials: Array
    count: Array

    @property
    def mode(self) -> Mode:
        return "quick" if len(self.count) <= _FEW_TERMS else "optimised"

    def log_terms(self, mean: Array, concentration: Array) -> Array:
        a, b = mean * concentration, (1 - mean) * concentration
        return self.count * log_beta_binomial(self.successes, self.trials, a, b)

    def log_evidence(self, values: Values) -> Array:
        return self.log_terms(values["mean"], jnp.minimum(values["concentration"], CERTAIN)).sum()

    def describe(self, values: Values) -> Values:
        mean, concentration = values["mean"], jnp.minimum(values["concentration"], CERTAIN)
        worth = self.count * self.trials * (1 + concentration) / (self.trials + concentration)
        scale = jnp.sqrt(mean * (1 - mean) / (1 + values["concentration"]))
        doubt = values["estimated"] * mean * (1 - mean) / (1 + worth.sum())
        return values | {"scale": scale, "doubt": doubt}


class Binomial(Hierarchical):
    """successes ~ Binomial(trials, rate of its group), with rates from a beta distribution.

    Each hyperparameter is a number to hold fixed, left out, a `jb.Learn`, or a NumPyro
    distribution. By default `sample` takes the mean to be uniform, and the rates' standard
    deviation to be uniform between zero and the most that such a mean allows.

    Args:
        successes: (n,) counts. NaN is a missing one.
        trials: One number for all rows, or one for each.
        groups: The label of each row's group. Left out, each row is a group.
        mean: The mean of the rates, a / (a + b).
        concentration: a + b: how many trials the population is worth to each group.

    Example:
        >>> fit = jb.hierarchical.Binomial([1, 9, 4, 16], 20).fit()
        >>> fit.effects.mean.round(2).tolist()
        [0.09, 0.44, 0.22, 0.75]
    """

    _predictor = "trials"
    _stride = 1

    @in_float64
    def __init__(
        self,
        successes: Any,
        trials: Any,
        groups: Any = None,
        *,
        mean: Any = None,
        concentration: Any = None,
    ) -> None:
        require_concrete(successes, trials, groups, mean, concentration)
        given = {"mean": mean, "concentration": concentration}
        self._given = {name: self._read(name, value) for name, value in given.items()}
        self._load(*_read_rows(successes, trials, groups))

    @property
    def _missing(self) -> int:
        return int((self._rows[1] == 0).sum())

    def _read(self, name: str, value: Any) -> Any:
        value = as_hyperparameter(value, name)
        if name == "mean" and is_learned(value):
            return replace(value, high=np.asarray(np.minimum(value.high, 1)))
        if name == "mean":
            require(value < 1, "mean is a rate, so it must lie between 0 and 1.")
        return value

    def _load(self, rows: Array, labels: Labels) -> None:
        self._rows, self._labels = rows, labels
        # One more group, with no trials, stands for every group that has not been seen.
        self._counts = np.stack([np.append(self._labels.total(row), 0) for row in rows])
        if not self._counts[1].any():
            raise InputError(
                "There are no observations: each row is NaN or has no trials. Pass some."
            )
        pairs, count = np.unique(
            self._counts[0, :-1] + 1j * self._counts[1, :-1], return_counts=True
        )
        size = room_for(min(len(self._labels), _FEW) if len(pairs) <= _FEW else len(self._labels))
        self._evidence = self._outcomes = _Outcomes(
            *(pad(size, 0, x) for x in (pairs.real, pairs.imag, count))
        )

    def _require_identified(self, *, sampling: bool) -> None:
        if sampling:  # the default hyperpriors are proper
            return
        successes, trials = self._counts
        free = {name for name, value in self._given.items() if is_left_to_data(value)}
        extreme = ((successes == 0) | (successes == trials)).all()
        if "mean" in free and successes.sum() in (0, trials.sum()):
            cause = f"{'Every' if successes.any() else 'No'} trial succeeded"
            name = " or ".join(sorted(free))
        elif "concentration" in free and extreme:
            name, cause = "concentration", "No group has both a success and a failure"
        elif len(free) == 2 and np.count_nonzero(trials) == 1:
            name, cause = "concentration", "There is only one group"
        else:
            return
        raise SingularError(
            f"{cause}, so no {name} is best. Use sample, or give each such hyperparameter a value "
            "or a hyperprior; if rows share a rate, pass groups=."
        )

    def _scan(self) -> tuple[float, float]:
        """The best mean and concentration on a wide grid."""
        (successes, trials), mean = self._counts, self._given["mean"]
        concentrations = np.geomspace(0.1, 4 * trials.max() * len(trials) ** 0.5, _SCAN)[:, None]
        worth = trials / (trials + concentrations) * (1 + concentrations)
        hits = (worth * successes / np.maximum(trials, 1)).sum(axis=1)
        means, hyperprior = (hits[None] + 0.5) / (worth.sum(axis=1) + 1), None
        if not is_learned(mean):
            means = np.full(means.shape, mean)
        elif (hyperprior := mean.hyperprior) is not None:
            centre = np.clip(centre_of(hyperprior, 0.5), 1e-12, 1 - 1e-12)
            means = np.vstack([means, np.full(_SCAN, centre)])
        terms = self._outcomes.log_terms(means[..., None], concentrations)
        best = best_start(hyperprior, means, terms.sum(axis=-1))
        return means[best], concentrations[best[1], 0]

    def _spec(self, *, sampling: bool) -> Values:
        trials, given = self._counts[1], self._given
        if not any(map(is_learned, given.values())):  # so there is no start to look for
            return given | {"estimated": np.zeros(())}
        mean, concentration = self._scan()
        reliable = trials / (trials + concentration)
        worth = reliable.sum() * (1 + concentration)
        flat, falling = (defaults.RATE, defaults.CONCENTRATION) if sampling else (None, None)
        return {
            "mean": positive(given["mean"], mean, 1 + mean * (1 - mean) * worth, flat),
            "concentration": positive(
                given["concentration"], concentration, 1 + reliable @ reliable / 2, falling, -2
            ),
            "estimated": np.array(float(not sampling and is_left_to_data(given["mean"]))),
        }

    def _holding(self, held: Values, old: Self) -> Values:
        return held | {"mean": self._spec(sampling=False)["mean"]}

    def _condition(self, values: Values, codes: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """a and b of each group's rate, and its shrinkage, with axes (draw, group)."""
        (successes, trials), mean = self._counts[:, codes], values["mean"][:, None]
        concentration = np.minimum(values["concentration"], CERTAIN)[:, None]
        a, b = mean * concentration + successes, (1 - mean) * concentration + (trials - successes)
        shrinkage = concentration / (concentration + trials)
        if values["doubt"].any():
            # The beta distribution that also has the variance due to an estimated mean.
            extra = shrinkage**2 * values["doubt"][:, None] * (1 - 1 / (1 + a + b))
            rate, variance = beta_moments(a, b)
            total = rate * (b / (a + b)) / (variance + extra) - 1
            total = np.maximum(total, 0.5 / (1 / (a + b) + extra / (rate * b / (a + b))))
            a, b = a / (a + b) * total, b / (a + b) * total
        return a, b, shrinkage

    def _query(self, inputs: Any, groups: Any, *, noisy: bool) -> Query:
        trials = 1 if inputs is None else inputs
        return broadcast_query(self._labels, groups, trials, "trials", read_trials, noisy)

    def _components(self, values: Values, query: Query, cells: np.ndarray) -> Components:
        a, b, _ = self._condition(values, query.codes[cells])
        return BetaBinomials(query.inputs[cells], a, b) if query.noisy else Betas(a, b)

    def _estimates(self, values: Values) -> dict[str, Any]:
        a, b, shrinkage = self._condition(one_draw(values), slice(-1))
        certain = one_draw(values | {"concentration": np.inf})
        return {
            "population": as_distribution(Betas(*self._condition(certain, [-1])[:2]), ()),
            "effects": as_distribution(Betas(a, b), a.shape[1:]),
            "shrinkage": shrinkage[0],
            "scale": values["scale"],
            "concentration": values["concentration"],
        }

    def _fill(self, values: Values, random: np.random.Generator) -> dict[str, np.ndarray]:
        effects = random.beta(*self._condition(values, slice(-1))[:2])
        found = {name: values[name] for name in ("scale", "concentration")}
        return found | {"population": values["mean"], "effects": effects}

    def _observed(self) -> np.ndarray:
        successes, trials = np.asarray(self._rows)
        return np.where(trials > 0, successes, np.nan)

    def _log_likelihood(self, drawn: Values, which: np.ndarray, cells: np.ndarray) -> Array:
        rates = drawn["effects"][np.ix_(which, np.asarray(self._labels.codes[cells]))]
        return Beta.log_likelihood(rates, *np.asarray(self._rows[:, cells]))

    def _append(self, successes: Any, trials: Any, groups: Any = None) -> None:
        rows, more = _read_rows(successes, trials, groups)
        labels = self._labels.followed_by(more)
        self._load(namespace(self._rows, rows).hstack([self._rows, rows]), labels)


def _read_rows(successes: Any, trials: Any, groups: Any) -> tuple[Array, Labels]:
    successes, trials, groups = given = aligned(successes=successes, trials=trials, groups=groups)
    counts = read_counts(successes, trials)
    rows = namespace(*counts).stack(counts)
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"successes has shape {rows.shape[1:]}, but must be (n,) and not empty.")
    return rows, Labels(groups, rows.shape[1], first_labels(*given))
