"""One program for one device, several devices and several processes.

As a script it writes its results to a file: `jobs.py FILE` for several devices, and
`jobs.py FILE PROCESS` for one of two processes, which must be alone in a network namespace.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import jbayes as jb
from jbayes.basis import Categorical, Constant, Gaussian, Linear, Sine

_rng = np.random.default_rng(0)
X = _rng.uniform(size=(4100, 2))
Y = np.sin(5 * X[:, 0]) * X[:, 1] + 100 + _rng.normal(0, 0.1, len(X))
Y[::97] = np.nan
WEIGHT = _rng.integers(3, size=len(X)).astype(float)
SURFACE = Constant() + Sine(-0.5, 1.5, 9) * Sine(-0.5, 1.5, 8)
AXES = np.linspace(-0.2, 1, 41), np.linspace(0, 1.1, 52)
HELD = {"prior": jb.prior.Matern(lengthscale=0.4, variance=1.0), "noise_variance": 0.01}


def on_rows(rows):
    """Jobs on data that `rows` lays out."""
    post = jb.fit(rows(X), rows(Y), SURFACE, sample_weight=rows(WEIGHT), **HELD)
    at_rows = post.predict(rows(X))
    line = jb.summarize(rows(X), rows(Y), Constant() + Linear(), exact=True).fit()
    bumps = Constant() + Gaussian(np.linspace(0, 1, 5), jb.Learn(0.2))
    labelled, both = rows(np.c_[X[:, 0], WEIGHT]), rows(np.c_[Y, -Y])
    steps = jb.fit(labelled, both, Categorical(column=1), noise_variance=1.0)
    groups = jb.hierarchical.Normal(rows(Y), rows(WEIGHT.astype(int)))
    return {
        "two outputs by level": steps.weights.mean,
        "groups": groups.labels,
        "default model": jb.fit(rows(X[:1200, 1]), rows(Y[:1200])).predict_mean(AXES[1]),
        "evidence": post.log_evidence,
        "covariance": post.weights.covariance,
        "mean at rows": at_rows.mean,
        "variance at rows": at_rows.variance,
        "by QR": line.weights.mean,
        "learned width": jb.fit(rows(X), rows(Y), bumps).basis.terms[1].width,
    }


def on_mesh():
    """Jobs that only a mesh can share out."""
    post = jb.fit(X, Y, SURFACE, **HELD)
    field = post.latent(jb.Grid(*AXES).where(np.add.outer(*AXES) < 1.5))
    series = np.nan_to_num(Y[:3500]).reshape(500, 7)
    batch = jb.fit(X[:500], np.tile(series, 3), Constant() + Linear())
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    schools = jb.hierarchical.Normal([28.0, 8, -3, 7, -1, 1, 18, 12], std_error=errors)
    return {
        "grid mean": field.mean,
        "grid variance": field.variance,
        "uneven points": post.predict_mean(X[:2047]),
        "batch": batch.weights.mean,
        "chains": schools.sample(jax.random.key(1), chains=3, draws=500)["scale"],
    }


def traced(rows):
    """A gradient under the caller's own jit."""

    def evidence(noise, X, y):
        return jb.fit(X, y, SURFACE, prior=HELD["prior"], noise_variance=noise).log_evidence

    def line(y):
        return jb.fit(X[:1100], y, Constant() + Linear(), noise_variance=0.01)

    post = jax.jit(line)(rows(Y[:1100]))
    return {
        "gradient": jax.jit(jax.grad(evidence, 2), static_argnums=0)(0.01, rows(X), rows(Y)),
        "batch of fits": jax.jit(jax.vmap(line))(rows(Y[:1100] * X[:4, :1])).log_evidence,
        "closed over": jax.jit(lambda x: post.predict_mean(x))(X[:3]),
    }


def under_mesh(rows):
    """What a program does between calls, with arrays that `rows` lays out."""
    post = jb.fit(((rows(X), rows(Y)) for _ in range(2)), basis=SURFACE, **HELD)
    grid = jb.Grid.covering(rows(X), (40, 52)).where(rows(X[:2080, 0].reshape(40, 52) < 0.7))
    jb.write_map(post.latent, grid, std=(std := np.empty(grid.shape)))
    return {"written map": std}


def _complaint(job):
    try:
        job()
    except (jb.InputError, jb.PrecisionError) as error:
        return str(error)
    return ""


def _compilations(job):
    names = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: names.append(event.endswith("backend_compile_duration"))
    )
    job()
    return sum(names)


def _with_x64(mesh, rows):
    post = jb.fit(rows(X), rows(Y), SURFACE, **HELD)
    with jax.set_mesh(mesh):
        field = post.predict(jb.Grid(*AXES))
        huge = jb.fit(X, Y, SURFACE, **HELD | {"noise_variance": 1e50})
        found = traced(rows) | under_mesh(lambda array: jax.reshard(rows(array), jax.P("card")))
        return found | {
            "too large": _complaint(lambda: huge.predict(jb.Grid(*AXES), dtype=np.float32)),
            "shown": repr(post.predict(rows(X))),
            "summary": _complaint(field.summary),
            "cells on a device": field.variance.addressable_data(0).size,
            "caller's arithmetic": (field.std * jnp.ones(field.std.shape)).sum()
            + post.log_evidence,
            "compiled again": _compilations(lambda: post.predict(jb.Grid(*AXES))),
        }


def main(path, process=None):
    if process is not None:
        address = "127.0.0.1:7654"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(process),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    mesh = jax.make_mesh((2, 2), ("host", "card"))
    sharding = jax.NamedSharding(mesh, jax.P(("host", "card")))

    def rows(array):
        own = np.array_split(array, jax.process_count())[jax.process_index()]
        with jax.enable_x64(True):
            return jax.make_array_from_process_local_data(sharding, own)

    found = on_rows(rows)
    spoilt = np.where(np.arange(len(X))[:, None] == 3000, np.inf, X)
    found["bad row"] = _complaint(lambda: jb.fit(rows(spoilt), rows(Y), SURFACE, **HELD))
    with jax.set_mesh(mesh):
        found |= on_mesh()
        found["own rows"] = _complaint(lambda: jb.fit(X, Y + jax.process_index(), SURFACE, **HELD))
    with jax.enable_x64(True):
        found |= _with_x64(mesh, rows)
        for name in ("gradient", "batch of fits"):
            found[name] = jax.reshard(found[name], jax.NamedSharding(mesh, jax.P()))
        np.savez(path, **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
