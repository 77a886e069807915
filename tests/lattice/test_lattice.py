"""A lattice model with given hyperparameters, against the dense solver and dense formulas."""

import functools
import pickle

import jax
import numpy as np
import pytest
from scipy import linalg, sparse, special, stats

import jbayes as jb
from jbayes._data.rows import Rows
from jbayes._solvers.lattice import patches
from jbayes._solvers.lattice.rows import noise_shapes
from jbayes._solvers.lattice.solver import LatticeSolver, Patches
from jbayes._solvers.lattice.specify import specify_lattice
from jbayes._solvers.lattice.start import first_point
from jbayes._solvers.lattice.stencils import coefficients_of
from jbayes.basis import Constant, Lattice, Linear
from jbayes.prior import Flat, Isotropic, Markov, Normal

NODES, NOISE, SLOPE_PRECISION = (25, 13), 0.05, 2.0
LATTICE = Lattice([0, -1], [12, 2], NODES, scales=2, ratio=3)
BASIS = Constant() + LATTICE + Linear(columns=[2])
MARKOV = Markov(
    [[1.5, 0.6], [4.0, 2.0]],
    [0.7, 2.0],
    tilt=[0.6, -0.3],
    grain=[[1.0, 0.7], [2.0, 1.0]],
    grain_tilt=[-0.8, 0.2],
)
PRIORS = [Flat(), MARKOV, Isotropic(SLOPE_PRECISION)]


def operator(shape, h, tilt, slope):
    """-∇·H∇, summed cell by cell, with a Robin term at the edges; and the nodes' areas."""
    cross, size = tilt * np.sqrt(h[0] * h[1]), shape[0] * shape[1]
    a, b, c = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1], [2, -2, -2, 2]]) / 2
    cell = h[0] * np.outer(a, a) + h[1] * np.outer(b, b) + cross * (np.outer(a, b) + np.outer(b, a))
    cell += (h.sum() / 4 - cross**2 / h.sum()) * np.outer(c, c)
    numbers, matrix = np.arange(size).reshape(shape), np.zeros((size, size))
    for i, j in np.ndindex(shape[0] - 1, shape[1] - 1):
        corners = numbers[i : i + 2, j : j + 2].ravel()
        matrix[np.ix_(corners, corners)] += cell
    ends = [np.isin(np.arange(n), [0, n - 1]) * 1.0 for n in shape]
    widths = [1 - end / 2 for end in ends]
    edges = h[0] * slope[0] * np.outer(ends[0], widths[1])
    edges += h[1] * slope[1] * np.outer(widths[0], ends[1])
    return matrix + np.diag(edges.ravel()), np.outer(*widths).ravel()


def precision(k, shape):
    """The prior precision of one mesh, before it is scaled."""
    outer, inner = (
        (length[k] / LATTICE.cells[k]) ** 2 / 2 for length in (MARKOV.lengthscale, MARKOV.grain)
    )
    slope = 0.55 / np.sqrt(np.maximum(outer, inner))
    first, areas = operator(shape, outer, MARKOV.tilt[k], slope)
    second = sparse.csr_array(operator(shape, inner, MARKOV.grain_tilt[k], slope)[0])
    return np.diag(areas) + 2 * first + (second @ sparse.diags_array(1 / areas) @ second)


def spectrum(k):
    """Far from the edges every row is the same stencil, whose transform gives the spectrum."""
    stencil = np.roll(np.pad(precision(k, (9, 9))[40].reshape(9, 9), (0, 247)), (-4, -4), (0, 1))
    return 1 / np.fft.fft2(stencil).real


def field_covariance(k, shape):
    """The prior covariance of one mesh, scaled by the variance at the centre of a large one."""
    return MARKOV.variance[k] / spectrum(k).mean() * np.linalg.inv(precision(k, shape))


def rows(seed, count, *, on_nodes=False):
    rng = np.random.default_rng(seed)
    places = (
        rng.integers(NODES, size=(count, 2))
        if on_nodes
        else rng.uniform(0, np.subtract(NODES, 1), (count, 2))
    )
    X = np.c_[LATTICE.low + places * LATTICE.spacing, rng.normal(50, 1, count)]
    return X, 100 + np.sin(X[:, 0]) * X[:, 1] + 0.5 * X[:, 2] + 0.3 * rng.normal(size=count)


def fit(X, y, **options):
    return jb.fit(X, y, BASIS, prior=PRIORS, noise_variance=NOISE, **options)


@pytest.fixture(scope="module")
def post():
    return fit(*rows(0, 200))


@pytest.fixture(scope="module")
def pair():
    """The same model by both solvers, on nodes, where nothing lies between the functions."""
    X, y = rows(1, 200, on_nodes=True)
    rng = np.random.default_rng(2)
    y[:3] = np.nan
    options = {"sample_weight": rng.integers(0, 3, 200), "std_error": rng.uniform(0, 0.3, 200)}
    blocks = [field_covariance(*mesh) for mesh in enumerate(LATTICE.meshes.shapes)]
    joint = Normal(0.0, linalg.block_diag(*blocks))
    dense = jb.fit(X, y, BASIS, prior=[Flat(), joint, PRIORS[2]], noise_variance=NOISE, **options)
    return fit(X, y, **options), dense, (X, y), options


def assert_alike(found, wanted, tolerance=1e-8):
    np.testing.assert_allclose(found.mean, wanted.mean, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(found.variance, wanted.variance, rtol=tolerance)


def test_evidence_and_variances_equal_the_dense_solvers(pair):
    post, dense, (X, y), options = pair
    assert post.log_evidence == pytest.approx(dense.log_evidence, abs=1e-8)
    where = rows(3, 40, on_nodes=True)[0]
    assert_alike(post.predict(where, std_error=0), dense.predict(where, std_error=0))
    assert_alike(post.weights, dense.weights)
    assert_alike(post.average(where), dense.average(where))
    for index in range(3):
        assert_alike(post.term(index, where), dense.term(index, where))
    assert_alike(post.loo(X, y, **options), dense.loo(X, y, **options))
    np.testing.assert_allclose(post.covariance(where), dense.covariance(where), atol=1e-8)
    np.testing.assert_allclose(post.predict_mean(where), dense.predict_mean(where), rtol=1e-10)
    ours, theirs = post.summary(), dense.summary()
    assert (ours.rows, ours.missing) == (theirs.rows, theirs.missing)
    assert ours.effective_degrees_of_freedom == pytest.approx(theirs.effective_degrees_of_freedom)


def exact_solver(design, X, y, errors):
    return LatticeSolver(design, Rows(np.ones(len(y)), X, y, errors**2), lambda _: None)


def patch_solver(design, X, y, errors, share=(1, 0.5, 1, 0.2, 1)):
    found = patches.patches_of(design, X.reshape(5, 40, 3), *np.reshape([y, errors**2], (2, 5, 40)))
    return Patches(found, np.array(share, float), lambda _: None)


@pytest.mark.parametrize("solver", [exact_solver, patch_solver])
def test_the_gradient_matches_finite_differences(solver, post, x64):
    latent = post._latents[0]
    solver = solver(latent.design, *rows(0, 200), np.linspace(0, 0.2, 200))
    spec = specify_lattice(latent.model.basis, [Flat(), Markov(), Isotropic()], None)
    space, point = first_point(spec, latent.model)
    at = functools.partial(solver.differentiate, space)
    (_, gradient, information, _), steps = at(point), 1e-5 * np.eye(len(point))
    wanted = [(at(point + step)[0] - at(point - step)[0]) / 2e-5 for step in steps]
    assert len(point) == 16
    np.testing.assert_allclose(gradient, wanted, rtol=1e-6, atol=1e-6)
    assert np.linalg.eigvalsh(information)[0] > -1e-9


def test_patches_have_the_density_of_an_endless_lattice(post, x64):
    latent, (X, y), errors = post._latents[0], rows(0, 200), np.linspace(0, 0.2, 200)
    given = coefficients_of(latent.model)
    changes = jax.tree.map(lambda part: np.zeros((16, *part.shape)), given)
    found = patches.evidence(
        *patch_solver(latent.design, X, y, errors, np.ones(5))[:2], given, changes
    )[0]

    blocks = []
    for k, shape in enumerate(LATTICE.meshes.shapes):
        nodes = np.indices(shape).reshape(2, -1)
        by_lag = np.fft.ifft2(spectrum(k)).real / spectrum(k).mean()
        blocks.append(MARKOV.variance[k] * by_lag[*(nodes[:, :, None] - nodes[:, None, :])])
    between = np.asarray(noise_shapes(latent.design.at(X))).T[:, 1:] @ given.noise[1:]
    joint = LATTICE(X) @ linalg.block_diag(*blocks) @ LATTICE(X).T
    joint = joint * np.kron(np.eye(5), np.ones((40, 40))) + np.diag(NOISE + between + errors**2)
    joint += np.outer(X[:, 2], X[:, 2]) / SLOPE_PRECISION
    steps = np.kron(np.eye(5), np.diff(np.eye(40), axis=0))
    wanted = stats.multivariate_normal(cov=steps @ joint @ steps.T).logpdf(steps @ y)
    assert found - len(steps) / 2 * np.log(2 * np.pi) == pytest.approx(wanted, abs=1e-6)


def test_updates_in_any_order_give_the_posterior_of_one_fit(post):
    X, y = rows(0, 200)
    pieced = fit(X[150:], y[150:]).update(X[:7], y[:7]).update(X[7:150], y[7:150])
    assert pieced.log_evidence == pytest.approx(post.log_evidence, abs=1e-8)
    assert_alike(pieced.latent(X[:40] + 0.3), post.latent(X[:40] + 0.3))
    assert pieced.summary().rows == 200
    with pytest.raises(jb.InputError, match="outside the lattice"):
        post.update([[13, 0, 50]], [1.0])


def test_a_row_left_out_is_predicted_as_by_a_fit_without_it_even_with_no_noise():
    X, y = rows(4, 200, on_nodes=True)
    X, y = (a[np.unique(X[:, :2], axis=0, return_index=True)[1]] for a in (X, y))
    exact = {"basis": BASIS, "prior": PRIORS, "noise_variance": 0.0}
    found, wanted = jb.fit(X, y, **exact).loo(X, y), jb.fit(X[1:], y[1:], **exact).predict(X[:1])
    assert found.mean[0] == pytest.approx(wanted.mean[0], abs=1e-3)
    assert found.variance[0] == pytest.approx(wanted.variance[0], rel=1e-3)


def test_every_question_agrees_between_nodes_and_beyond_the_lattice(post):
    where = np.c_[np.linspace(-6, 15, 40), np.linspace(-1.5, 1.9, 40), np.full(40, 50.0)]
    latent, joint = post.latent(where), post.covariance(where)
    np.testing.assert_allclose(np.diag(joint), latent.variance, rtol=1e-9)
    np.testing.assert_allclose(post.predict(where).variance - latent.variance, NOISE)
    assert post.average(where).mean == pytest.approx(latent.mean.mean())
    assert post.average(where).variance == pytest.approx(joint.mean())
    draws = post.draw(0, 800)(where)
    assert (np.abs(draws.mean(axis=0) - latent.mean) < 4.5 * latent.std / 800**0.5).all()
    errors = (np.cov(draws.T) - joint) / np.outer(latent.std, latent.std)
    assert np.abs(errors).max() < 0.2

    step = np.array([1e-5, 0, 0])
    near = where[[1, 17, 22, 36]]
    ends = np.r_[near + step, near - step]
    change = np.c_[np.eye(4), -np.eye(4)] / 2e-5
    slope = post.derivative(near)
    np.testing.assert_allclose(slope.mean, change @ post.predict_mean(ends), atol=1e-6)
    wanted = np.diag(change @ post.covariance(ends) @ change.T)
    np.testing.assert_allclose(slope.variance, wanted, rtol=1e-3)


def test_far_away_the_mean_and_variance_are_the_priors(post):
    far = post.term(1, np.tile([[-200.0, 0, 50], [5, 1e6, 50]], (20, 1)))
    np.testing.assert_allclose(far.mean, 0, atol=1e-9)
    np.testing.assert_allclose(far.variance, MARKOV.variance.sum())


def test_a_grid_its_points_and_a_copy_of_the_model_agree(post, tmp_path):
    east, north = np.linspace(-1, 13, 8), np.linspace(-1, 2, 5)
    grid = jb.Grid(east=east, north=north).with_columns(height=np.full((8, 5), 49.0))
    points = np.c_[np.repeat(east, 5), np.tile(north, 8), np.full(40, 49.0)]
    found = post.predict(grid)
    post.save(tmp_path / "model.jbayes")
    for copy in (post, pickle.loads(pickle.dumps(post)), jb.load(tmp_path / "model.jbayes")):
        np.testing.assert_allclose(copy.predict(points).mean, found.mean.ravel(), rtol=1e-13)
        np.testing.assert_allclose(copy.predict(points).std, found.std.ravel(), rtol=1e-11)
        assert copy.update(*rows(5, 9)).log_evidence == post.update(*rows(5, 9)).log_evidence


def test_predictions_and_draws_can_be_traced(post, x64):
    where = rows(3, 40)[0]
    traced = jax.jit(lambda post, where: post.latent(where).variance)(post, where)
    np.testing.assert_allclose(traced, post.latent(where).variance, rtol=1e-11)
    slopes = jax.grad(lambda where: post.predict_mean(where).sum())(where)
    np.testing.assert_allclose(slopes[:, 2], post.weights.mean[-1])


@pytest.mark.parametrize("axes", [1, 2])
def test_with_equal_lengths_the_prior_is_materns_on_between_and_beyond_the_nodes(axes, x64):
    lattice, nu = Lattice([0] * axes, [60] * axes, 61, scales=1), 2 - axes / 2
    prior = Markov(8.0, 3.0, tilt=0.0, grain=8.0, grain_tilt=0.0).fitted_to(lattice)

    def correlation(r):
        r = np.sqrt(2 * nu) * np.asarray(r) / 8
        return 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)

    @jax.jit
    def ask(steps):
        return prior.precisions(lattice), prior.decorrelation(steps), prior.between_nodes(lattice)

    steps = np.array([1.0, 4, 8, 16])
    (precision,), (lost,), halfway = ask(np.eye(axes)[:, :1] * steps[None, :])
    np.testing.assert_allclose(1 - lost, correlation(steps), atol=0.01)
    wanted = 3 * (1.5 - 2 * correlation(0.5) + correlation(1) / 2)
    assert (wanted < halfway).all()
    assert (halfway < 2.5 * wanted).all()
    stencil = np.asarray(precision)[len(precision) // 2].reshape((5,) * axes)
    spectrum = np.fft.fftn(np.roll(np.pad(stencil, (0, 251)), -2, tuple(range(axes)))).real
    covariance = np.fft.ifftn(1 / spectrum).real.ravel()
    np.testing.assert_allclose(covariance[:17], 3 * np.r_[1, correlation(range(1, 17))], atol=0.06)


def test_what_cannot_be_done_is_refused_with_the_way_out(post, x64):
    X, y = rows(0, 200)
    bumps = jb.basis.Gaussian([1.0, 2.0], jb.Learn(1.0))
    refusals = {
        "never formed": lambda: post.weights.covariance,
        "subtract their log_evidence": lambda: jb.compare(post, post),
        "outside the lattice": lambda: fit(2 * X, y),
        "only with jb.fit": lambda: jax.jit(lambda y: fit(X, y).log_evidence)(y),
        "rows that come in batches": lambda: jb.summarize(X, y, BASIS),
        "update with the rest": lambda: jb.sample(0, X, y, BASIS),
        "nothing to learn in its basis": lambda: jb.fit(X, y, LATTICE + bumps),
        "Auto cannot stand beside": lambda: jb.fit(X, y, LATTICE + jb.basis.Auto(columns=[2])),
        "GB of memory.*coarser mesh": lambda: jb.fit(X, y, Lattice([0, -1], [12, 2], 10**5)),
        "2 scale": lambda: jb.fit(X, y, LATTICE, prior=Markov(variance=[1, 2, 3])),
        "within ±1": lambda: Markov(tilt=1.0),
        "one or two columns": lambda: Lattice([0, 0, 0], 1, 9),
        "at least 5": lambda: Lattice(0, 1, 4),
        "fewer scales": lambda: Lattice(0, 1, 9, scales=4),
        "low must be below": lambda: Lattice([0, 1], [1, 1], 9),
    }
    for message, attempt in refusals.items():
        with pytest.raises(jb.InputError, match=message):
            attempt()


@pytest.mark.parametrize("spline", [False, True])
def test_a_line_alone_or_beside_a_spline_equals_the_dense_solver(spline, rng, x64):
    lattice, markov = Lattice(0, 4, 5, scales=1), Markov(2.0, 3.0, grain=1.0)
    X = np.c_[rng.integers(5, size=40), rng.uniform(size=40)]
    y = np.sin(X[:, 0]) + np.cos(5 * X[:, 1]) + 0.1 * rng.normal(size=40)
    basis = jb.basis.BSpline(0, 1, 6, column=1) + lattice if spline else lattice
    others = [jb.prior.Smooth(precision=2.0)] * spline
    post = jb.fit(X, y, basis, prior=[*others, markov], noise_variance=NOISE)
    joint = Normal(0.0, np.linalg.inv(jax.jit(Markov.precisions)(post.prior[-1], lattice)[0]))
    dense = jb.fit(X, y, basis, prior=[*others, joint], noise_variance=NOISE)
    np.testing.assert_allclose(post.log_evidence, dense.log_evidence, rtol=0, atol=1e-8)
    assert_alike(post.latent(X), dense.latent(X))
    assert_alike(post.weights, dense.weights)
