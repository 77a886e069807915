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
    # After an update the hyperparameters are not at an optimum, so their error counts for more.
    return 1e-3 if name.endswith("updated") else 1e-5, 1e-3


def test_a_lengthscale_is_not_lost_on_a_plateau():
    # The release let one run off to 1e275, and so ended below the optimum.
    found, recorded = figures("inducing_points"), RECORDED["inducing_points"]
    assert found["log_evidence"][0] > recorded["log_evidence"][0] + 0.1
    assert_allclose(found["mean"], recorded["mean"], atol=0.2 * min(recorded["std"]))


@pytest.mark.parametrize("name", [name for name in FITS if name != "inducing_points"])
@pytest.mark.parametrize("device", ["own", pytest.param("as_gpu", marks=pytest.mark.slow)])
def test_a_fit_agrees_with_its_record_to_the_tolerance_of_its_search(name, device, monkeypatch):
    if device == "as_gpu":  # which compiles every kernel that a CPU runs on NumPy
        monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    found, recorded, (gain, share) = figures(name), RECORDED[name], tolerances(name)
    assert_allclose(found["log_evidence"], recorded["log_evidence"], rtol=0, atol=gain)
    assert_allclose(found["std"], recorded["std"], rtol=share)
    assert np.max(np.abs(np.subtract(found["mean"], recorded["mean"])) / recorded["std"]) < share
