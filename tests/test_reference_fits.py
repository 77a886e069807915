"""Every route gives the evidence and the predictions that it gave in the release."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference_fits import FITS, RECORD, figures

RECORDED = json.loads(RECORD.read_text("utf-8"))


def tolerances(name):
    """For the log evidence, and for predictions as a share of their standard deviation."""
    if name == "default_rough":
        return 1.0, 0.05
    if name.startswith(("default", "lattice")) and name != "lattice_held":
        return 0.15, 0.03
    return 1e-5, 1e-3


@pytest.mark.parametrize("name", FITS)
def test_a_fit_agrees_with_its_record_to_the_tolerance_of_its_search(name):
    found, recorded, (gain, share) = figures(name), RECORDED[name], tolerances(name)
    assert_allclose(found["log_evidence"], recorded["log_evidence"], rtol=0, atol=gain)
    assert_allclose(found["std"], recorded["std"], rtol=share)
    assert np.max(np.abs(np.subtract(found["mean"], recorded["mean"])) / recorded["std"]) < share
