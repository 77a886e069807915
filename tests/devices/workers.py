"""Fits in workers that are started in every way, before and after JAX. Prints what each gave."""

import functools
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import joblib
import numpy as np

SETTINGS = jax.config.values

import jbayes as jb  # noqa: E402

X = np.linspace(0, 1, 50)
LINE = jb.basis.Constant() + jb.basis.Linear()
SECONDS = 100


def slope(factor):
    post = jb.fit(X, factor * X + 1e-3 * np.cos(99 * X), LINE)
    return round(float(np.diff(post.predict_mean([0.0, 1.0]))[0]), 2)


def outcome(answer):
    try:
        return answer(SECONDS)
    except RuntimeError as error:
        return str(error)


def in_pool(method, function=slope, *arguments):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return outcome(pool.apply_async(function, arguments or [2]).get)


def main():
    assert jb.gwas and jb.hierarchical and jb.conjugate and jb.sample  # noqa: PT018, which import
    found = {"fork before JAX": in_pool("fork")}
    assert SETTINGS.items() <= jax.config.values.items()
    with multiprocessing.get_context("fork").Pool(1) as early:
        jax.numpy.ones(3).sum()
        found["fork after JAX alone"] = in_pool("fork")
        post = jb.fit(X, np.cos(9 * X), LINE)
        found["fork before JAX, used after"] = outcome(early.apply_async(slope, [2]).get)
    found["fork after a fit"] = in_pool("fork")
    found["fork after a fit, to predict"] = in_pool("fork", post.predict, X)
    found["fork after a fit, to sample"] = in_pool("fork", functools.partial(jb.sample, 0), X, X)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        found["fork after a fit, in an executor"] = outcome(pool.submit(slope, 2).result)
    found |= {method: in_pool(method) for method in ("spawn", "forkserver")}
    found["loky"] = joblib.Parallel(2, timeout=SECONDS)([joblib.delayed(slope)(2)])[0]
    found["the parent"] = slope(2)
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
