"""The textbook example, against values from 80-digit arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import DECEMBER, NOVEMBER

import jbayes as jb

BUMPS = jb.basis.Constant() + jb.basis.Gaussian([0, 50, 100, 150], 10, normalized=True)
NOISE = 100.174378866334
PLACES = [0, 25, 50, 75, 100, 150]
TABLES = {
    10: (
        [515.01978179, 41.967432192, 48.057772997, 22.861982295, 80.181739764, 17.102293452],
        [287.19621567, 11.944029445, 12.042554743, 17.549703044, 31.784766367, 18.191461909],
        -66.9103271412,
    ),
    5: (
        [733.80992575, 31.596594654, 64.952201576, -7.5455985812, -157.06228602, -3.8360679312],
        [379.93528735, 13.324417862, 15.544248224, 176.83584581, 3987.9520259, 3989.4932415],
        -35.6796493344,
    ),
}


def test_maximum_likelihood_matches_the_table():
    fit = jb.maximum_likelihood(NOVEMBER, DECEMBER, BUMPS)
    weights = [18.7366625679, 12509.3802382, 735.827920125, 1544.81039098, -39.5512763869]
    assert_allclose(fit.weights, weights, rtol=1e-9)
    assert_allclose(fit.noise_variance, NOISE, rtol=1e-12)
    assert_allclose(fit.predict(PLACES).mean, BUMPS(PLACES) @ weights, rtol=1e-9)
    assert_allclose(fit.predict(PLACES).variance, np.full(6, NOISE), rtol=1e-12)


@pytest.mark.parametrize("rows", TABLES)
def test_posterior_matches_the_table(rows):
    prior = jb.prior.Isotropic(1e-10)
    post = jb.fit(NOVEMBER[:rows], DECEMBER[:rows], BUMPS, prior=prior, noise_variance=NOISE)
    mean, std, evidence = TABLES[rows]
    assert_allclose(post.predict(PLACES).mean, mean, rtol=1e-9)
    assert_allclose(post.predict(PLACES).std, std, rtol=1e-9)
    assert_allclose(post.log_evidence, evidence, rtol=1e-10)


def test_maximum_likelihood_refuses_the_first_five_rows():
    with pytest.raises(jb.SingularError, match=r"Gaussian 3.*no stable answer"):
        jb.maximum_likelihood(NOVEMBER[:5], DECEMBER[:5], BUMPS)


def test_five_features_pass_through_the_last_five_rows():
    fit = jb.maximum_likelihood(NOVEMBER[5:], DECEMBER[5:], BUMPS)
    assert_allclose(fit.predict(NOVEMBER[5:]).mean, DECEMBER[5:], rtol=1e-10)
    assert fit.noise_variance < 1e-20


def test_default_model_is_wide_where_sparse_and_does_not_overfit():
    post = jb.fit(NOVEMBER, DECEMBER)
    dense, *sparse = post.latent([45, 80, 130]).std
    assert min(sparse) > 1.15 * dense
    assert np.abs(post.predict_mean([112.6, 142.0]) - [46.6, 17.6]).min() > 2
