"""Distributions and conjugate updates, against `scipy.stats`."""

from functools import partial
from typing import Any

import numpy as np

from bench.suites.calls.table import Pair, jb, nothing, pd, special, stats, timed

_SIZES, _TENFOLD = [100_003], (100_003, 1_000_003)


def _numbers(size: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(2, 30, (4, size))


def _family(name: str, size: int) -> tuple[Any, Any, np.ndarray]:
    """Our distribution, SciPy's frozen one, and values at which to ask."""
    a, b, c, value = _numbers(size)
    if name == "normal":
        return jb.conjugate.Normal(a, b), stats.norm(a, b**0.5), value
    if name == "student":
        ours = jb.conjugate.NormalInverseGamma(a, 1, 7.5, b)
        return ours, stats.t(15, a, (b / 7.5) ** 0.5), value
    return jb.conjugate.Beta(a, b), stats.beta(a, b), c / 32


def _method(ours: str, theirs: str, family: str, size: int) -> Pair:
    distribution, frozen, value = _family(family, size)
    argument = {"quantile": 0.3, "interval": 0.9}.get(ours, value)
    return Pair(
        *(partial(f, argument) for f in (getattr(distribution, ours), getattr(frozen, theirs)))
    )


_METHODS = {
    "cdf": "cdf",
    "sf": "sf",
    "log_prob": "logpdf",
    "quantile": "ppf",
    "interval": "interval",
}
for _ours, _theirs in _METHODS.items():
    for _kind in ("normal", "student", "beta"):
        if (_ours, _kind) != ("interval", "beta"):  # SciPy's is not the shortest
            timed(
                f"Distribution.{_ours}/{_kind}",
                "SciPy",
                _SIZES,
                tenfold=_TENFOLD if (_ours, _kind) == ("cdf", "student") else None,
            )(partial(_method, _ours, _theirs, _kind))


@timed("Distribution.crps", "SciPy", _SIZES)
def _ranked_score(size: int) -> Pair:
    """The peer is the closed form for a normal."""
    ours, frozen, value = _family("normal", size)
    mean, std = frozen.args

    def closed_form() -> np.ndarray:
        z = (value - mean) / std
        return std * (z * (2 * special.ndtr(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)

    return Pair(partial(ours.crps, value), closed_form)


@timed("Distribution.interval/beta", "SciPy", [1009], tolerance=1e-4)
def _shortest(size: int) -> Pair:
    """The peer solves for ends of equal density, for all the elements at once."""
    from scipy.optimize.elementwise import find_root

    (a, b, *_), ours = _numbers(size), _family("beta", size)[0]

    def ends(below: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return special.betaincinv(a, b, [below, below + 0.9])

    def imbalance(below: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.subtract(*stats.beta.pdf(ends(below, a, b), a, b))

    def theirs() -> tuple[np.ndarray, ...]:
        found = find_root(imbalance, (0, 0.1), args=(a, b), tolerances={"xatol": 1e-11})
        return tuple(ends(found.x, a, b))

    return Pair(lambda: ours.interval(0.9), theirs)


@timed("Distribution.summary", "pandas", _SIZES)
def _summary(size: int) -> Pair:
    ours, frozen, _ = _family("normal", size)

    def theirs() -> str:
        low, high = frozen.interval(0.95)
        return str(
            pd.DataFrame({"mean": frozen.mean(), "std": frozen.std(), "low": low, "high": high})
        )

    return Pair(lambda: str(ours.summary()), theirs, nothing)


def _counts(size: int) -> tuple[np.ndarray, ...]:
    a, b, c, d = _numbers(size)
    return a, b, c.round(), (c + d).round() + 1


def _series(size: int) -> tuple[np.ndarray, ...]:
    return *_numbers(size)[:2], np.random.default_rng(1).normal(10, 3, (size, 7))


@timed("conjugate.Beta.update", "SciPy", _SIZES, tenfold=_TENFOLD)
def _beta_update(size: int) -> Pair:
    a, b, k, n = _counts(size)
    prior = jb.conjugate.Beta(a, b)
    return Pair(
        lambda: ((post := prior.update(k, n)).a, post.b, post.log_evidence),
        lambda: (a + k, b + n - k, stats.betabinom.logpmf(k, n, a, b)),
    )


@timed("conjugate.Normal.update", "SciPy", _SIZES, tenfold=_TENFOLD)
def _normal_update(size: int) -> Pair:
    mean, variance, y = _series(size)
    prior = jb.conjugate.Normal(mean, variance)

    def theirs() -> tuple[np.ndarray, ...]:
        after = 1 / (1 / variance + y.shape[1] / 9)
        centre = after * (mean / variance + y.sum(axis=1) / 9)
        joint = stats.norm.logpdf(y, centre[:, None], 3).sum(axis=1)
        joint += stats.norm.logpdf(centre, mean, variance**0.5)
        return centre, after, joint + 0.5 * np.log(2 * np.pi * after)

    return Pair(lambda: ((p := prior.update(y, 9.0)).mean, p.variance, p.log_evidence), theirs)


@timed("conjugate.NormalInverseGamma.update", "SciPy", _SIZES)
def _joint_update(size: int) -> Pair:
    mean, b, y = _series(size)
    prior, density = (
        jb.conjugate.NormalInverseGamma(mean, 1, 3, b),
        stats.normal_inverse_gamma.logpdf,
    )

    def theirs() -> tuple[np.ndarray, ...]:
        rows, centre = y.shape[1], y.mean(axis=1)
        after = (mean + rows * centre) / (1 + rows)
        spread = b + 0.5 * rows * (y.var(axis=1) + (centre - mean) ** 2 / (1 + rows))
        joint = stats.norm.logpdf(y, after[:, None]).sum(axis=1) + density(after, 1, mean, 1, 3, b)
        return after, spread, joint - density(after, 1, after, 1 + rows, 3 + rows / 2, spread)

    return Pair(lambda: ((post := prior.update(y)).mean, post.b, post.log_evidence), theirs)


@timed("conjugate.Beta.log_likelihood", "SciPy", _SIZES)
def _binomial(size: int) -> Pair:
    a, _, k, n = _counts(size)
    rate = a / 32
    return Pair(
        lambda: jb.conjugate.Beta.log_likelihood(rate, k, n), lambda: stats.binom.logpmf(k, n, rate)
    )


def _normal_likelihood(name: str, size: int) -> Pair:
    mean, noise, y = _series(size)
    return Pair(
        partial(getattr(jb.conjugate, name).log_likelihood, mean, y, noise),
        lambda: stats.norm.logpdf(y, mean[:, None], noise[:, None] ** 0.5).sum(axis=1),
    )


for _name in ("Normal", "NormalInverseGamma"):
    timed(f"conjugate.{_name}.log_likelihood", "SciPy", _SIZES)(partial(_normal_likelihood, _name))
