"""The reference prior, against published classical results."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import DECEMBER, NOVEMBER
from scipy import integrate, stats

import jbayes as jb
from jbayes.basis import Constant, Linear, Polynomial

LINE = Constant() + Linear()
SLOPES = [
    (-1.408329, 1.995358),
    (-0.4224851, 1.67113),
    (-0.3280555, 0.7114888),
    (-0.4495798, 0.4083625),
    (-0.3618486, 0.429319),
    (-0.3159196, -0.1145006),
    (-0.2189725, -0.03743869),
    (-0.2454263, -0.07713291),
]


def test_every_prefix_of_the_rainfall_line_comes_from_one_vmap(x64):
    def slope(rows):
        post = jb.fit(NOVEMBER, DECEMBER, LINE, sample_weight=np.arange(10) < rows)
        low, high = post.weights.interval(0.5)
        return low[1], high[1], post.converged

    low, high, converged = jax.vmap(slope)(np.arange(2, 11))
    assert converged.tolist() == [False] + [True] * 8
    assert_allclose(np.c_[low, high][1:], SLOPES, rtol=1e-6)


def test_the_rainfall_line_matches_r():
    post = jb.fit(NOVEMBER, DECEMBER, LINE)
    assert_allclose(np.array(post.weights.interval())[:, 1], [-0.4359772, 0.1134179], rtol=1e-6)
    for figure in ("50.1320", "8.1620", "-0.1613", "0.1191", "13.86", "0.1864", "8 degrees"):
        assert figure in post.summary()
    leverage = 0.1 + (70 - NOVEMBER.mean()) ** 2 / (10 * NOVEMBER.var())
    assert_allclose(post.latent([70]).scale ** 2, post.noise_variance * leverage)
    assert_allclose(post.predict([70]).scale ** 2, post.noise_variance * (1 + leverage))
    assert post.predict([70]).df == 8


def test_the_evidence_integrates_the_noise_out():
    def at(log_noise):
        return np.exp(
            jb.fit(NOVEMBER, DECEMBER, LINE, noise_variance=np.exp(log_noise)).log_evidence + 40
        )

    assert_allclose(
        jb.fit(NOVEMBER, DECEMBER, LINE).log_evidence, np.log(integrate.quad(at, 1, 14)[0]) - 40
    )


NIST = {
    "Norris": (LINE, 9),
    "Pontius": (Constant() + Polynomial(2), 9),
    "NoInt1": (Linear(), 9),
    "NoInt2": (Linear(), 9),
    "Filip": (Constant() + Polynomial(10), 11),
    "Longley": (LINE, 9),
    **{
        f"Wampler{k + 1}": (Constant() + Polynomial(5), d)
        for k, d in enumerate([8.5, 9, 8.5, 8, 6.5])
    },
}


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(name, data):
    (basis, digits), table = (
        NIST[name],
        np.loadtxt(data / "nist" / f"{name}.csv", delimiter=",", skiprows=1),
    )
    certified = json.loads((data / "nist" / "reference.json").read_text())[name]
    post = jb.fit(table[:, 1:], table[:, 0], basis)
    found = post.weights.mean, post.weights.scale, post.noise_variance**0.5
    for value, key in zip(found, ("coef", "coef_sd", "residual_sd"), strict=True):
        expected = np.array(certified[key], dtype=float)
        assert_allclose(
            value, expected, rtol=10**-digits, atol=0 if expected.all() else 10**-digits
        )


def test_student_draws_have_student_tails():
    post = jb.fit(NOVEMBER[:6], DECEMBER[:6], LINE)
    values, latent = post.draw(1, 20_000)([0.0])[:, 0], post.latent([0.0])
    assert stats.kstest(values, stats.t(4, latent.mean[0], latent.scale[0]).cdf).pvalue > 0.01
    assert_allclose(post.covariance([0.0]), latent.variance[None])
