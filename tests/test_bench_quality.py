"""The yardstick's scores must be right, and its splits disjoint and repeatable."""

import dataclasses
import json
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import jbayes as jb
from bench.__main__ import main
from bench.programs.plain import on_sphere
from bench.quality import peers, processes, report, runner, scores, sets, splits
from bench.suites import plain_call


def frozen(law):
    """A SciPy distribution, under jbayes's names."""
    return types.SimpleNamespace(
        mean=law.mean(), log_prob=law.logpdf, quantile=law.ppf, interval=law.interval
    )


@pytest.fixture
def curve(rng):
    X = rng.uniform(size=(60, 1))
    y = np.sin(6 * X[:, 0]) + rng.normal(0, 0.1, 60)
    return splits.Split(X, y, splits.random_folds(60, 2))


def line(X, y, new):
    return jb.fit(X, y, basis=jb.basis.Polynomial(1), noise_variance=0.3).predict(new)


@pytest.mark.parametrize("z", [0, 0.3, -1, 2.5, -6, 100])
def test_crps_of_a_normal_is_its_closed_form(z):
    exact = 3 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    found = scores.crps(scores.Normal(np.array([5.0]), np.array([9.0])), np.array([5 + 3.0 * z]))
    assert found == pytest.approx(exact, rel=2e-3)


def test_heavy_tails_are_scored_as_they_are(rng):
    df, truth = 3, rng.standard_t(3, 2000)
    law = stats.t(df, loc=np.zeros(2000))
    # The closed form for Student's t, in which the last term is 3√3 / 2π at 3 degrees of freedom.
    exact = truth * (2 * law.cdf(truth) - 1) + 2 * law.pdf(truth) * (df + truth**2) / (df - 1)
    found = scores.pointwise(frozen(law), truth)
    assert found[:, 0].mean() == pytest.approx(exact.mean() - 3**1.5 / (2 * np.pi), rel=2e-4)
    np.testing.assert_allclose(found[:, 1], stats.t.logpdf(truth, df))
    np.testing.assert_array_equal(found[:, 3], np.abs(truth) <= 3.182446)


def test_a_prediction_of_jbayes_gets_the_scores_of_its_normal(curve):
    pieces = [(line(X, y, new), truth) for X, y, new, truth in curve]
    mean, variance, truth = np.concatenate([[p.mean, p.variance, t] for p, t in pieces], axis=1)
    exact, found = plain_call.scores(mean, variance, truth), curve.score(line)
    assert found["crps"] == pytest.approx(exact["CRPS"], rel=1e-3)
    assert (found["rmse"], found["coverage"]) == pytest.approx((exact["RMSE"], exact["coverage"]))
    assert found["log_score"] == pytest.approx(stats.norm.logpdf(truth, mean, variance**0.5).mean())


def test_a_prediction_of_the_wrong_shape_is_refused(curve):
    with pytest.raises(ValueError, match=r"shape \(30, 1\)"):
        curve.score(lambda X, y, new: scores.Normal(new, new))


def test_fifths_show_a_band_that_ignores_the_noise(rng):
    X = rng.uniform(size=(10_000, 1))
    y = np.exp(3 * X[:, 0]) * rng.normal(size=10_000)
    split = splits.Split(X, y, splits.random_folds(10_000))
    flat = split.score(lambda X, y, new: scores.Normal(np.zeros(len(new)), y.var()))
    true = split.score(lambda X, y, new: scores.Normal(np.zeros(len(new)), np.exp(6 * new[:, 0])))
    assert flat["fifths"][0] > 0.99
    assert flat["fifths"][-1] < 0.8
    np.testing.assert_allclose(true["fifths"], 0.95, atol=0.015)


def test_the_true_process_meets_the_target_in_every_fifth_of_its_gaps(rng):
    X = np.argwhere(np.ones((30, 30))).astype(float)
    covariance, folds = np.exp(-cdist(X, X) / 10), splits.round_gaps(X, 3)
    ((train, test),) = folds
    weights = np.linalg.solve(covariance[np.ix_(train, train)], covariance[np.ix_(train, test)])
    variance = 1 - np.sum(weights * covariance[np.ix_(train, test)], axis=0)
    fifths = [
        splits.Split(X, y, folds).score(lambda X, y, new: scores.Normal(y @ weights, variance))
        for y in rng.normal(size=(60, 900)) @ np.linalg.cholesky(covariance).T
    ]
    # Values in one gap share their errors, so the roughest fifth falls a little short of 95%.
    np.testing.assert_allclose(np.mean([f["fifths"] for f in fifths], axis=0), 0.94, atol=0.04)


def test_roughness_leaves_out_the_value_that_is_tested():
    X, held = np.arange(100.0)[:, None] // 2, np.arange(100) == 51
    assert splits.Split(X, 9.0 * held, splits.given(held)).roughness == 0


def test_folds_test_each_row_once_and_forecasts_see_only_the_past():
    folds = splits.random_folds(103, run=4)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(103))
    assert not any(set(train // 4) & set(test // 4) for train, test in folds)
    ends = [(train.max(), test.min(), test.max()) for train, test in splits.forecasts(50, 10, 2)]
    assert ends == [(39, 40, 49), (29, 30, 39)]


def test_groups_are_held_out_whole_and_each_in_one_part():
    labels = np.repeat(list("abcdefghijkl"), 3)
    parts = [splits.whole_groups(labels, 6, part)[0] for part in range(6)]
    assert sorted(np.concatenate([test for _, test in parts])) == list(range(36))
    assert all(len(test) == 6 and len(set(labels[test])) == 2 for _, test in parts)


def test_each_station_loses_runs_of_days_at_its_own_phase():
    stations, days = np.indices((8, 100)).reshape(2, -1)
    ((_, test),) = splits.outages(stations, days, lost=5, cycle=25)
    held = np.isin(np.arange(800), test).reshape(8, 4, 25)
    assert (held.sum(axis=2) == 5).all()
    assert ((held & ~np.roll(held, 1, axis=2)).sum(axis=2) == 1).all()
    assert len(np.unique(held[:, 0], axis=0)) > 4


def test_gaps_hide_a_third_of_a_cube_and_drift():
    ((train, test),) = splits.moving_gaps((60, 30, 40), 500)
    seen = np.isin(np.arange(72_000), train).reshape(60, 30, 40)
    assert (len(train), len(test), seen.ravel()[test].any()) == (48_000, 500, False)
    alike = [np.mean(np.roll(seen[:-6], shift, axis=2) == seen[6:]) for shift in range(7)]
    assert np.argmax(alike) == 3


def test_unit_vectors_are_a_chord_apart_in_any_convention():
    points = on_sphere(
        np.array([[-170.0, 0, 7], [190, 0, 7], [100, 0, 7], [33, 30, 7], [33, 90, 7]])
    )
    np.testing.assert_allclose(
        cdist(points, points)[[0, 0, 3], [1, 2, 4]], [0, 2**0.5, 1], 0, 1e-12
    )


@pytest.mark.parametrize("name", sets.SETS)
def test_splits_are_disjoint_and_are_those_that_the_peers_met(name, data):
    try:
        split = sets.SETS[name]()
    except ModuleNotFoundError as error:
        pytest.skip(str(error))
    assert not any(np.intersect1d(train, test).size for train, test in split.folds)
    assert len(np.unique(split.tested)) == len(split.tested)
    found = {
        peer: [run["setting"] for run in entry["runs"]]
        for peer, entry in runner.recorded(name, split)["peers"].items()
    }
    assert found == {peer: make(split) for peer, make in peers.SETTINGS.items() if make(split)}


def test_a_third_is_set_aside_and_runs_only_by_name(capsys):
    def listed(pattern):
        assert main(["--list", pattern]) == 0
        return capsys.readouterr().out.split()

    assert listed("quality/") == listed("quality/*")
    assert len(listed("quality/")) == 2 * len(listed("quality/aside/"))
    assert not any("aside" in name for name in listed("quality/"))
    assert "quality/aside/satellite" in listed("quality/aside/")
    assert len(listed("quality/beyond/")) == 5
    assert len(listed("quality/beyond/aside/")) == 4
    assert listed("quality/beyond/pm10*") == ["quality/beyond/pm10"]
    assert listed("quality/co2") == ["quality/co2"]
    with pytest.raises(SystemExit):
        listed("quality/satellite")


def test_totals_use_the_best_peer_and_name_what_they_leave_out():
    def case(crps, log_score, tested, coverage):
        ours = {"crps": crps, "log_score": log_score, "coverage": coverage, "fifths": [0.9] * 5}
        runs = [{"crps": 3, "log_score": 1}, {"crps": 2, "log_score": 0}, {"failure": "failed"}]
        return {"jbayes": ours, "peers": {"mgcv": {"runs": runs}}, "tested": tested, "absent": []}

    late = {"jbayes": {"failure": "passed the limit"}}
    assert report.totals({"a": case(0.5, 1, 500, 0.9), "b": case(4.5, 0, 499, 0), "c": late}) == [
        "INCOMPLETE. c: passed the limit",
        "CRPS ratio, geometric mean of 2: 0.750 (target at most 0.95: met)",
        "CRPS ratio, worst: 2.250 on b (target at most 1.03: MISSED)",
        "log gain, mean: +0.500 (target above 0: met)",
        "log gain, median: +0.500",
        "log gain over each set's best log score, mean: -0.500",
        "coverage on the 1 with 500 test points or more: 90.0% to 90.0%"
        " (target 92% to 98%: MISSED); outside on a",
        "their fifths: 90.0% to 90.0% (target 88% to 99%: met)",
    ]


def test_totals_beyond_the_plane_compare_with_each_peer_apart():
    def case(rows, crps, **others):
        ours = {"crps": crps, "rmse": 0.9, "seconds": 20}
        runs = [{"crps": 2, "seconds": 70}, {"crps": 3, "seconds": 10}]
        found = {"GPBoost": {"runs": runs}, **others}
        return {"jbayes": ours, "peers": found, "rows": rows, "tested": 1, "absent": []}

    trees = {"runs": [{"crps": 0.1, "rmse": 2}, {"crps": 0.2, "rmse": 1}]}
    cases = {"a": case(9, 1.8), "cube": case(10**6, 2.2), "table": case(9, 1, trees=trees)}
    assert report.totals(cases, beyond=True) == [
        "a: CRPS over GPBoost's: 0.900 (target at most 1: met)",
        "a: speed 0.5× GPBoost's fastest setting, 3.5× its best (target 3×: met)",
        "cube: CRPS over GPBoost's: 1.100 (target at most 1: MISSED)",
        "cube: speed 0.5× GPBoost's fastest setting, 3.5× its best",
        "table: RMSE over the trees': 0.900 (target at most 0.95: met)",
        "table: seconds: 20.000 (target at most 15: MISSED)",
        "table: CRPS over GPBoost's: 0.500 (target at most 1: met)",
        "table: speed 0.5× GPBoost's fastest setting, 3.5× its best (target 3×: met)",
        "CRPS over GPBoost's, geometric mean of 1 without tables or cubes: 0.900"
        " (target at most 0.95: met)",
    ]


@pytest.mark.slow
def test_a_frame_reaches_the_trees_with_its_text_and_missing_values(rng):
    pytest.importorskip("sklearn", minversion="1.7")
    X = pd.DataFrame({"a": rng.choice([1, 2, np.nan], 3000), "b": rng.choice(["u", "v, w"], 3000)})
    y = (X.a.isna() + 2.0 * (X.b == "u")).to_numpy() + rng.normal(0, 0.1, 3000)
    split = splits.Split(X, y, splits.random_rows(3000, 2000, 1000))
    for run in processes.run("trees", split, peers.trees(split), 120)["runs"]:
        assert (run["rmse"], run["coverage"]) == pytest.approx((0.1, 0.95), rel=0.08)


@pytest.fixture
def toy(curve, tmp_path, monkeypatch):
    """A set named toy, an empty record, and no R or GPBoost."""
    monkeypatch.setitem(sets.SETS, "toy", lambda: curve)
    monkeypatch.setattr(runner, "RECORD", tmp_path / "quality.json")
    for name in ("RSCRIPT", "GPBOOST_PYTHON"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    return curve


def test_a_run_that_passes_its_limit_says_so(toy, capsys):
    assert main(["quality/toy", "--no-peers", "--limit", "0.01"]) == 1
    assert "INCOMPLETE. toy: passed the limit of 0.01 s" in capsys.readouterr().out


@pytest.mark.slow
def test_the_best_setting_alone_can_be_timed_again(toy, monkeypatch):
    def runs(*options):
        assert main(["quality/toy", "--record-peers", "scikit-learn", *options]) == 0
        return runner.recorded("toy", toy)["peers"]["scikit-learn"]["runs"]

    before = runs()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    ((old, new),) = [(a, b) for a, b in zip(before, runs("--best"), strict=True) if a != b]
    assert old["crps"] == min(run["crps"] for run in before) == pytest.approx(new["crps"])
    assert new["threads"]["OMP_NUM_THREADS"] == "2"


@pytest.mark.slow
def test_peers_are_scored_once_for_each_split(toy, tmp_path, capsys):
    assert main(["quality/toy", "--record-peers", "scikit-learn"]) == 0
    assert "scikit-learn finished 4 of 4" in capsys.readouterr().out
    assert main(["quality/toy", "--json", str(tmp_path / "run.json")]) == 0
    printed = capsys.readouterr().out
    assert "scikit-learn finished" not in printed
    assert "INCOMPLETE. toy: no record of mgcv" in printed
    case = json.loads((tmp_path / "run.json").read_text())["cases"]["toy"]
    here = toy.score(lambda X, y, new: jb.fit(X, y).predict(new))
    assert case["jbayes"]["crps"] == pytest.approx(here["crps"], rel=1e-4)
    assert report.best(case)["rmse"] == pytest.approx(0.1, rel=0.4)
    assert not runner.recorded("toy", dataclasses.replace(toy, y=toy.y[::-1]))["peers"]
