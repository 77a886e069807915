"""Fits that between them take every route through the engine, and the figures to keep of each.

`python tests/reference_fits.py` records the figures in `reference_fits.json`. Record them again
only when a model is meant to change.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import jbayes as jb
from jbayes.basis import (
    BSpline,
    Categorical,
    Constant,
    Custom,
    Fourier,
    Gaussian,
    Kernel,
    Lattice,
    Linear,
    Polynomial,
    Sine,
)
from jbayes.prior import ARD, Isotropic, Markov, Matern, Normal, SquaredExponential

RECORD = Path(__file__).with_suffix(".json")
SPLINE, LINE = BSpline(0, 1, 14), Constant() + Linear()
SINES = Constant() + Sine(-1, 2, 12) * Sine(-1, 2, 12)
MANY_SINES = Constant() + Sine(-1, 2, 24) * Sine(-1, 2, 24)
MESH = Constant() + Lattice(0, 1, [21, 21], scales=2)


def surface(rows, columns=2, noise=0.2):
    rng = np.random.default_rng(rows)
    X = rng.uniform(size=(rows, columns))
    return X, np.sin(6 * X[:, 0]) * np.cos(3 * X[:, -1]) + noise * rng.normal(size=rows)


def rough(rows, columns):
    rng = np.random.default_rng(rows)
    X, sizes = rng.uniform(size=(rows, columns)), np.geomspace(2, 400, 300)
    waves = np.cos(X @ (sizes * rng.normal(size=(columns, 300))) + rng.uniform(0, 7, 300))
    return X, waves @ sizes**-0.5 / 4 + 0.1 * rng.normal(size=rows)


def errors(rows):
    return np.random.default_rng(1).uniform(0.02, 0.2, rows)


def plain(data, basis=None, **options):
    return lambda: (jb.fit(*data, basis, **options), data[0])


def with_factor():
    X, y = surface(200)
    X = np.c_[X, np.arange(200) % 4]
    return jb.fit(X, y + X[:, 2], SPLINE + Categorical(column=2)), X


def on_a_grid():
    a, b = np.linspace(0, 1, 50), np.linspace(0, 1, 40)
    y = np.sin(5 * a[:, None] * b) + 0.1 * np.random.default_rng(0).normal(size=(50, 40))
    return jb.fit(jb.Grid(a, b), y, SINES), surface(50)[0]


def streamed():
    X, y = surface(900)
    return jb.fit([(X[k::3], y[k::3]) for k in range(3)], basis=SINES), X


def updated(basis, rows, **options):
    X, y = surface(rows)
    return lambda: (jb.fit(X[::2], y[::2], basis, **options).update(X[1::2], y[1::2]), X)


def outputs(count):
    X, y = surface(120)
    Y = y[:, None] + 0.1 * np.random.default_rng(0).normal(size=(120, count))
    return lambda: (jb.fit(X, Y, SPLINE), X)


def traced():
    X, y = surface(150)
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(lambda y: jb.fit(X, y, SINES))(y)), X


def _wave(row, rate):
    return jnp.array([jnp.sin(rate * row[0]), jnp.cos(rate * row[0])])


FITS = {
    "student": plain(surface(40), LINE),
    "held": plain(surface(60), LINE, prior=Normal(0.5, np.eye(3) + 0.5), noise_variance=0.1),
    "ridge": plain(surface(100, 12), LINE, prior=[None, Isotropic()]),
    "ill_conditioned": plain(surface(80, 1, 1e-7), Polynomial(14), prior=Isotropic()),
    "spline": plain(surface(300), SPLINE),
    "additive": plain(surface(300), SPLINE + BSpline(0, 1, 9, column=1)),
    "tensor_spline": plain(surface(20_000), BSpline(0, 1, 16) * BSpline(0, 1, 16)),
    "factor": with_factor,
    "sines": plain(surface(500), SINES),
    "smooth_process": plain(surface(500), SINES, prior=SquaredExponential()),
    "weighted": plain(surface(200), SPLINE, sample_weight=np.arange(200) % 3),
    "hyperprior": plain(surface(90), SPLINE, noise_variance=dist.LogNormal(-4.0, 0.2)),
    "bounded": plain(surface(90), SINES, prior=Matern(lengthscale=jb.Learn(bounds=(0.1, 0.3)))),
    "few_rows": plain(surface(70), MANY_SINES),
    "few_rows_updated": updated(MANY_SINES, 80),
    "relevance": plain(surface(300, 40), LINE, prior=[None, ARD()]),
    "relevance_beside_spline": plain(
        surface(300, 6), SPLINE + Linear([1, 2, 3, 4, 5]), prior=[None, ARD()]
    ),
    "errors_alone": plain(surface(150), SPLINE, std_error=errors(150), noise_variance=0),
    "errors_and_noise": plain(surface(400), SINES, std_error=errors(400)),
    "learned_width": plain(surface(200, 1), Constant() + Gaussian(np.linspace(0, 1, 12))),
    "learned_period": plain(surface(200, 1), Constant() + Fourier(jb.Learn(0.7), 1)),
    "learned_function": plain(surface(200, 1), Constant() + Custom(_wave, jb.Learn(8.0))),
    "inducing_points": plain(surface(300, 3), Constant() + Kernel(surface(40, 3)[0])),
    "restarts": plain(surface(200), SINES, restarts=3),
    "grid": on_a_grid,
    "stream": streamed,
    "updated": updated(SPLINE, 200),
    "two_outputs": outputs(2),
    "batch_of_outputs": outputs(16),
    "traced": traced,
    "lattice": plain(rough(1500, 2), MESH),
    "lattice_held": plain(
        rough(600, 2),
        MESH + Linear(),
        prior=Markov([0.1, 0.5], [0.2, 0.5], tilt=0.2, grain=[0.05, 0.2], grain_tilt=0),
        noise_variance=0.02,
        std_error=errors(600),
    ),
    "lattice_on_a_line": plain(rough(800, 1), Constant() + Lattice(0, 1, 400)),
    "default_on_a_line": plain(surface(300, 1)),
    "default_few_rows": plain(surface(250)),
    "default_many_rows": plain(surface(3000)),
    "default_many_columns": plain(surface(200, 5), prior=jb.prior.Matern()),
    "default_rough": plain(rough(12_000, 2), prior=Markov()),
}


def figures(name):
    post, X = FITS[name]()
    found = post.predict(
        X[:8], std_error=0 if post._latents[0].has_errors and post._likelihood is None else None
    )
    kept = {"log_evidence": post.log_evidence, "mean": found.mean, "std": found.std}
    return {key: np.ravel(value)[:8].tolist() for key, value in kept.items()}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(figures(name))}" for name in FITS)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
