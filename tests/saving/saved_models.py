"""A small model of each kind that can be saved, with what to ask it.

`PYTHONPATH=tests python tests/saving/saved_models.py FOLDER` writes the file and the answers of
each that the folder lacks. A file is never written twice: it stands for those that users have.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from kriging import by_hand

import jbayes as jb
from jbayes import basis, prior

N = 24
# Rows from formulas, which no release of NumPy can change.
U = np.arange(1, N + 1)[:, None] * np.sqrt([2, 3, 5, 7]) % 1
NOISE = 0.1 * np.sin(np.arange(N) ** 2)
Y = np.sin(4 * U[:, 0]) + U[:, 1] + NOISE
TREES = np.array(["ash", "oak", "élm"])[np.arange(N) % 3]


def waves(row, parameters):
    return jnp.sin(parameters["rate"] * row[0] + parameters["shifts"][0] * parameters["sign"])


class Decay(basis.Basis):
    rates: Any

    @property
    def size(self):
        return 2

    @property
    def reads(self):
        return (1,)

    def features(self, X):
        return jnp.exp(-self.rates[:, None] * X[None, :, 1])


class Fading(prior.Prior):
    variance: Any

    def log_variance(self, term):
        return jnp.log(self.variance) - jnp.arange(float(term.size))


CUSTOM = [waves, Decay(np.zeros(2)), Fading(np.zeros(()))]


class Case(NamedTuple):
    X: Any
    y: Any
    make: Callable
    options: dict = {}  # noqa: RUF012


def _dated():
    times = pd.Timestamp("2024-03-30", tz="Europe/Oslo") + pd.to_timedelta(U[:, 0], "D").round("s")
    return Case(pd.DataFrame({"når": times}), pd.Series(Y - U[:, 1], name="level"), jb.fit)


def _many_columns():
    held = prior.Matern(1.5, lengthscale=[0.5, 2, 9, 9], variance=1.0)
    return Case(U, Y, lambda X, y: jb.fit(X, y, prior=held, noise_variance=0.01))


def _student():
    X = pd.DataFrame(1e3 + U[:, :3], columns=[7, ("depth", 2), "a/b"])
    y = pd.DataFrame({("y", 1): Y, 2: np.where(np.arange(N) == 3, np.nan, 1e6 + Y**2)})
    terms = basis.Constant() + basis.Linear([0, ("depth", 2)]) + basis.Polynomial(2, column="a/b")
    return Case(X, y, lambda X, y: jb.fit(X, y, terms))


def _additive():
    terms = (
        basis.Constant()
        + basis.BSpline(0, 1, 6, 2, column="u")
        + basis.Categorical(column="tree")
        + basis.Fourier(0.7, 1, column="v")
        + basis.Gaussian([0, 0.5, 1], 0.3, True) * basis.Sigmoid([0.2, 0.8], [0.1, 0.2])
        + basis.Sine(-1, 2, 5, column="v")
    )
    priors = [
        None,
        prior.Smooth(1, 3.0),
        prior.ARD([1, np.inf, 2]),
        prior.Normal([0.1, 0], [[1, 1], [1, 1]]),
        prior.Isotropic(4.0),
        prior.SquaredExponential(0.4, 0.5),
    ]
    errors = {"std_error": 0.05 + 0.1 * U[:, 3], "sample_weight": 1 + np.arange(N) % 2}
    return Case(
        {"u": U[:, 0], "v": U[:, 1], "tree": TREES},
        Y,
        lambda X, y: jb.fit(X, y, terms, prior=priors, noise_variance=0.01, **errors),
        errors,
    )


def _spline():
    return Case(U[:, 0], Y, lambda X, y: jb.fit(X, y, basis.BSpline(0, 1, 6)))


def _batch():
    y = Y[:, None] + np.outer(NOISE, np.arange(16))
    y[0, 5] = np.nan
    return Case(U[:, 0], y, lambda X, y: jb.fit(X, y, basis.Constant() + basis.Polynomial(2)))


def _own_code():
    parameters = {"rate": jb.Learn(3.5), "shifts": (np.array([0, 1.5]),), "sign": -1}
    terms = basis.Custom(waves, parameters, columns=[0]) + Decay(np.array([0.1, 2.0]))
    priors = [prior.Isotropic(1.0), Fading(np.array(3.0))]
    return Case(U[:, :2], Y, lambda X, y: jb.fit(X, y, terms, prior=priors, noise_variance=0.01))


def _lattice():
    terms = basis.Constant() + basis.Lattice([0, 0], [1, 1], [7, 6], scales=2, ratio=2)
    markov = prior.Markov([0.3, 0.8], [0.2, 1.0], tilt=0.4, grain=[0.2, 0.5], grain_tilt=-0.3)
    return Case(U[:, :2], Y, lambda X, y: jb.fit(X, y, terms, prior=markov, noise_variance=0.01))


def _few_rows():
    terms = basis.Constant() + basis.Sine(-1, 2, 16) * basis.Sine(-1, 2, 16)
    held = prior.Matern(lengthscale=0.5, variance=1.0)
    return Case(U[:8, :2], Y[:8], lambda X, y: jb.fit(X, y, terms, prior=held, noise_variance=0.01))


def _process():
    """With every part. Some rows count twice, two share a site, and one is missing."""
    parts = "trend", "broad", "rough", "season", "amplitude", "site", "noise_field"
    terms = (
        basis.Constant() + basis.Auto("u") + basis.Linear("v") + basis.Categorical(column="tree")
    )
    priors = [None, by_hand(1, *parts), None, prior.Isotropic(4.0)]
    X = {"u": U[np.r_[0, 0, 2:N], 0], "v": U[:, 1], "tree": TREES}
    errors = {"std_error": 0.05 + 0.1 * U[:, 3], "sample_weight": 1 + np.arange(N) % 2}
    y = np.where(np.arange(N) == 7, np.nan, Y)
    return Case(X, y, lambda X, y: jb.fit(X, y, terms, prior=priors, **errors), errors)


def _nearby():
    """With too many rows to hold exactly, at so few sites that each is a neighbour of all."""
    X = np.arange(1, 1031)[:, None] % N * np.sqrt([2, 3]) % 1
    y = np.sin(4 * X[:, 0]) + 0.3 * np.sin(np.arange(1030) ** 2)
    return Case(X, y, lambda X, y: jb.fit(X, y, prior=by_hand(2, "rough", "site")))


def _statistics():
    terms = basis.Constant() + basis.Polynomial(2)
    return Case(U[:, 0], Y, lambda X, y: jb.summarize(X, y, terms))


CASES = {
    "default": _dated(),
    "many_columns": _many_columns(),
    "student": _student(),
    "additive": _additive(),
    "spline": _spline(),  # which keeps a Gram matrix, where the others keep its root
    "batch": _batch(),
    "own_code": _own_code(),
    "lattice": _lattice(),
    "few_rows": _few_rows(),  # which keeps its root as a deflation
    "process": _process(),
    "nearby": _nearby(),
    "statistics": _statistics(),
}


def answers(name, result):
    """What a result says about its own rows, before and after it is given them a second time."""
    X, y, _, options = CASES[name]
    post = result.fit() if isinstance(result, jb.Statistics) else result
    exact = {"std_error": 0} if "std_error" in options else {}
    prediction, later = post.predict(X, **exact), post.update(X, y, **options)
    found = {
        "mean": prediction.mean[:4],
        "variance": prediction.variance[:4],
        "log_evidence": post.log_evidence,
        "noise_variance": post.noise_variance,
        "updated_mean": later.latent(X).mean[:4],
        "updated_log_evidence": later.log_evidence,
    }
    return {key: np.asarray(value).tolist() for key, value in found.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name, case in CASES.items():
        if (folder / f"{name}.jbayes").exists():
            continue
        result = case.make(case.X, case.y)
        result.save(folder / f"{name}.jbayes")
        (folder / f"{name}.json").write_text(json.dumps(answers(name, result)) + "\n")
