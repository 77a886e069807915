import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, stats

import jbayes as jb
from jbayes.basis import BSpline, Constant, Custom, Gaussian, Linear, Polynomial, Sine

X = np.linspace(-1.5, 4.5, 61)


def test_sines_are_exact_to_rounding_and_zero_outside_the_box():
    with mpmath.workdps(30):
        inside = [[float(mpmath.sinpi(j * mpmath.mpf(x) / 4)) for j in range(1, 41)] for x in X]
    expected = np.where((X[:, None] > 0) & (X[:, None] < 4), inside, 0) / np.sqrt(2)
    assert_allclose(Sine(0, 4, 40)(X), expected, atol=2e-14)


@pytest.mark.parametrize("degree", [0, 1, 2, 3, 5])
def test_splines_match_scipy_and_continue_as_lines(degree):
    x, knots = X + 0.013, np.arange(-degree, 10) * 3 / (9 - degree)
    spline = interpolate.BSpline(knots, np.eye(9), degree)
    edge = np.clip(x, 0, 3 - 1e-14)
    slope = spline.derivative()(edge) if degree else 0
    assert_allclose(
        BSpline(0, 3, 9, degree)(x), spline(edge) + slope * (x - edge)[:, None], atol=1e-12
    )


def test_gaussians_are_bumps_or_densities():
    densities = stats.norm([0, 1, 3], [0.5, 1, 2]).pdf(X[:, None])
    assert_allclose(Gaussian([0, 1, 3], [0.5, 1, 2], normalized=True)(X), densities)
    assert_allclose(Gaussian([0], 0.5)(X), densities[:, :1] / stats.norm(0, 0.5).pdf(0))


def test_sums_concatenate_and_products_vary_the_last_factor_fastest():
    basis = Constant() + Polynomial(2) * (Constant() + Polynomial(1)) + Linear(columns=[2, 0])
    assert_array_equal(basis([[2, 3, 5]]), [[1, 2, 6, 4, 12, 5, 2]])


def test_columns_are_chosen_by_position_or_name():
    frame = pd.DataFrame({"a": [2.0], "b": [3.0]})
    assert_array_equal((Polynomial(2, column="b") * Polynomial(1, column=0))(frame), [[6, 18]])


def test_custom_networks_run_in_float64():
    network = eqx.nn.Linear(2, 3, key=jax.random.key(0))
    weight, bias = (np.asarray(a, dtype=float) for a in (network.weight, network.bias))
    points = np.array([[0.1, 1 / 3]])
    assert_allclose(Custom(network)(points), points @ weight.T + bias, rtol=1e-14)


def test_a_float32_custom_function_is_explained():
    def convolved(x):
        return jax.lax.conv(x[None, None], jnp.ones((1, 1, 1), jnp.float32), (1,), "SAME")

    with pytest.raises(jb.InputError, match="fixed at float32"):
        Custom(convolved)([[1.0, 2.0]])
    with pytest.raises(jb.PrecisionError, match="returns float32"):
        Custom(lambda x: x.astype(jnp.float32))([1.0])


def test_a_basis_keeps_its_own_copy_of_its_arguments():
    centres = np.array([0.0, 1.0])
    basis = Gaussian(centres, 1.0)
    centres[:] = 9
    assert basis([0.0])[0, 0] == 1
