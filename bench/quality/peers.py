"""The settings that each peer tries on a set. They depend on its shape and season alone."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.quality.splits import Split

# Up to this many rows the slowest models and the most restarts are affordable.
_VERY_FEW = 250
# Up to this many rows GPBoost is exact.
_FEW = 1000
# The most rows for scikit-learn's exact process, and for mgcv's `gam`.
_SOME = 2000
# Above this many rows GPBoost tries fewer kernels.
_MANY = 50_000


def _is_forecast(split: Split) -> bool:
    train, test = split.folds[0]
    return split.X.shape[1] == 1 and split.X[test].min() > split.X[train].max()


def _is_large_in_many_columns(split: Split) -> bool:
    return split.X.shape[1] > 2 and split.rows > _SOME


def scikit_learn(split: Split) -> list[dict[str, Any]]:
    if split.rows > _SOME:
        return []
    restarts = 4 if split.rows <= _VERY_FEW else 1 if split.rows <= _FEW else 0
    trends = ["constant", "linear"] if split.X.shape[1] != 2 else ["constant"]
    if _is_forecast(split):
        trends = ["linear", "smooth"]
    elif split.period:
        trends = ["constant"]
    season = {"period": split.period} if split.period else {}
    return [
        {"nu": nu, "restarts": restarts, "trend": trend, **season}
        for nu, trend in itertools.product((0.5, 2.5), trends)
    ]


def trees(split: Split) -> list[dict[str, Any]]:
    """The defaults, then many small steps with large trees and with small ones."""
    slow = {"learning_rate": 0.03, "max_iter": 5000, "early_stopping": True, "n_iter_no_change": 50}
    tuned = [slow | {"max_leaf_nodes": leaves, "max_features": 0.5} for leaves in (63, 15)]
    return [{}, *tuned] if split.is_table else []


def _gpboost_on_a_table(split: Split) -> list[dict[str, Any]]:
    numbers = split.X.select_dtypes("number")
    skewed = list(numbers.columns[(numbers.min() > 0) & (numbers.skew() > 1)])
    raw = {"nu": 1.5, "ard": True, "degree": 1, "neighbours": [15, 100], "given": "obs_only"}
    logged = raw | {"logged": skewed}
    return [raw] * bool(skewed) + [logged, logged | {"nu": 0.5}, logged | {"inducing": 100}]


def _gpboost_in_space_and_time(split: Split) -> list[dict[str, Any]]:
    neighbours = [10, 100] if split.rows > _MANY else [15, 60]
    smooth = {"nu": 1.5, "ard": True, "neighbours": neighbours, "sphere": split.sphere}
    rough = smooth | {"nu": 0.5, "given": "obs_only"}
    if split.rows > _MANY:
        return [rough, smooth]
    if split.sphere:
        return [rough, smooth, rough | {"inducing": 100}]
    # This kernel does not separate space from time, so a station can keep a level of its own.
    gneiting = {"nu": 0.5, "gneiting": True, "neighbours": [15, 150], "given": "obs_only"}
    return [rough, smooth, gneiting]


def gpboost(split: Split) -> list[dict[str, Any]]:
    if _is_large_in_many_columns(split):
        return (_gpboost_on_a_table if split.is_table else _gpboost_in_space_and_time)(split)
    if split.rows > _MANY:
        return [{"nu": 0.5, "ard": a, "degree": 1, "neighbours": [15, 40]} for a in (False, True)]
    shapes, ards = (0.5, 1.5, 2.5), (False, True) if split.X.shape[1] > 1 else (False,)
    degrees = (1, 2) if _is_forecast(split) else (0, 1) if split.rows <= _FEW else (0,)
    seasons = [{"period": split.period, "harmonics": h} for h in (2, 6)] if split.period else [{}]
    solver = {} if split.rows <= _FEW else {"neighbours": [20, 60]}
    settings = [
        {"nu": nu, "ard": ard, "degree": degree, **season, **solver}
        for nu, ard, degree, season in itertools.product(shapes, ards, degrees, seasons)
    ]
    if split.rows <= _VERY_FEW and not _is_forecast(split):
        # GPBoost has this likelihood only with Vecchia's approximation.
        varying = {"varying_noise": True, "neighbours": [20, 40], **seasons[0]}
        settings += [{"nu": nu, "degree": int(split.X.shape[1] > 2), **varying} for nu in shapes]
    return settings


def _gam(mean: str, noise: str = "") -> str:
    if noise:
        return f"gam(list(y ~ {mean}, ~ {noise}), data = train, knots = cycle, family = gaulss())"
    return f'gam(y ~ {mean}, data = train, knots = cycle, method = "REML")'


def _bam(mean: str) -> str:
    return f'bam(y ~ {mean}, data = train, method = "fREML")'


def _curves(split: Split, places: int) -> list[str]:
    if split.rows > _SOME:
        return [_bam(f's(x1, k = 1000, bs = "{basis}")') for basis in ("cr", "gp")]
    season = ' + s(phase, bs = "cc", k = 12)' if split.period else ""
    # Gaps in a seasonal series need the finest smooths.
    k = min(places - 20, 300) if season and not _is_forecast(split) else min(places // 2, 150)
    smooths = [f"s(x1, k = {k})", f's(x1, k = {k}, bs = "gp", m = 2)', 's(x1, k = 40, bs = "ad")']
    if _is_forecast(split):
        smooths.append("s(x1, k = 10)")
    varying = [f"s(x1, k = {min(k, 40)})"] + ['s(x1, k = 20, bs = "ad")'] * (
        split.rows <= _VERY_FEW
    )
    return [_gam(s + season) for s in smooths] + [_gam(s + season, "s(x1)") for s in varying]


def _surfaces(split: Split, places: int) -> list[str]:
    k = min(2 * places // 3, 400 if split.rows <= _SOME else 800)
    smooths = [f"s(x1, x2, k = {k})", f's(x1, x2, k = {k}, bs = "gp", m = 2)']
    if split.rows > _SOME:
        return [_bam(smooths[0])]
    varying = _gam(f"s(x1, x2, k = {min(places // 3, 100)})", "s(x1, x2, k = 15)")
    return [*map(_gam, smooths), varying]


def _additive(split: Split) -> list[str]:
    names = [f"x{j + 1}" for j in range(split.X.shape[1])]
    k = 5 if split.rows <= 100 else 10
    # A column with few values gets a slope. The basis "ts" can shrink a smooth to nothing.
    terms = [
        f's({name}, k = {k}, bs = "ts")' if len(np.unique(column)) > 2 * k else name
        for name, column in zip(names, split.X.T, strict=True)
    ]
    smooth, linear = " + ".join(terms), " + ".join(names)
    return [_gam(linear), _gam(smooth), _gam(smooth, linear)]


def mgcv(split: Split) -> list[str]:
    """Calls in R. The table `train` has x1, x2, ... and y, and a `phase` whose ends are `cycle`."""
    if _is_large_in_many_columns(split):
        return []
    if split.X.shape[1] > 2:
        return _additive(split)
    places = min(len(np.unique(X, axis=0)) for X, *_ in split)
    return (_curves if split.X.shape[1] == 1 else _surfaces)(split, places)


def limit(peer: str, split: Split) -> float:
    """The seconds that a peer may spend on a set. Settings that finished by then are kept."""
    # GPBoost's varying noise can stall, so it comes last and has a short limit.
    return 60 if peer == "GPBoost" and split.rows <= _VERY_FEW else 1800


SETTINGS: dict[str, Callable[[Split], list[Any]]] = {
    "scikit-learn": scikit_learn,
    "trees": trees,
    "GPBoost": gpboost,
    "mgcv": mgcv,
}
