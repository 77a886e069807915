"""The advice in each error about a model, its priors and its fit, followed once."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from advice import files_of, refused, unmet
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes import Learn
from jbayes._runtime import device
from jbayes.basis import (
    Auto,
    BSpline,
    Categorical,
    Constant,
    Custom,
    Fourier,
    Gaussian,
    Kernel,
    Lattice,
    Linear,
    Sine,
)
from jbayes.prior import ARD, Flat, Isotropic, Markov, Matern, Normal, Smooth

pytestmark = pytest.mark.slow
SEARCH = "dense implicit laplace lattice lbfgs leave_one_out newton pruning scarcity search"
# These are met in test_advice_process.py.
OF_A_PROCESS = "_auto/held.py", "_solvers/process", "_solvers/nearby"
COVERS = (
    *("_model", "_parameters", "prior", "basis/_custom.py"),
    *(file for file in files_of("_solvers", "_auto") if file not in files_of(*OF_A_PROCESS)),
    *(f"_inference/{name}.py" for name in SEARCH.split()),
)

RNG = np.random.default_rng(0)
X = RNG.random((30, 2))
x = X[:, 0]
Y = 1 + 2 * x + 0.1 * RNG.normal(size=30)
LINE, MESH = Constant() + Linear(), Lattice(0, 1, 20, scales=1)
HELD = {"prior": Markov(1.0, 4.0, grain=0.1), "noise_variance": 0.01}


def follows(post, where=x, y=Y, **options):
    """Whether a fit has converged and found the line."""
    return post.converged and np.std(post.predict(where, **options).mean - y) < 0.2


def test_bases_and_priors_of_the_wrong_kind():
    with refused("Wrap a function in jb.basis.Custom"):
        jb.fit(x, Y, jnp.sin)
    assert follows(jb.fit(x, Y, Constant() + Custom(jnp.sin)))
    with refused("such as jb.prior.Isotropic(), or be a list of those"):
        jb.fit(x, Y, LINE, prior="ridge")
    with refused("use Isotropic"):
        jb.fit(x, Y, LINE, prior=Smooth())
    assert follows(jb.fit(x, Y, LINE, prior=Isotropic()))
    with refused("give one for each, or None for a term's default"):
        jb.fit(x, Y, LINE, prior=[Isotropic()])
    with refused("give it None for its default"):
        jb.fit(x, Y, LINE, prior=[Smooth(), Isotropic()])
    start = jb.fit(x, Y, LINE, prior=[None, Isotropic()])
    assert follows(start)
    with refused("pass a fit with the same kinds of basis and prior"):
        jb.fit(x, Y, BSpline(0, 1, 6), start=start)
    assert follows(jb.fit(x, Y, LINE, prior=[None, Isotropic()], start=start))


def test_priors_of_the_wrong_size():
    with refused("give one for all, or one for each"):
        jb.fit(x, Y, LINE, prior=ARD([1, 1, 1]))
    with refused("give one entry for each"):
        jb.fit(x, Y, LINE, prior=Normal([0, 0, 0], 9.0))
    with refused("must be square"):
        Normal(0.0, np.ones((2, 3)))
    for prior in ARD(1.0), ARD([1, 1]), Normal([0, 0], 9 * np.eye(2)):
        assert follows(jb.fit(x, Y, LINE, prior=prior))
    with refused("give one for all, or one for each"):
        jb.fit(x, Y, BSpline(0, 1, 6), prior=Smooth(precision=[1, 1]))
    with refused("needs splines of size above 5"):
        jb.fit(x, Y, BSpline(0, 1, 5), prior=Smooth(5))
    assert follows(jb.fit(x, Y, BSpline(0, 1, 6), prior=Smooth(5, precision=1.0)))
    with refused("needs nu in"):
        jb.fit(x, Y, Kernel(x[:9]), prior=Matern(2.0, 1.0, 4.0))
    assert follows(jb.fit(x, Y, Kernel(x[:9]), prior=Matern(2.5, 1.0, 4.0), noise_variance=0.01))


def test_starts_and_bounds():
    with refused("bounds must be (low, high)"):
        Learn(bounds=1.0)
    with refused("each of its bounds must be one too"):
        Isotropic(Learn(bounds=([1, 2], 3)))
    with refused("as must a draw from its distribution"):
        Isotropic(dist.Uniform(1, 3).expand([2]))
    with refused("give it a distribution above zero"):
        Isotropic(dist.Uniform(-3, -1))
    for precision in Learn(bounds=(1, 3)), dist.Uniform(1, 3):
        assert follows(jb.fit(x, Y, LINE, prior=Isotropic(precision)))
    with refused("give one with jb.Learn(initial)"):
        Fourier(Learn(), 1)
    assert follows(jb.fit(x, Y, Constant() + Fourier(Learn(5.0), 1)))


def test_rows_that_cannot_inform_the_model():
    with refused("give some row a y and a positive sample_weight"):
        jb.fit(x, Y, LINE, sample_weight=0 * x)
    with refused("Drop it, or add rows in which it differs"):
        jb.fit(np.c_[x, 0 * x], Y, LINE)
    assert follows(jb.fit(x, Y, LINE, sample_weight=1 + 0 * x))
    assert follows(jb.fit(X, Y, LINE), X)
    with refused("Add rows, or fix noise_variance and the prior", jb.SingularError):
        jb.fit(x[:2], Y[:2], LINE)
    assert jb.fit(x[:3], Y[:3], LINE).converged
    assert jb.fit(x[:2], Y[:2], LINE, noise_variance=0.01).converged
    with refused("Remove some, or use jb.fit with a proper prior", jb.SingularError):
        jb.fit(x, Y, LINE + Linear())
    assert follows(jb.fit(x, Y, LINE + Linear(), prior=Isotropic()))
    with refused("Widen the box, or give Auto(bounds=...)"):
        jb.fit(x, Y, Sine(0.5, 2, 20))
    for basis in Sine(-2, 3, 20), Constant() + Auto(bounds=(-1, 2)):
        assert follows(jb.fit(x, Y, basis))


@pytest.mark.parametrize("total", [1.0, 1 + 1e-7, 2.0, 2.5])
def test_relative_weights(total):
    weights = np.full(30, total / 30)
    with refused("multiply it by the number of rows over its sum", jb.SingularError):
        jb.fit(x, Y, LINE, sample_weight=weights)
    post = jb.fit(x, Y, LINE, sample_weight=weights * 30 / weights.sum())
    assert_allclose(post.weights.std, jb.fit(x, Y, LINE).weights.std)


def test_weights_that_sum_to_one_are_named_on_every_route():
    weights = {"sample_weight": np.full(30, 1 / 30)}
    for call in (
        lambda: jb.fit(x, Y, **weights),
        lambda: jb.fit(np.c_[X, X**2], Y, **weights),
        lambda: jb.fit(x, Y, MESH, **weights),
        lambda: jb.fit(x, Y, Linear(), prior=Isotropic(), **weights),
        lambda: jb.fit(x, np.outer(Y, np.ones(16)), Constant(), **weights),
        lambda: jb.summarize(x, Y, LINE, **weights).fit(),
        lambda: jb.sample(0, x, Y, LINE, **weights),
    ):
        with refused("sample_weight is how many times each row counts", jb.SingularError):
            call()


def test_noise_and_known_errors():
    with refused("leave it out to have it learned"):
        jb.fit(x, Y, LINE, noise_variance=0)
    errors = np.r_[0, np.full(29, 0.1)]
    with refused("make one of them positive"):
        jb.fit(x, Y, LINE, std_error=errors, noise_variance=0)
    assert follows(jb.fit(x, Y, LINE, std_error=errors, noise_variance=0.01), std_error=0)
    post = jb.fit(x, Y, LINE, std_error=0.1, noise_variance=0)
    with refused("give loo the same errors"):
        post.loo(x, Y)
    assert np.std(post.loo(x, Y, std_error=0.1).mean - Y) < 0.2


def test_numbers_beyond_the_range_of_a_float():
    with refused("rescale y and any std_error"):
        jb.fit(x, 1e-200 * Y, LINE)
    with refused("rescale the data"):
        jb.fit(1e200 * x, Y, LINE)
    for unit, y in (1e-170, Y), (1e100, 1e-100 * Y):
        with refused("rescale the columns of X to be nearer 1"):
            jb.fit(unit * x, y, LINE, prior=[None, ARD()])
        assert jb.fit(x, y, LINE, prior=[None, ARD()]).converged
    with refused("rescale y, or leave dtype out", jb.PrecisionError):
        (large := jb.fit(x, 1e60 * Y, LINE)).predict(x, dtype=np.float32)
    assert_allclose(large.predict(x).mean / 1e60, Y, atol=0.4)
    assert follows(jb.fit(x, Y, LINE), dtype=np.float32)
    with refused("keep the inputs where its functions are defined"):
        jb.fit(x - 0.5, Y, Constant() + Custom(jnp.sqrt))
    assert follows(jb.fit(x, Y, Constant() + Custom(jnp.sqrt)))
    with refused("check the scale of the prior and the noise", jb.SingularError):
        jb.fit(x, 1e100 * Y, Linear(), prior=Isotropic(1.0), noise_variance=1e-200)
    assert jb.fit(x, 1e100 * Y, Linear(), prior=Isotropic(1e-200), noise_variance=1e198).converged


def test_statistics():
    statistics = jb.summarize(x, Y, LINE)
    with refused("This model needs values for ['noise_variance', 'precision']"):
        statistics.log_evidence(prior=Isotropic(), precision=1.0)
    assert np.isfinite(statistics.log_evidence(prior=Isotropic(), precision=1, noise_variance=1))
    many, bumps = np.linspace(0, 1, 200_000), Gaussian(np.linspace(0, 1, 60), 0.3)
    model = {"prior": Isotropic(1e-6), "noise_variance": 1e-6}
    with refused("exact=True, or pass the rows to jb.fit", jb.PrecisionError):
        jb.summarize(many, 1 + 2 * many, bumps).fit(**model)
    assert follows(jb.summarize(many, 1 + 2 * many, bumps, exact=True).fit(**model))
    assert follows(jb.fit(many, 1 + 2 * many, bumps, **model))


def test_counts_that_are_all_zero():
    rows, counts = ([0, 0, 1, 1], [0, 0, 3, 4], Categorical()), jb.likelihood.Poisson()
    with refused("a proper prior, such as jb.prior.Isotropic(1.0)", jb.SingularError):
        jb.fit(*rows, prior=Flat(), likelihood=counts)
    assert jb.fit(*rows, prior=Isotropic(1.0), likelihood=counts).converged


def test_custom_features():
    with refused("function must be callable"):
        Custom("sin")
    with refused("use basis(X).shape[1]"):
        _ = Custom(jnp.sin).size
    assert Custom(jnp.sin)(X).shape[1] == 2
    with refused("It must use jax.numpy"):
        jb.fit(x, Y, Custom(np.sin))
    with refused("return float64", jb.PrecisionError):
        jb.fit(x, Y, Custom(lambda row: row.astype(np.float32)))
    with refused("return at least one"):
        jb.fit(x, Y, Custom(lambda row: row[:0]))
    assert follows(jb.fit(x, Y, Constant() + Custom(lambda row: row[:1].astype(np.float64))))


def test_the_default_model():
    with refused("such as post.basis from a fit made outside"), jax.enable_x64(True):
        jax.jit(lambda y: jb.fit(x, y).log_evidence)(Y)
    post = jb.fit(x, Y, prior=Matern())
    with jax.enable_x64(True):
        assert jax.jit(lambda y: jb.fit(x, y, post.basis).converged)(Y)
    with refused("Fit again, with Auto(bounds=...) covering all the rows to come"):
        post.update([3.7], [8.4])
    post = jb.fit(x, Y, Constant() + Auto(bounds=(0, 4)), prior=Matern())
    assert post.update([3.7], [8.4]).converged
    with refused("pass a list with a prior for each term, or choose an explicit basis"):
        jb.fit(x, Y, prior=Isotropic())
    assert follows(jb.fit(x, Y, prior=[Isotropic(), None]))
    wide = np.c_[x, np.random.default_rng(1).random((30, 50))]
    with refused("Choose some with Auto(columns=...), and add terms such as Linear"):
        jb.fit(wide, Y)
    rest = Constant() + Auto(columns=[0]) + Linear(range(1, 51))
    assert follows(jb.fit(wide, Y, rest, prior=[None, None, Isotropic()]), wide)
    some, y = wide[:, :4], np.sin(6 * x)
    with refused("fit again on all the rows"):
        jb.fit(some, y, prior=Matern()).update(some + 5, y)
    assert jb.fit(np.r_[some, some + 5], np.r_[y, y]).converged


def test_what_can_stand_beside_a_lattice():
    with refused("use a BSpline or Fourier term"):
        jb.fit(X, Y, MESH + Auto(1))
    for other in BSpline(0, 1, 5, column=1), Fourier(1.0, 1, column=1):
        assert follows(jb.fit(X, Y, MESH + other), X)
    with refused("Drop it, or give it such a prior and fixed parameters"):
        jb.fit(X, Y, MESH + Linear(1), prior=[None, ARD()])
    assert follows(jb.fit(X, Y, MESH + Linear(1), prior=[None, Isotropic()]), X)
    with refused("one Auto term, of one or two columns"):
        jb.fit(np.c_[X, x**2], Y, prior=Markov())
    assert follows(jb.fit(x, Y, prior=Markov()))


def test_a_lattice(monkeypatch):
    with refused("Fit again with a wider Lattice"):
        jb.fit(2 * x, Y, MESH, **HELD)
    assert follows(jb.fit(2 * x, Y, Lattice(0, 2, 20, scales=1), **HELD), 2 * x)
    with refused("fit the first and update with the rest"):
        jb.summarize(x, Y, MESH)
    post = jb.fit(x[:15], Y[:15], MESH, **HELD).update(x[15:], Y[15:])
    assert follows(post)
    with refused("close over it, or ask outside"), jax.enable_x64(True):
        jax.jit(lambda post: post.covariance(x[:2]))(post)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(lambda: post.covariance(x[:2]))(), post.covariance(x[:2]))
    with refused("give one value, one for each scale"):
        jb.fit(x, Y, MESH, prior=Markov([1.0, 2.0]))
    two = jb.fit(x, Y, Lattice(0, 1, 20, scales=2, ratio=2), **HELD)
    with refused("leave it out"):
        jb.fit(x, Y, MESH, start=two)
    assert follows(jb.fit(x, Y, MESH))
    with refused("no lengthscale is thousands of times its mesh's spacing", jb.SingularError):
        jb.fit(x, Y, MESH, prior=Markov(1e200, 4.0, grain=0.1), noise_variance=0.01)
    monkeypatch.setattr(device, "memory_bytes", lambda: 1e18)
    with refused("use a coarser mesh"):
        jb.fit(x, Y, Lattice(0, 1, 10**9, scales=1), **HELD)


def test_bounds_are_put_in_order():
    with refused("with low below high"):
        Learn(bounds=(1, 0.1))
    with refused("start between them"):
        Learn(2, bounds=(0.1, 1))
    with refused("cannot be negative"):
        Isotropic(Learn(bounds=(-1, 1)))
    assert follows(jb.fit(x, Y, LINE, prior=Isotropic(Learn(0.5, bounds=(0.1, 1)))))


def test_the_numbers_of_a_prior_are_made_valid():
    for advice, covariance in {
        "has a negative variance": [[-9, 0], [0, 9]],
        "must be symmetric": [[9, 1], [0, 9]],
        "must be semi-definite": [[9, 10], [10, 9]],
    }.items():
        with refused(advice):
            Normal(0, covariance)
    with refused("precision must be positive"):
        ARD([0, 1])
    for prior in (Normal(0, [[9, 1], [1, 9]]), ARD([0.1, 1])):
        assert follows(jb.fit(x, Y, LINE, prior=prior))
    with refused("must lie within ±1"):
        Markov(tilt=30)
    assert Markov(tilt=0.3).tilt == 0.3


def test_loo_is_given_the_rows_that_were_fitted():
    post = jb.fit(x, Y, LINE, noise_variance=0.01)
    with refused("loo needs those, or some of them"):
        post.loo(100 * x, Y)
    assert_allclose(post.loo(x[:5], Y[:5]).mean, post.loo(x, Y).mean[:5])


def test_work_is_made_smaller(monkeypatch):
    monkeypatch.setattr(device, "memory_bytes", lambda: 1e8)
    with refused("use fewer: memory grows as their square"):
        jb.fit(x, Y, BSpline(0, 1, 10**4))
    assert follows(jb.fit(x, Y, BSpline(0, 1, 10)))
    with refused("use a coarser mesh"):
        jb.fit(X, Y, Lattice([0, 0], [1, 1], 300, scales=1), **HELD)
    post = jb.fit(x, Y, MESH, **HELD)
    with refused("draw fewer at a time"):
        post.draw(0, 10**5)
    assert post.draw(0, 2)(x).shape == (2, 30)


def test_a_sphere():
    places, globe = X * [300, 80], Constant() + Auto(sphere=(0, 1))
    y = np.cos(np.radians(places)).prod(axis=1)
    with refused("Give sphere the longitude first, and both in degrees"):
        jb.fit(places[:, ::-1], y, globe)
    assert_allclose(jb.fit(places, y, globe).predict_mean(places), y, atol=0.05)
    with refused("project the coordinates and leave sphere out"):
        jb.fit(places, y, globe, prior=Matern())
    assert_allclose(jb.fit(places, y, prior=Matern()).predict_mean(places), y, atol=0.05)


def test_every_error_was_met():
    assert unmet(*COVERS) == []
