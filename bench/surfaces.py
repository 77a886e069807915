"""The test surface and the 32 × 32 bases that the regression benchmarks share.

Each basis is written twice: for jbayes, and as the NumPy features that a peer needs.
"""

from typing import Any

import numpy as np

SIZE = 32
KINDS = ("sine", "gaussian", "spline")
_BOX = -0.2, 1.2
_CENTRES, _WIDTH = np.linspace(0, 1, SIZE), 1 / (SIZE - 1)
_WAVES = np.random.default_rng(7).normal(size=(1024, 3)) * [12, 12, 3]


def surface(X: np.ndarray) -> np.ndarray:
    return np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + np.exp(-40 * ((X - 0.4) ** 2).sum(axis=1))


def samples(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Noisy values of the surface at random points of the unit square."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 2))
    return X, surface(X) + 0.1 * rng.normal(size=rows)


def cells(side: int) -> np.ndarray:
    """The cells of a square grid as rows, last axis fastest."""
    axis = np.linspace(0, 1, side)
    return np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)


def _waves(row: Any) -> Any:
    import jax.numpy as jnp

    return jnp.cos(_WAVES[:, :2] @ row + _WAVES[:, 2])


def basis(kind: str) -> Any:
    """A constant plus a product of 32 × 32 functions; or, for "custom", 1,024 random waves."""
    from jbayes.basis import BSpline, Constant, Custom, Gaussian, Sine

    if kind == "custom":
        return Custom(_waves)
    factor = {
        "sine": Sine(*_BOX, SIZE),
        "gaussian": Gaussian(_CENTRES, _WIDTH),
        "spline": BSpline(0, 1, SIZE),
    }[kind]
    return Constant() + factor * factor


def _factor(kind: str, x: np.ndarray) -> np.ndarray:
    if kind == "sine":
        length = _BOX[1] - _BOX[0]
        return np.sqrt(2 / length) * np.sin(
            np.outer(x - _BOX[0], np.arange(1, SIZE + 1) * np.pi / length)
        )
    if kind == "gaussian":
        return np.exp(-0.5 * ((x[:, None] - _CENTRES) / _WIDTH) ** 2)
    from scipy.interpolate import BSpline

    return BSpline.design_matrix(x, np.arange(-3, SIZE + 1) / (SIZE - 3), 3).toarray()


def design(kind: str, X: np.ndarray) -> np.ndarray:
    """The design matrix of `basis(kind)`, with no needless copy."""
    if kind == "custom":
        phases = np.c_[X, np.ones(len(X))] @ _WAVES.T
        return np.cos(phases, out=phases)
    matrix = np.empty((len(X), 1 + SIZE**2))
    matrix[:, 0] = 1
    first, second = (_factor(kind, x) for x in X.T)
    np.einsum("ni,nj->nij", first, second, out=matrix[:, 1:].reshape(-1, SIZE, SIZE))
    return matrix
