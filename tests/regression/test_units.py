"""A change of units, however large, gives the same fit in the new units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes.basis import BSpline, Constant, Kernel, Lattice, Linear, Sine
from jbayes.prior import ARD

RNG = np.random.default_rng(0)
X, ERRORS = RNG.random((60, 6)), 0.05 + 0.1 * RNG.random(60)
Y = np.sin(5 * X[:, 0]) + 0.2 * RNG.normal(size=60)
LINE = Constant() + Linear()
# The columns that each reads, its basis for X in some unit, and its other arguments.
ROUTES = {
    "known errors alone": (2, lambda _: LINE, {"std_error": ERRORS, "noise_variance": 0.0}),
    "known errors and noise": (2, lambda _: LINE, {"std_error": ERRORS}),
    "relevance": (6, lambda _: LINE, {"prior": [None, ARD()]}),
    "spline": (1, lambda unit: BSpline(0, unit, 10), {}),
    "sines": (1, lambda unit: Constant() + Sine(-unit, 2 * unit, 20), {}),
    "kernel": (2, lambda unit: Constant() + Kernel(unit * X[:20, :2]), {}),
    "lattice": (1, lambda unit: Constant() + Lattice(0, unit, 20), {}),
    "default": (1, lambda _: None, {}),
    "default in six columns": (6, lambda _: None, {}),
}


def answers(name, x_unit, y_unit):
    width, basis, options = ROUTES[name]
    errors = {"std_error": y_unit * ERRORS} if "std_error" in options else {}
    rows = x_unit * X[:, :width], y_unit * Y
    post = jb.fit(*rows, basis(x_unit), **options | errors)
    asked = post.predict(rows[0], **errors), post.loo(*rows, **errors)
    return np.array([(one.mean, one.std) for one in asked]) / y_unit


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (k > 0)) for k, name in enumerate(ROUTES)],
)
def test_the_same_fit_in_any_units(name):
    plain = answers(name, 1, 1)
    for units in (1, 1e-60), (1, 1e-100), (1, 1e100), (1e100, 1), (1e-100, 1), (1e60, 1e-60):
        assert_allclose(answers(name, *units), plain, atol=5e-3, err_msg=str(units))


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("name", ["spline", "lattice", "default"])
def test_a_variance_beyond_float64_is_refused(name, unit):
    with pytest.raises(jb.InputError, match="rescale y"):
        answers(name, 1, unit)
