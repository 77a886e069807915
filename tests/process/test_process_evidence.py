"""The evidence that the learner climbs, against SciPy and finite differences."""

import numpy as np
import pytest
import scipy.stats
from kriging import by_hand, of_rows
from numpy.testing import assert_allclose

from jbayes._auto.thinning import merged
from jbayes._runtime.trees import replace
from jbayes._solvers.process import evidence
from jbayes._solvers.process.blocks import Blocks
from jbayes._solvers.process.joint import Observed

EVERY_PART = "trend", "rough", "site", "amplitude", "noise_field"
PROCESSES = [
    (1, "broad", "season", *EVERY_PART),
    (2, *EVERY_PART),
    (5, *EVERY_PART),
    (2,),
    (3, "shear", "season", "rough"),
    (3, "sphere", "season", "rough"),
]


def problem(rng, parts, count):
    process = by_hand(*parts)
    process = replace(process, scale=np.ones(()), parts=process.parts | {"term 2": np.log([0.4])})
    X = rng.random((count, parts[0]))
    X[:, :2] *= 90 if "sphere" in parts else 1
    X[1:4] = X[0]
    sites = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    counts, known = rng.integers(1, 3, count) * 1.0, rng.random(count) / 50
    rows = Observed(process.points(X), counts, known, sites, np.zeros(count))
    y, ridge = np.sin(5 * X[:, 0]) + 0.3 * rng.normal(size=count), rng.normal(size=(count, 2))
    return process, X, evidence.Sample(rows, y, np.ones((count, 1)), {"term 2": ridge})


@pytest.mark.parametrize("parts", PROCESSES)
def test_one_block_has_the_density_of_every_copy_of_the_rows(parts, rng):
    process, X, sample = problem(rng, parts, 30)
    listed = np.repeat(np.arange(30), sample.rows.counts.astype(int))
    ridge = sample.ridges["term 2"][listed]
    joint = of_rows(process, X[listed], np.sqrt(sample.rows.known[listed]))
    joint += evidence._VAGUE + 0.4 / 2 * ridge @ ridge.T
    expected = scipy.stats.multivariate_normal(cov=joint).logpdf(sample.y[listed])
    assert_allclose(
        evidence.differentiate(process, sample, Blocks.whole(np.arange(30))).value, expected, 1e-6
    )


@pytest.mark.parametrize("parts", PROCESSES)
def test_the_means_of_sites_have_the_evidence_of_their_rows(parts, rng):
    process, _, sample = problem(rng, parts, 30)
    sample = sample.take(rng.integers(0, 30, 60))._replace(y=rng.normal(size=60))
    means = merged(sample)
    each = [
        evidence.differentiate(process, s, Blocks.whole(np.arange(len(s.y))))
        for s in (sample, means)
    ]
    assert len(means.y) <= 30
    assert_allclose(each[1].value, each[0].value, 1e-7)
    assert_allclose(each[1].gradient, each[0].gradient, 1e-5, 1e-5)


@pytest.mark.parametrize("parts", PROCESSES)
@pytest.mark.parametrize("count", [30, 150], ids=["exact", "in blocks"])
def test_the_gradient_is_that_of_the_value(parts, count, rng):
    process, _, sample = problem(rng, parts, count)
    sample = sample._replace(rows=sample.rows._replace(scatter=(sample.rows.counts - 1) / 9))
    blocks = (
        Blocks.whole(np.arange(count))
        if count == 30
        else Blocks.among(sample.rows.points.place, 99)
    )

    def at(step):
        return evidence.differentiate(process.at(process.vector + step), sample, blocks)

    steps = 1e-5 * np.eye(len(process.vector))
    expected = [(at(step).value - at(-step).value) / 2e-5 for step in steps]
    assert_allclose(at(0).gradient, expected, 1e-4, 1e-4)
