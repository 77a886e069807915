"""The benchmark must tell right from wrong, survive a failure, and count honestly."""

import dataclasses
import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bench import records
from bench.__main__ import main
from bench.accelerator import counts, dense, device, fitting, plan, predicting, runner, timing
from bench.accelerator.kernel import Kernel, Trial

RATES = {"float64": 1e12, "float32": 2e12, "fill": 1e10, "copy": 2e10, "upload": 1e9}


@pytest.fixture(autouse=True)
def _quick_and_contained(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_RUNS", 2)
    monkeypatch.setattr(device, "ceilings", lambda: RATES)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def toy(variant, prepare=None, *, error=0.0, size=1, work=None):
    trial = Trial(lambda: None, lambda result: {"mean": error})
    work = work or counts.Work(1e3, 8, 8)
    return Kernel("toy", variant, size, "rows", prepare or (lambda: trial), work)


def run(kernels, path, seconds=np.inf):
    fine = runner.run_all({kernel.name: kernel for kernel in kernels}, path, seconds, quick=False)
    return fine, list(records.load(path)["cases"].values())


@pytest.mark.parametrize(
    "kernel",
    [
        fitting.factorisation(12),
        fitting.statistics(40_000, 12),
        fitting.statistics(40_000, 12, from_host=True),
        fitting.gradient(12),
        predicting.grid(40, 12, "float64"),
        predicting.grid(40, 12, "float32"),
        predicting.general_variance(500, 30, "float64"),
    ],
    ids=lambda kernel: kernel.name,
)
@pytest.mark.slow
def test_kernels_agree_with_their_dense_formulas(kernel, x64):
    found = runner.measure(kernel, RATES)
    assert found["status"] == "ok", found
    assert 0 <= found["compile"] <= found["first"]
    assert ("bare_transfer" in found) == ("from-host" in kernel.name)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda mean, variance: (mean, variance * (1 + 1e-5)),
        lambda mean, variance: (mean.T, variance.T),
        lambda mean, variance: (mean.at[1, 1].set(np.nan), variance),
    ],
    ids=["slightly", "transposed", "in a cell that is not sampled"],
)
def test_a_spoilt_prediction_is_wrong(spoil, x64):
    assert 41 not in predicting.checked(40**2)
    kernel = predicting.grid(40, 12, "float64")
    trial = kernel.prepare()
    spoilt = trial._replace(run=lambda: spoil(*trial.run()))
    found = runner.measure(dataclasses.replace(kernel, prepare=lambda: spoilt), RATES)
    assert found["status"] == "wrong"


def test_faults_are_loud_and_stop_nothing(tmp_path, capsys):
    kernels = [
        toy("broken", lambda: 1 / 0),
        toy("nan", error=np.nan),
        toy("huge", work=counts.Work(1, 1e15, 0)),
        toy("slow", work=counts.Work(1e15, 1, 0)),
        toy("right"),
    ]
    fine, cases = run(kernels, tmp_path / "run.json")
    assert not fine
    assert [case["status"] for case in cases] == ["failed", "wrong", "skipped", "skipped", "ok"]
    assert "ZeroDivisionError" in cases[0]["reason"]
    assert "GB" in cases[2]["reason"]
    assert "WRONG: toy/nan" in capsys.readouterr().out
    json.dumps(cases, allow_nan=False)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_run_keeps_its_results(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run([toy("first"), toy("second", interrupt)], tmp_path / "run.json")
    assert list(records.load(tmp_path / "run.json")["cases"]) == ["toy/first/float64/rows=1"]


def test_no_kernel_starts_when_time_is_up(tmp_path):
    fine, (case,) = run([toy("late", lambda: 1 / 0)], tmp_path / "run.json", seconds=0)
    assert fine
    assert case["status"] == "skipped"


def test_two_files_are_compared(tmp_path, capsys):
    paths = [tmp_path / "old.json", tmp_path / "new.json"]
    for path, seconds in zip(paths, (3.0, 1.5), strict=True):
        case = {"status": "ok", "run": seconds, "fastest": seconds, "slowest": seconds}
        cases = {"both": case, path.stem: case}
        records.save(path, {"machine": device.describe(), "ceilings": RATES, "cases": cases})
    assert main(["--compare", *map(str, paths)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert rows == [
        ["both", "3", "s", "1.5", "s", "2.00×"],
        ["new", "-", "1.5", "s"],
        ["old", "3", "s", "-"],
    ]


def test_patterns_choose_kernels_and_suites(capsys):
    assert main(["--quick", "--list", "nuts/M", "regression/grid-1000/sine"]) == 0
    assert capsys.readouterr().out.split() == [
        "nuts/M=20/float64/chains=4",
        "regression/grid-1000/sine",
    ]
    with pytest.raises(SystemExit):
        main(["no such case"])


def test_the_accelerator_plan_starts_with_the_headline_sizes():
    kernels = plan.arrange(plan.ACCELERATOR, peers=True)
    assert list(kernels)[3:10] == [
        "grid-variance/M=64x64/float64/side=16384",
        "statistics/M=32x32/float64/rows=100000000",
        "evidence-fit/Matern/float64/M=4096",
        "custom-gram/rows=500000/float64/M=4096",
        "custom-variance/points=500000/float64/M=4096",
        "grid-variance/M=64x64-dense-pytorch/float64/side=16384",
        "grid-variance/M=64x64-gpytorch/float64/side=16384",
    ]
    assert all(kernel.against in kernels for kernel in kernels.values() if kernel.work is None)


def test_the_roofline_is_the_slower_ceiling():
    assert device.roofline(counts.Work(4e12, 1e10, 1e10), "float32", RATES) == (2, "compute")
    assert device.roofline(counts.Work(1e12, 2e10, 4e10), "float64", RATES) == (3, "memory")


def test_triangles_count_only_their_own_half():
    size = 7
    entries = len(list(itertools.combinations_with_replacement(range(size), 2)))
    assert counts.general_gram(1, size).operations == 2 * (entries + size)
    assert counts.general_variance(1, size, 8).operations == 2 * (entries + 2 * size)
    assert counts.general_gram(1, size).as_full_products == 2 * (size**2 + size)


def test_compiling_is_told_from_running():
    inner = jax.jit(jnp.sin)
    outer = jax.jit(lambda x: inner(x) + 1)
    first, second = (timing.once(lambda: outer(np.ones(3, np.float32))) for _ in range(2))
    assert 0 < first.compiling <= first.seconds
    assert second.compiling == 0
    assert timing.covered([(1, 2), (0, 3), (2.5, 4), (6, 7)]) == 5


def test_the_dense_evidence_is_the_density_of_y(rng):
    design, y, variances = rng.normal(size=(9, 4)), rng.normal(size=9), rng.uniform(size=4)
    covariance = design * variances @ design.T + 0.3 * np.eye(9)
    found = dense.Posterior(dense.Sums.of(design, y), variances, 0.3).log_evidence
    assert found == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(y))


def test_a_point_short_of_the_optimum_is_noticed():
    def hill(x):
        return -(x @ x)

    point = np.array([0.3, 0.0])
    assert dense.shortfall(hill, point, hill(point), 0.01 * np.eye(2)) == pytest.approx(0.09)
