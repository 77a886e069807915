"""Whatever `save` writes, `load` reads: models drawn at random, from fixed seeds."""

import jax.numpy as jnp
import numpy as np
import pytest
from kriging import by_hand
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes import basis, prior
from jbayes._auto import default


def squares(row, scale):
    return jnp.square(row) * scale


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def plain_prior(rng, size):
    root = rng.normal(size=(size, pick(rng, 1, size)))
    return pick(
        rng,
        prior.Isotropic(2.0),
        prior.ARD(np.where(rng.random(size) < pick(rng, 0.3, 1), np.inf, 0.5)),
        prior.Normal(rng.normal(size=size), rng.random(size)),
        prior.Normal(0.0, root @ root.T),
    )


def term(rng):
    """A term over the numeric columns 0 and 1 and the labels of column 2, and a held prior."""
    size, column = int(pick(rng, 4, 7, 17)), int(rng.integers(2))
    spline, sine = basis.BSpline(0, 1, size, column=column), basis.Sine(-1, 2, size, column=column)
    factor, centres = basis.Categorical([2, 0, 1], column=2), np.sort(rng.random(size))
    length = pick(rng, 0.4, [0.3, 0.6])
    process = pick(rng, prior.Matern(1.5, length, 1.0), prior.SquaredExponential(length, 2.0))
    plain, count = pick(
        rng,
        (basis.Linear([0, 1], scale=pick(rng, None, [2, 3])), 2),
        (basis.Polynomial(3, column=column), 3),
        (basis.Gaussian(centres, 0.3, pick(rng, True, False), column=column), size),
        (basis.Sigmoid(centres, 0.1 + centres, column=column), size),
        (basis.Fourier(0.7, 2, column=column) * factor, 12),
        ((basis.Constant() + basis.Linear(0)) * spline, 2 * size),
        (basis.Lattice([0, 0], [1, 1], [5, 6], scales=1, columns=[0, 1]), 30),
        (basis.Custom(squares, np.array(2.0), columns=[1, 0]), 2),
    )
    return pick(
        rng,
        *[(plain, plain_prior(rng, count))] * 4,
        (spline, prior.Smooth(int(pick(rng, 1, 2)), 3.0)),
        (sine, prior.Matern(2.5, 0.4, 1.0)),
        (basis.Sine(-1, 2, size) * basis.Sine(-1, 2, 17), process),
        (basis.Kernel(rng.random((size, 2)), columns=[0, 1]), process),
    )


def rows(rng, count, outputs=(), *, errors=False):
    X = np.c_[rng.random((count, 2)), np.arange(count) % 3]
    y = np.add.outer(np.sin(4 * X[:, 0]), np.zeros(outputs)) + rng.normal(size=(count, *outputs))
    if rng.random() < 0.3:
        y[-1] = np.nan
    given = {"sample_weight": pick(rng, None, 1.0 + rng.integers(3, size=count))}
    return X, y, given | ({"std_error": 0.1 + rng.random(count)} if errors else {})


def answers(post, X, y, given):
    """Every question, of the rows that were fitted first."""
    errors = {"std_error": 0.2} if "std_error" in given else {}
    some, found = X[:4], [post.log_evidence, post.noise_variance, post.converged]
    asked = [post.predict(some, **errors), post.latent(some), post.term(-1, some)]
    asked += [post.average(some), post.weights]
    if isinstance(post.likelihood, jb.likelihood.Gaussian):
        asked += [post.loo(X, y, **given), post.update(X, y, **given).latent(some)]
    found += [part for one in asked for part in (one.mean, one.variance)]
    return [*found, post.covariance(some), post.draw(0, 2)(some)]


def reloaded(result, folder):
    result.save(folder / "first")
    loaded = jb.load(folder / "first", custom=squares)
    assert str(loaded.summary()) == str(result.summary())
    return loaded


def assert_round_trip(post, folder, *data):
    pairs = zip(answers(reloaded(post, folder), *data), answers(post, *data), strict=True)
    for loaded, original in pairs:
        assert_allclose(loaded, original, rtol=1e-6, atol=1e-8)


def seeds(quick, count):
    return [pytest.param(k, marks=[pytest.mark.slow] * (k >= quick)) for k in range(count)]


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_a_dense_model(seed, tmp_path):
    rng = np.random.default_rng(seed)
    parts = [term(rng) for _ in range(pick(rng, 1, 1, 2))]
    level = [(basis.Constant(), None), (basis.Categorical(column=2), prior.Flat())]
    terms, priors = zip(*level[: pick(rng, 0, 1, 2)], *parts, strict=True)
    outputs = pick(rng, (), (), (), (1,), (2,))
    X, y, given = rows(rng, pick(rng, 6, 40), outputs, errors=rng.random() < 0.3)
    model = {"prior": list(priors), "noise_variance": 0.3}
    if "std_error" not in given and rng.random() < 0.2:
        y, model = (
            np.round(np.exp(y)),
            {"prior": list(priors), "likelihood": jb.likelihood.Poisson()},
        )
        y[:3] += 1
    post = jb.fit(X, y, sum(terms[1:], terms[0]), **model, **given)
    if "likelihood" not in model and rng.random() < 0.3:
        more = rows(rng, pick(rng, 2, 70), outputs, errors="std_error" in given)
        post = post.update(*more[:2], **more[2])
    assert_round_trip(post, tmp_path, X, y, given)


@pytest.mark.parametrize("seed", seeds(2, 16))
def test_a_process_at_its_rows(seed, tmp_path, monkeypatch):
    if seed % 2:  # it is held through neighbours
        monkeypatch.setattr(default, "_HELD_EXACTLY", (0, 0))
    rng = np.random.default_rng(seed)
    columns = pick(rng, [0], [1, 0])
    parts = ["trend", "rough", "amplitude", "site", "noise_field", *["season"] * (columns == [0])]
    process = by_hand(len(columns), *(name for name in parts if rng.random() < 0.5))
    others = [
        (basis.Constant(), None),
        (basis.Categorical(column=2), pick(rng, prior.Flat(), prior.Isotropic(2.0))),
        (basis.Polynomial(2, column=1), pick(rng, prior.Flat(), prior.Isotropic(2.0))),
        (basis.Custom(squares, np.array(2.0), columns=[1, 0]), prior.Isotropic(1.0)),
    ]
    auto = basis.Auto(columns, pick(rng, None, (0, 2))), process
    terms, priors = zip(*(one for one in others if rng.random() < 0.5), auto, strict=True)
    outputs = pick(rng, (), (), (2,))
    X, y, given = rows(rng, 20, outputs, errors=rng.random() < 0.3)
    post = jb.fit(X, y, sum(terms[1:], terms[0]), prior=list(priors), **given)
    if rng.random() < 0.3:
        more = rows(rng, 3, outputs, errors="std_error" in given)
        post = post.update(*more[:2], **more[2])
    assert_round_trip(post, tmp_path, X, y, given)


def test_outputs_that_the_default_model_holds_in_different_ways(rng, tmp_path):
    x = np.linspace(0, 1, 40)
    y = np.c_[np.sin(5 * x) + 0.1 * rng.normal(size=40) + 9 * (x == x[17]), np.ones(40)]
    post = jb.fit(x, y)
    loaded = reloaded(post, tmp_path)
    assert [type(one).__name__ for one in loaded.prior] == ["Process", "Matern"]
    assert [rows.tolist() for rows in loaded.summary().outliers] == [[17], []]
    assert_allclose(loaded.predict(x).quantile(0.9), post.predict(x).quantile(0.9))


@pytest.mark.parametrize("seed", seeds(2, 8))
def test_statistics(seed, tmp_path):
    rng = np.random.default_rng(seed)
    whole = basis.Constant() + pick(rng, basis.Linear([0, 1]), basis.BSpline(0, 1, 60))
    X, y, given = rows(rng, pick(rng, 3, 90), pick(rng, (), (2,)), errors=seed % 2)
    noise = {"noise_variance": 0.3} if seed % 2 else {}
    statistics = jb.summarize(X, y, whole, **given, **noise, exact=pick(rng, True, False))
    fits = (
        (one + statistics).fit(prior=[None, prior.Isotropic(1.0)], noise_variance=0.3)
        for one in (reloaded(statistics, tmp_path), statistics)
    )
    for loaded, original in zip(*(answers(fit, X, y, given) for fit in fits), strict=True):
        assert_allclose(loaded, original, rtol=1e-6, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_lattice(seed, tmp_path):
    rng = np.random.default_rng(seed)
    mesh = basis.Lattice(0, 1, 30, scales=1 + seed, ratio=2, columns=0)
    held = prior.Markov(0.3, 1.0, tilt=0.0, grain=0.1, grain_tilt=0.0)
    X, y, given = rows(rng, 12, (2,) * seed, errors=seed)
    whole, priors = (basis.Linear(1) + mesh, [None, held]) if seed else (mesh, held)
    post = jb.fit(X, y, whole, prior=priors, noise_variance=0.3, **given)
    assert_round_trip(post, tmp_path, X, y, given)


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [(), (16,)])
@pytest.mark.parametrize("chosen", [prior.Flat(), prior.ARD()], ids=["Student", "pruned"])
def test_a_learned_model(chosen, outputs, rng, tmp_path):
    X, y, given = rows(rng, 12, outputs)
    post = jb.fit(X, y, basis.Constant() + basis.Linear(), prior=[None, chosen], **given)
    assert_round_trip(post, tmp_path, X, y, given)


@pytest.mark.parametrize("zeros", [False, True], ids=["no flat weights", "no nonzero rows"])
def test_an_empty_part_of_a_wide_model(zeros, rng, tmp_path):
    X, y = rng.normal(size=(40, 4097)), rng.normal(size=40)
    held = {"prior": prior.Isotropic(1.0), "noise_variance": 1.0}
    post = jb.fit(X * (not zeros), y * (not zeros), basis.Linear(), **held)
    post.save(tmp_path / "wide")
    assert_allclose(jb.load(tmp_path / "wide").predict(X[:3] + 1).std, post.predict(X[:3] + 1).std)
