"""The NEG density against a table and against mpmath."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

from jbayes.gwas import NEG, Laplace

# shape, z, log f, P′ and P″ at scale 1, to 40 digits in mpmath
TABLE = [
    (0.05, 0, -2.83542193522, 0.851879377114, -0.374301526849),
    (0.05, 0.1, -2.91877362622, 0.815502719891, -0.353405041862),
    (0.05, 1, -3.53156806357, 0.567715760621, -0.209983054521),
    (0.05, 10, -5.59751657776, 0.107801744224, -0.0103613417026),
    (0.05, 100, -8.11921167591, 0.0109976912003, -0.000109930759996),
    (0.05, 1000, -10.6519409632, 0.00109999769001, -1.09999307006e-6),
    (0.5, 0, -0.918938533205, 1.25331413732, -0.429203673205),
    (0.5, 1, -1.98512102571, 0.90427123333, -0.278022303243),
    (0.5, 10, -5.55312203612, 0.194383033413, -0.0183849021958),
    (0.5, 100, -10.1295788002, 0.0199940041959, -0.000199820209711),
    (5, 0, 0.433186546991, 3.24219758041, -0.488154849614),
    (5, 1, -2.57762287976, 2.79195713969, -0.413018190471),
    (5, 10, -17.4593093521, 0.993176899058, -0.0818306565925),
    (5, 100, -42.2028409736, 0.109868328939, -0.00109605642579),
]


@pytest.mark.parametrize(("shape", "z", "log_density", "slope", "curvature"), TABLE)
@pytest.mark.parametrize("scale", [1, 0.0086])
def test_table(shape, z, log_density, slope, curvature, scale):
    prior = NEG(shape)
    rate = prior.scale(1) / scale
    penalty = prior.penalty(z * scale, rate)
    assert_allclose(prior.log_prob(-z * scale, rate), log_density - np.log(scale), rtol=1e-10)
    assert_allclose(penalty[1:], [slope / scale, curvature / scale**2], rtol=1e-10)


def test_scale_for_an_error_rate():
    assert_allclose(NEG(0.05).scale(98.77100021), 0.008624792452, rtol=1e-9)
    assert_allclose(NEG(1).scale(121.8950071), 0.01309134115, rtol=1e-9)


@settings(max_examples=25)
@given(st.floats(-5, 3), st.floats(-5, 8))
def test_slope_is_a_ratio_of_parabolic_cylinder_functions(log_shape, log_z):
    prior, z = NEG(np.exp(log_shape)), np.exp(log_z)
    power = 2 * prior.shape + 1
    expected = float(power * mpmath.pcfd(-power - 1, z) / mpmath.pcfd(-power, z))
    assert_allclose(prior.penalty(z, prior.scale(1)).slope, expected, rtol=1e-10)


@pytest.mark.parametrize("prior", [NEG(0.5), NEG(20), Laplace()])
def test_density_integrates_to_one(prior):
    half = integrate.quad(lambda effect: np.exp(prior.log_prob(effect, 3.0)), 0, np.inf)[0]
    assert_allclose(half, 0.5, rtol=1e-7)


def test_large_shape_is_laplace():
    effects = np.linspace(0, 0.2, 5)
    assert_allclose(NEG(1e6).log_prob(effects, 50), Laplace().log_prob(effects, 50), atol=1e-3)
