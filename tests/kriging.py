"""Processes made by hand, and their posterior from the textbook equations of universal kriging."""

import numpy as np
import scipy.linalg
import scipy.stats
from scipy.spatial.distance import cdist

from jbayes.prior._bumps import Bumps
from jbayes.prior._coordinates import Coordinates
from jbayes.prior._frame import Frame
from jbayes.prior._process import Process

STEP = 1e-5


def frame_by_hand(centre, matrix, **options):
    """With no sphere, columns that are uncorrelated and uniform on the unit interval."""
    axes = len(centre)
    rates = matrix[: axes - bool(options)]
    own = Coordinates(len(rates), **options)
    return Frame(own, centre, matrix, np.full(axes, 12**-0.5), np.eye(axes), rates)


def by_hand(columns, *names, doubt=0.1):
    """A process over the unit cube, with a smooth component, noise, and the parts named.

    With "shear", its components are sheared. With "sphere", its first two columns are in degrees.
    """
    rng, is_sphere = np.random.default_rng(columns), "sphere" in names
    shape, axes = {1: 0, 2: 2}.get(columns, columns), columns + is_sphere
    shears = ("shear" in names) * columns * (columns - 1) // 2

    def matern(variance, length):
        return np.r_[np.log([variance, length]), 0.3 * rng.normal(size=shape + shears)]

    known = {
        "trend": np.log([0.3]),
        "broad": matern(0.4, 5.0),
        "smooth": matern(1.0, 1.2),
        "rough": matern(0.1, 2.0),
        "season": np.r_[np.log([0.3, 0.9, 0.4, 4.0]), np.linspace(-0.3, 0.3, shape)],
        "amplitude": 0.5 * rng.normal(size=5),
        "noise": np.log([0.03]),
        "site": np.log([0.02]),
        "noise_field": 0.5 * rng.normal(size=5),
    }
    parts = {name: known[name] for name in ("smooth", "noise", *names) if name in known}
    bumps = Bumps(tuple(rng.normal(size=(k, axes)) for k in (2, 3)), np.array([1.5, 0.9]))
    count = sum(map(len, parts.values()))
    matrix = 3 * np.eye(axes) + (0.5 * np.eye(2)[::-1] if axes == 2 else 0)
    return Process(
        frame=frame_by_hand(np.full(axes, 0.4), matrix, **{"sphere": (0, 1)} if is_sphere else {}),
        clock=int(axes > 2 and not is_sphere),
        scale=np.array(1.7),
        parts=parts,
        bumps=bumps if {"amplitude", "noise_field"} & parts.keys() else None,
        uncertainty=doubt * np.tril(rng.normal(size=(count, count))) / np.sqrt(count),
        inflation=np.array(1.1),
        df=np.array(7.0),
    )


def _place(process, X):
    X = X[:, : len(process.frame.rates)]
    if process.frame.sphere:
        east, north = np.exp(1j * np.pi / 180 * X[:, :2].T)
        X = np.c_[X[:, 2:], north.imag, north.real * east.real, north.real * east.imag]
    return (X - process.frame.centre) @ process.frame.matrix


def _field(process, name, X):
    if name not in process.parts:
        return np.ones(len(X))
    layers = [
        np.exp(-0.5 * (cdist(_place(process, X), centres) / width) ** 2)
        for centres, width in zip(process.bumps.centres, process.bumps.widths, strict=True)
    ]
    bumps = np.hstack([h / np.linalg.norm(h, axis=1, keepdims=True) for h in layers])
    widest = {"amplitude": 1.5, "noise_field": 3.0}[name]
    return np.exp(widest * np.tanh(bumps @ process.parts[name] / np.sqrt(len(layers)) / widest))


def _matern(nu, parameters, a, b):
    variance, length, *shape = parameters
    tilt = np.diag(np.negative([*shape, *shape[-1:], 0][: (axes := a.shape[1])]))
    tilt = [[shape[0], shape[1]], [shape[1], -shape[0]]] if axes == 2 else tilt
    shear = np.eye(axes)
    shear[np.tril_indices(axes, -1)] = shape[axes:] or 0
    root = scipy.linalg.expm(np.array(tilt, float)) @ shear / np.exp(length)
    z = np.sqrt(2 * nu) * cdist(a @ root, b @ root)
    return np.exp(variance - z) * {0.5: 1, 1.5: 1 + z, 2.5: 1 + z + z**2 / 3}[nu]


def _season(parameters, a, b, clock):
    period, odds = np.exp(parameters[1:3])
    ratio, turn = odds / (1 + odds), 2 * np.pi * (a[:, [clock]] - b[:, [clock]].T) / period
    waves = sum((1 - ratio) * ratio ** (k - 1) * np.cos(k * turn) for k in range(1, 30))
    return waves * _matern(1.5, np.delete(parameters, [1, 2]), a, b)


def kernel(process, A, B):
    """The covariance of the process between the rows of A and those of B, in the units of y."""
    a, b, parts = _place(process, A), _place(process, B), process.parts
    total = _matern(2.5, parts["smooth"], a, b)
    total += _matern(0.5, parts["rough"], a, b) if "rough" in parts else 0
    total += _season(parts["season"], a, b, process.clock) if "season" in parts else 0
    total *= np.outer(_field(process, "amplitude", A), _field(process, "amplitude", B))
    total += _matern(2.5, parts["broad"], a, b) if "broad" in parts else 0
    total += np.exp(parts["trend"]) * a @ b.T / a.shape[1] if "trend" in parts else 0
    return process.scale**2 * total


def error_variance(process, name, X):
    level = np.exp(process.parts[name][0]) if name in process.parts else 0
    return level * (process.scale * _field(process, "noise_field", X)) ** 2


def noise(process, X):
    return process.inflation * sum(error_variance(process, k, X) for k in ("noise", "site"))


def of_rows(process, X, std_error=0.0):
    together = cdist(_place(process, X), _place(process, X)) == 0
    own = np.diag(error_variance(process, "noise", X) + std_error**2)
    return kernel(process, X, X) + own + together * error_variance(process, "site", X)


class Kriging:
    """Each row is listed as often as it counts. A weight of precision 0 is flat."""

    def __init__(self, process, design, precisions, X, y, sample_weight=1, std_error=0.0):
        self.process, self.design, self.precisions = process, design, np.array(precisions, float)
        listed = np.repeat(np.arange(len(y)), np.where(np.isnan(y), 0, sample_weight))
        self.X, self.y, self.errors = X[listed], y[listed], (std_error + 0 * X[:, 0])[listed]
        self.level = 1.0

    def local(self, points):
        """A factor on the noise, and on the error of kriging, but not on the weights' share."""
        return np.full(len(points), self.level)

    def _root_of_local(self, process, points, variance):
        """Where noise outweighs that error, a quarter of it keeps the overall level."""
        fixed = 0.25 / (1 + process.inflation * variance / noise(process, points))
        return np.sqrt(fixed * self.level + (1 - fixed) * self.local(points))

    def _plain(self, process, points, features, shares):
        F, inverse = self.design(self.X), np.linalg.inv(of_rows(process, self.X, self.errors))
        spread = np.linalg.inv(F.T @ inverse @ F + np.diag(self.precisions))
        beta, cross = spread @ F.T @ inverse @ self.y, kernel(process, points, self.X)
        gap = features - shares @ cross @ inverse @ F
        error = kernel(process, points, points) - cross @ inverse @ cross.T
        scaled = shares * self._root_of_local(process, points, np.diag(error))
        joint = scaled @ error @ scaled.T + gap @ spread @ gap.T
        return features @ beta + shares @ cross @ inverse @ (self.y - F @ beta), joint

    def joint(self, points, features, shares):
        """The mean and covariance of features · weights + shares · (the process at the points)."""
        process = self.process
        mean, joint = self._plain(process, points, features, shares)
        for step in STEP * process.uncertainty.T if process.uncertainty.any() else ():
            ends = (process.at(process.vector + sign * step) for sign in (1, -1))
            ahead, behind = (self._plain(end, points, features, shares)[0] for end in ends)
            joint += np.outer(ahead - behind, ahead - behind) / (2 * STEP) ** 2
        return mean, process.inflation * joint

    def function(self, points, shares=None):
        shares = np.eye(len(points)) if shares is None else shares
        return self.joint(points, shares @ self.design(points), shares)

    def weights(self, features):
        return self.joint(self.X[:1], features, np.zeros((len(features), 1)))

    def log_evidence(self):
        """The density of the contrasts that the flat weights do not reach."""
        F, is_flat = self.design(self.X), self.precisions == 0
        flat, proper = F[:, is_flat], F[:, ~is_flat] / np.sqrt(self.precisions[~is_flat])
        free = scipy.linalg.null_space(flat.T) if is_flat.any() else np.eye(len(F))
        joint = of_rows(self.process, self.X, self.errors) + proper @ proper.T
        density = scipy.stats.multivariate_normal(cov=free.T @ joint @ free)
        return density.logpdf(free.T @ self.y) - 0.5 * np.linalg.slogdet(flat.T @ flat)[1]
