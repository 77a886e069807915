"""Every solver answers every question as the same model does with full matrices.

The reference writes the prior of f at all the points at once, and conditions on y by the textbook
formula. It shares only the features and the priors' own variances with the solvers.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import jbayes as jb
from jbayes._data.rows import Rows
from jbayes._model.specify import specify
from jbayes._parameters.space import Space, unknowns
from jbayes._solvers.dense.gather import gather
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.rereading import Rereading
from jbayes._tables.columns import Columns
from jbayes.basis import BSpline, Constant, Lattice, Linear, Sine
from jbayes.prior import Flat, Isotropic, Markov, Matern

NOISE, SLOPE_PRECISION, PRECISION = 0.04, 2.0, 3.0
MARKOV = Markov([0.3, 0.8], [0.4, 0.7], tilt=0.2, grain=[0.2, 0.5], grain_tilt=0)
LATTICE = Lattice(0, 1, [9, 9], scales=2, ratio=2)
TERMS = {
    "dense": (BSpline(0, 1, 6) * BSpline(0, 1, 5), Isotropic(PRECISION)),
    "dense_compiled": (BSpline(0, 1, 6) * BSpline(0, 1, 7), Isotropic(PRECISION)),
    "few_rows": (BSpline(0, 1, 17) * BSpline(0, 1, 17), Isotropic(PRECISION)),
    "lattice": (LATTICE, MARKOV),
}
RANDOM = np.random.default_rng(0)
# Rows and queries lie on the lattice's nodes, where its function is exactly φᵀw.
NODES = np.stack(np.meshgrid(*[np.linspace(0, 1, 9)] * 2, indexing="ij"), axis=-1).reshape(-1, 2)
X, WHERE = np.split(RANDOM.permutation(NODES)[:62], [50])
Y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.2 * RANDOM.normal(size=50)
COUNTS, ERRORS = RANDOM.integers(1, 3, 50), RANDOM.uniform(0.05, 0.3, 50)


@functools.cache
def term_covariance(name):
    """The prior covariance of the term's weights."""
    term, prior = TERMS[name]
    if name != "lattice":
        return np.eye(term.size) / PRECISION
    # With no information in its one row, a fit returns its prior.
    vague = jb.fit(X[:1], [0.0], term, prior=prior, noise_variance=1e-3, std_error=1e9)
    with jax.enable_x64(True):
        draws = vague._latents[0]
        factor = lattice_root(draws)
    return factor @ factor.T


def lattice_root(latent):
    """A root of the prior covariance, from the full precision matrix of the lattice's nodes."""
    from jbayes._solvers.lattice.stencils import coefficients_of

    pattern, stencils = latent.design.pattern, coefficients_of(latent.model).precision
    neighbours, precision = pattern.neighbours(), np.zeros((pattern.size,) * 2)
    rows, places = np.nonzero(neighbours >= 0)
    precision[rows, neighbours[rows, places]] = stencils[pattern.kinds()][rows, places]
    return np.linalg.inv(np.linalg.cholesky(precision[: pattern.nodes, : pattern.nodes])).T


class Reference(NamedTuple):
    design: object
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float

    @classmethod
    def of(cls, name, rows):
        basis = Constant() + Linear([1]) + TERMS[name][0]
        prior = linalg.block_diag([[1 / SLOPE_PRECISION]], term_covariance(name))
        repeated = np.repeat(np.arange(50)[rows], COUNTS[rows])
        design, y, noise = basis(X[repeated]), Y[repeated], NOISE + ERRORS[repeated] ** 2
        precision = design.T @ (design / noise[:, None]) + linalg.block_diag(
            0, np.linalg.inv(prior)
        )
        covariance = np.linalg.inv(precision)
        # Contrasts are free of the flat intercept.
        contrasts = linalg.null_space(np.ones((1, len(y)))).T
        joint = contrasts @ (design[:, 1:] @ prior @ design[:, 1:].T + np.diag(noise)) @ contrasts.T
        evidence = stats.multivariate_normal(cov=joint).logpdf(contrasts @ y) - np.log(len(y)) / 2
        return cls(basis, covariance @ design.T @ (y / noise), covariance, evidence)

    def check(self, found, features, extra=0.0, **tolerances):
        variance = np.einsum("im,mn,in->i", features, self.covariance, features) + extra
        tolerances = {"rtol": 1e-6, "atol": 1e-8} | tolerances
        assert_allclose(np.ravel(found.mean), features @ self.mean, **tolerances)
        assert_allclose(np.ravel(found.variance), variance, **tolerances)


def fit(name, rows=slice(None)):
    term, prior = TERMS[name]
    return jb.fit(
        X[rows],
        Y[rows],
        Constant() + Linear([1]) + term,
        prior=[Flat(), Isotropic(SLOPE_PRECISION), prior],
        noise_variance=NOISE,
        std_error=ERRORS[rows],
        sample_weight=COUNTS[rows],
    )


@pytest.fixture(scope="module", params=TERMS)
def case(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "dense_compiled":
            patch.setattr("jbayes.basis._base._MOST_ENTRIES", -1)
        yield request.param, fit(request.param), Reference.of(request.param, slice(None))


def test_each_case_reaches_its_own_solver(case):
    name, post, _ = case
    root = type(getattr(post._latents[0], "root", None)).__name__
    assert root == {"few_rows": "Deflation", "lattice": "NoneType"}.get(name, "ndarray")


def test_evidence_weights_and_degrees_of_freedom(case):
    _, post, reference = case
    assert_allclose(post.log_evidence, reference.log_evidence, rtol=1e-8)
    reference.check(post.weights, np.eye(len(reference.mean)))
    design, summary = reference.design(X), post.summary()
    leverage = np.einsum("im,mn,in->i", design, reference.covariance, design)
    wanted = COUNTS @ (leverage / (NOISE + ERRORS**2))
    assert_allclose([summary.rows, summary.effective_degrees_of_freedom], [COUNTS.sum(), wanted])


def test_points_and_grids(case):
    _, post, reference = case
    reference.check(post.latent(WHERE), reference.design(WHERE))
    reference.check(post.predict(WHERE, std_error=0.5), reference.design(WHERE), NOISE + 0.25)
    reference.check(post.latent(jb.Grid(*[np.linspace(0, 1, 9)] * 2)), reference.design(NODES))
    assert_allclose(post.predict_mean(WHERE), reference.design(WHERE) @ reference.mean)


@pytest.mark.parametrize(("index", "columns"), [(1, slice(1, 2)), (2, slice(2, None))])
def test_terms(case, index, columns):
    _, post, reference = case
    features = np.zeros((len(WHERE), len(reference.mean)))
    features[:, columns] = reference.design(WHERE)[:, columns]
    reference.check(post.term(index, WHERE), features)


def test_slopes_are_the_limit_of_differences(case):
    _, post, _ = case
    points, step = 0.9 * WHERE[:3] + 0.031, np.array([0, 1e-5])
    contrast = np.kron([-1, 1], np.eye(3)) / 2e-5
    ends = np.concatenate([points - step, points + step])
    found = post.derivative(points, column=1)
    assert_allclose(found.mean, contrast @ post.predict_mean(ends), rtol=1e-6)
    assert_allclose(found.variance, np.diag(contrast @ post.covariance(ends) @ contrast.T), 1e-3)


def test_averages_covariances_and_draws(case):
    _, post, reference = case
    features, weights = reference.design(WHERE), np.arange(1.0, 13)
    joint = features @ reference.covariance @ features.T
    reference.check(post.average(WHERE, weights), (weights @ features / weights.sum())[None])
    assert_allclose(post.covariance(WHERE), joint, rtol=1e-6, atol=1e-9)
    draws = post.draw(0, 2000)(WHERE) - features @ reference.mean
    white = linalg.solve_triangular(np.linalg.cholesky(joint), draws.T, lower=True)
    assert_allclose(white @ white.T / 2000, np.eye(12), atol=0.12)


def test_leaving_a_row_out_is_refitting_without_it(case):
    name, post, _ = case
    found = post.loo(X, Y, std_error=ERRORS, sample_weight=COUNTS)
    for row in (0, 31):
        reference, one = Reference.of(name, np.arange(50) != row), found._part((row,))
        reference.check(one, reference.design(X[[row]]), NOISE + ERRORS[row] ** 2)


def test_updating_is_fitting_all_the_rows(case):
    name, _, reference = case
    rest = {"std_error": ERRORS[30:], "sample_weight": COUNTS[30:]}
    post = fit(name, slice(30)).update(X[30:], Y[30:], **rest)
    assert_allclose(post.log_evidence, reference.log_evidence, rtol=1e-8)
    reference.check(post.latent(WHERE), reference.design(WHERE))


def test_a_saved_fit_is_the_same(case, tmp_path):
    _, post, reference = case
    post.save(tmp_path / "fit.jbayes")
    reference.check(jb.load(tmp_path / "fit.jbayes").latent(WHERE), reference.design(WHERE))


def evidence_of(name):
    """A solver for some unknowns, and their space. `test_lattice.py` has the lattice's two."""
    size, rows = 20 if name == "few_rows" else 5, Rows(COUNTS, X, Y)
    basis = (Constant() + Linear([1]) + Sine(-1, 2, size) * Sine(-1, 2, size)).bind(Columns(2))
    spec, zero = specify(basis, [Flat(), Isotropic(), Matern()], None), np.zeros(())
    values = [np.ones(()), np.ones(2), np.ones(()), np.ones(())]
    assert len(values) == len(unknowns(spec))
    if name == "rereading":
        solver = Rereading(rows._replace(error_variance=ERRORS**2), zero, False)
    else:
        summary = gather(rows, basis, zero, root=name != "by_cholesky")
        solver = OnePass.of(summary, spec, exact=name == "by_qr")
    return solver, Space.around(spec, values)


@pytest.mark.parametrize("name", ["by_cholesky", "by_qr", "few_rows", "rereading"])
def test_gradients_match_finite_differences(name, x64):
    solver, space = evidence_of(name)
    at, point = functools.partial(solver.differentiate, space), np.array([0.3, -1, -0.6, 0.1, -3])
    _, gradient, information, _ = at(point)
    wanted = [(at(point + step)[0] - at(point - step)[0]) / 2e-5 for step in 1e-5 * np.eye(5)]
    assert_allclose(gradient, wanted, rtol=1e-6, atol=1e-7)
    assert np.linalg.eigvalsh(information)[0] > 0


def test_both_factorisations_give_one_average_information(x64):
    (by_rows, space), point = evidence_of("few_rows"), np.array([0.3, -1, -0.6, 0.1, -3])
    by_weights = OnePass(by_rows.summary, by_rows.problem._replace(root=None), False)
    assert by_rows.has_few_rows
    for ours, theirs in zip(
        *(s.differentiate(space, point)[:3] for s in (by_rows, by_weights)), strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-8)
