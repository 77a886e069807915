"""Data of awkward shapes, each with a basis written twice: for jbayes, and in NumPy for peers."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from bench.suites.calls.table import Lazy, jb, linear_model

_interpolate = Lazy("scipy.interpolate")

# How many functions lie along each axis: splines on a line, sines on a plane, bumps in a volume.
_SIZES = {"curve": (23,), "plane": (13, 19), "volume": (5, 7, 11)}
_BOX, _WIDTH, _CLUSTERS = (-0.3, 1.3), 0.17, 7


def ridge(**options: Any) -> Any:
    """scikit-learn's estimator for an `Isotropic` prior, with no hyperprior."""
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    return linear_model.BayesianRidge(fit_intercept=False, **flat, **options)


def splines(x: np.ndarray, size: int, order: int = 0) -> np.ndarray:
    """Cubic B-splines of the unit interval, or their derivatives."""
    knots = np.arange(-3, size + 1) / (size - 3)
    if order:
        return _interpolate.BSpline(knots, np.eye(size), 3)(x, order)
    return _interpolate.BSpline.design_matrix(x, knots, 3, extrapolate=True).toarray()


def sines(x: np.ndarray, size: int) -> np.ndarray:
    length = _BOX[1] - _BOX[0]
    return (2 / length) ** 0.5 * np.sin(
        np.outer(x - _BOX[0], np.arange(1, size + 1) * np.pi / length)
    )


def bumps(x: np.ndarray, size: int) -> np.ndarray:
    return np.exp(-0.5 * ((x[:, None] - np.linspace(0, 1, size)) / _WIDTH) ** 2)


@dataclasses.dataclass(frozen=True)
class Problem:
    """Rows to fit, and as many other points at which to ask."""

    kind: str  # "linear", or one of `_SIZES`
    rows: int
    width: int = 0  # of a linear problem

    def __str__(self) -> str:
        return f"{self.kind}-{self.rows}" + f"x{self.width}" * bool(self.width)

    @property
    def names(self) -> list[str]:
        return [f"x{k}" for k in range(self.width or len(_SIZES[self.kind]))]

    def sample(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Points and noisy values. Half of the points of a smooth problem lie in tight clusters."""
        rng, shape = np.random.default_rng(seed), (self.rows, len(self.names))
        if self.width:
            X = rng.normal(size=shape)
            # A few strong columns keep the evidence of a wide problem from being flat.
            X[:, :5] *= 1 + 9 * (self.width > self.rows)
            weights = np.cos(np.arange(self.width)) / self.width**0.5
            return X, X @ weights + 2 * rng.normal(size=self.rows) ** (1 + (self.width > self.rows))
        X = rng.uniform(size=shape)
        centres = X[rng.integers(_CLUSTERS, size=self.rows // 2)]
        X[1::2] = 0.05 + 0.9 * centres + rng.uniform(-0.01, 0.01, centres.shape)
        return X, smooth(*X.T) + 0.1 * rng.normal(size=self.rows)

    def basis(self) -> Any:
        if self.width:
            return jb.basis.Linear()
        factor = {
            "curve": functools.partial(jb.basis.BSpline, 0, 1),
            "plane": functools.partial(jb.basis.Sine, *_BOX),
            "volume": lambda size: jb.basis.Gaussian(np.linspace(0, 1, size), _WIDTH),
        }[self.kind]
        first, *rest = map(factor, _SIZES[self.kind])
        return math.prod(rest, start=first)

    def design(self, X: np.ndarray) -> np.ndarray:
        if self.width:
            return X
        factor: Any = {"curve": splines, "plane": sines, "volume": bumps}[self.kind]
        return functools.reduce(
            lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1),
            map(factor, X.T, _SIZES[self.kind]),
        )

    def axes(self) -> list[np.ndarray]:
        """Uneven axes of unequal lengths, for a grid with about as many cells as there are rows."""
        shares = {1: [1], 2: [0.45, 2.2], 3: [0.5, 2, 1]}[len(self.names)]
        side = self.rows ** (1 / len(shares))
        return [np.linspace(0, 1, int(side * share) | 1) ** 1.3 for share in shares]

    def frame(self, library: Any, X: np.ndarray) -> Any:
        return library.DataFrame(dict(zip(self.names, X.T.copy(), strict=True)))


def smooth(*columns: np.ndarray) -> np.ndarray:
    return np.sin(5 * columns[0] + 3 * columns[-1]) + np.cos(4 * columns[len(columns) // 2])


def cells(axes: list[np.ndarray]) -> np.ndarray:
    """The cells of a grid as rows."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def training(problem: Problem) -> Problem:
    """The problem on which a model is fitted, before it is questioned at any number of points."""
    return dataclasses.replace(problem, rows=1009)


@functools.cache
def _fitted(problem: Problem, library: Any) -> tuple[Any, Any]:
    X, y = problem.sample()
    model = ridge().fit(problem.design(X), y)
    X = problem.frame(library, X) if library else X
    return jb.fit(X, y, problem.basis(), **held(model)), model


def fitted(problem: Problem, library: Any = None) -> tuple[Any, Any]:
    """One posterior twice: as a `jb.Posterior`, perhaps of a frame, and as a `BayesianRidge`."""
    return _fitted(training(problem), library)


def held(model: Any) -> dict[str, Any]:
    """A `BayesianRidge`'s hyperparameters, as arguments of `jb.fit`."""
    return {"prior": jb.prior.Isotropic(model.lambda_), "noise_variance": 1 / model.alpha_}


def moments(distribution: Any) -> tuple[Any, Any]:
    return distribution.mean, distribution.std


LINE, TALL, WIDE = (Problem("linear", *s) for s in [(211, 7), (100_003, 37), (101, 1009)])
CURVE, LONG_CURVE = Problem("curve", 211), Problem("curve", 100_003)
PLANE, LARGE_PLANE = Problem("plane", 1009), Problem("plane", 30_011)
VOLUME, LARGE_VOLUME = Problem("volume", 503), Problem("volume", 20_011)
TENFOLD = Problem("plane", 300_007), Problem("plane", 3_000_017)
