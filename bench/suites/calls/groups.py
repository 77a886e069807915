"""Hierarchical models and their draws."""

import copy
import functools
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench.suites.calls.interfaces import drawn
from bench.suites.calls.problems import moments
from bench.suites.calls.table import Lazy, Pair, jb, nothing, sm, special, stats, timed

_az, _optimize = Lazy("arviz"), Lazy("scipy.optimize")
_FEW, _MANY, _TENFOLD = 13, 503, (10_007, 100_003)


class _Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    group: np.ndarray


def _data(groups: int) -> _Data:
    """Groups of very unequal sizes."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), 1 + rng.geometric(0.15, groups))
    x, noise = rng.normal(size=(2, len(group)))
    return _Data(x, 5 + 2 * rng.normal(size=groups)[group] + x + noise, group)


def _counts(groups: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    trials = 5 + rng.geometric(0.03, groups)
    return rng.binomial(trials, rng.beta(3, 7, groups)), trials


def _model(kind: str, groups: int) -> Any:
    """A call that builds the model."""
    (x, y, group), constant = _data(groups), jb.basis.Constant()
    if kind == "Binomial":
        return partial(jb.hierarchical.Binomial, *_counts(groups))
    if kind == "Normal":
        return partial(jb.hierarchical.Normal, y, groups=group)
    line = constant + jb.basis.Linear()
    return partial(jb.hierarchical.Regression, x, y, line, groups=group, varying=constant)


def _mixed(kind: str, groups: int) -> Any:
    x, y, group = _data(groups)
    return partial(sm.MixedLM, y, sm.add_constant(x)[:, : 1 + (kind == "Regression")], group)


def _build(kind: str, groups: int) -> Pair:
    return Pair(_model(kind, groups), _mixed(kind, groups), nothing)


def _fit(kind: str, groups: int) -> Pair:
    ours, theirs = _model(kind, groups), _mixed(kind, groups)
    return Pair(
        lambda: ours().fit(),
        lambda: theirs().fit(),
        lambda fit: (fit.population.mean, fit.noise_variance),
        lambda found: (found.fe_params, found.scale),
    )


def _evidence(kind: str, groups: int) -> Pair:
    ours, theirs = _model(kind, groups)(), _mixed(kind, groups)()
    found = theirs.fit()
    scale = np.sqrt(found.cov_re[0, 0])
    return Pair(
        lambda: ours.log_evidence(scale=scale, noise_variance=found.scale),
        lambda: theirs.loglike(found.params_object),
    )


for _kind in ("Normal", "Regression"):
    _head, _sizes = f"hierarchical.{_kind}", [_FEW, _MANY]
    timed(_head, "statsmodels", [_MANY])(partial(_build, _kind))
    timed(f"{_head}.fit", "statsmodels", _sizes, tolerance=1e-3, tenfold=_TENFOLD)(
        partial(_fit, _kind)
    )
    timed(f"{_head}.log_evidence", "statsmodels", [_MANY])(partial(_evidence, _kind))


def _beta_binomial(successes: np.ndarray, trials: np.ndarray, mean: float, size: float) -> float:
    return stats.betabinom.logpmf(successes, trials, mean * size, (1 - mean) * size).sum()


@timed("hierarchical.Binomial.fit", "SciPy", [_FEW, _MANY], tolerance=1e-3)
def _rates(groups: int) -> Pair:
    ours, counts = _model("Binomial", groups), _counts(groups)

    def loss(point: np.ndarray) -> float:
        return -_beta_binomial(*counts, special.expit(point[0]), np.exp(point[1]))

    return Pair(
        lambda: ours().fit().log_evidence,
        lambda: -_optimize.minimize(loss, [0, 1], method="L-BFGS-B").fun,
    )


@timed("hierarchical.Binomial.log_evidence", "SciPy", [_MANY])
def _rates_evidence(groups: int) -> Pair:
    ours, counts = _model("Binomial", groups)(), _counts(groups)
    return Pair(
        lambda: ours.log_evidence(mean=0.3, concentration=9.0),
        lambda: _beta_binomial(*counts, 0.3, 9.0),
    )


def _sample(kind: str, groups: int) -> Pair:
    model = _model(kind, groups)()
    return Pair(lambda: model.sample(0)["effects"])


for _kind in ("Binomial", "Regression"):
    timed(f"hierarchical.{_kind}.sample", None, [_FEW])(partial(_sample, _kind))


@functools.cache
def _fits(groups: int) -> tuple[Any, Any]:
    return _model("Normal", groups)().fit(), _mixed("Normal", groups)().fit()


def _effects(method: str, groups: int) -> Pair:
    (fit, found), labels = _fits(groups), np.arange(groups)

    def theirs() -> np.ndarray:
        # A copy has not yet worked them out.
        return found.fe_params + np.ravel(list(copy.copy(found).random_effects.values()))

    return Pair(lambda: getattr(fit, method)(groups=labels).mean, theirs)


for _method in ("latent", "predict"):
    timed(f"hierarchical.Fit.{_method}", "statsmodels", [_MANY], tolerance=1e-3)(
        partial(_effects, _method)
    )


@timed("hierarchical.Fit.update", "statsmodels", [_FEW, _MANY])
def _fit_update(groups: int) -> Pair:
    """The peer cannot add rows, so it fits them all again."""
    (fit, _), (_, y, group) = _fits(groups), _data(groups)
    both = np.r_[y, y[::7]], np.ones(len(y) + len(y[::7])), np.r_[group, group[::7]]
    return Pair(
        lambda: fit.update(y[::7], groups=group[::7]), lambda: sm.MixedLM(*both).fit(), nothing
    )


def _bars(effects: Any) -> Any:
    mean, std = moments(effects)
    return drawn(
        lambda ax: ax.errorbar(mean, list(map(str, range(len(mean)))), xerr=2 * std, fmt="o")
    )


@timed("hierarchical.Fit.plot", "matplotlib", [_FEW])
def _fit_plot(groups: int) -> Pair:
    fit = _fits(groups)[0]
    return Pair(drawn(fit.plot), _bars(fit.effects), nothing)


@functools.cache
def _draws(groups: int) -> Any:
    return _model("Normal", groups)().sample(0)


def _as_arviz(draws: Any) -> Any:
    groups = {"posterior": dict(draws), "sample_stats": {"diverging": draws.diverging}}
    labels = {
        "dims": {"effects": ["group"]},
        "coords": {"group": np.arange(draws["effects"].shape[2])},
    }
    is_old = _az.__version__.startswith("0.")
    return _az.from_dict(**groups, **labels) if is_old else _az.from_dict(groups, **labels)


@timed("hierarchical.Draws.to_arviz", "ArviZ", [_MANY])
def _to_arviz(groups: int) -> Pair:
    draws = _draws(groups)
    return Pair(draws.to_arviz, partial(_as_arviz, draws), lambda tree: tree.posterior["effects"])


@timed("hierarchical.Draws.summary", "ArviZ", [_FEW])
def _draws_summary(groups: int) -> Pair:
    draws = _draws(groups)
    tree = _as_arviz(draws)
    return Pair(lambda: str(draws.summary()), lambda: str(_az.summary(tree)), nothing)


@timed("hierarchical.Draws.plot", "matplotlib", [_FEW])
def _draws_plot(groups: int) -> Pair:
    draws = _draws(groups)
    effects, labels = draws["effects"].reshape(-1, groups), list(map(str, range(groups)))

    def theirs(ax: Any) -> None:
        low, middle, high = np.quantile(effects, [0.025, 0.5, 0.975], axis=0)
        ax.errorbar(middle, labels, xerr=[middle - low, high - middle], fmt="o")

    return Pair(drawn(draws.plot), drawn(theirs), nothing)


def _draws_question(method: str, groups: int) -> Pair:
    """The peer takes the moments of the draws, which have Monte Carlo error of their own."""
    draws, labels = _draws(groups), np.arange(groups)
    effects, noise = draws["effects"], draws["noise_variance"] * (method == "predict")
    return Pair(
        lambda: moments(getattr(draws, method)(groups=labels)),
        lambda: (effects.mean(axis=(0, 1)), (effects.var(axis=(0, 1)) + noise.mean()) ** 0.5),
    )


for _method in ("latent", "predict"):
    timed(f"hierarchical.Draws.{_method}", "NumPy", [_MANY], tolerance=0.05)(
        partial(_draws_question, _method)
    )
