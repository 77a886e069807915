"""Every public call that computes has a benchmark case, which can tell right from wrong."""

import dataclasses
import importlib
import inspect

import jax
import pytest

import jbayes as jb
from bench import brief, contest
from bench.case import Case, all_cases
from bench.suites import calls
from bench.suites.calls import table

# These are made by other calls, so only their methods are timed.
RESULTS = {"Distribution", "Functions", "MaximumLikelihood", "Posterior", "Statistics"}
RESULTS |= {"hierarchical.Draws", "hierarchical.Fit"}
RESULTS |= {"gwas.Association", "gwas.Genotypes", "gwas.Selection"}
# Plain records, base classes, and a mapping's own method.
UNTIMED = {"gwas.Mode", "gwas.Sampling", "gwas.Variants", "basis.Basis", "prior.Prior"}
UNTIMED |= {"gwas.Genotypes.codes", "hierarchical.Draws.keys"}
# These check and store their arguments. The work is in the calls on their results.
INSTANT = {"Grid", "Grid.like", "hierarchical.Binomial", "sklearn.BasisRegressor"}
INSTANT |= {
    f"conjugate.{name}{method}"
    for name in ("Beta", "Normal", "NormalInverseGamma")
    for method in ("", ".predict")
}
# These set out numbers that a fit has already found.
INSTANT |= {"Posterior.summary", "MaximumLikelihood.summary", "Statistics.summary"}
INSTANT |= {"hierarchical.Fit.summary", "gwas.Association.leads"}
INSTANT |= {f"gwas.{a}.{b}" for a in ("Association", "Selection") for b in ("summary", "table")}


def methods(kind):
    """Bases and priors have none: theirs are what a subclass supplies, and a fit calls."""
    if issubclass(kind, jb.basis.Basis | jb.prior.Prior | jb.gwas.NEG | jb.gwas.Laplace):
        return
    for name, member in inspect.getmembers(kind, inspect.isroutine):
        shared = kind is not jb.Distribution and hasattr(jb.Distribution, name)
        own = (getattr(member, "__module__", None) or "").startswith("jbayes")
        if own and not (shared and issubclass(kind, jb.Distribution)):
            yield from [name] * (name == "__call__" or not name.startswith("_"))


def public_calls():
    yield "sample"
    for prefix in ["", "basis.", "prior.", "conjugate.", "hierarchical.", "gwas.", "sklearn."]:
        module = importlib.import_module(f"jbayes.{prefix}".rstrip("."))
        for name in module.__all__:
            found, label = getattr(module, name), prefix + name
            is_class = inspect.isclass(found)
            if (
                label in UNTIMED
                or not callable(found)
                or (is_class and issubclass(found, Exception))
            ):
                continue
            yield from [label] * (label not in RESULTS)
            yield from (f"{label}.{method}" for method in (methods(found) if is_class else ()))


def test_every_public_call_has_a_case():
    pytest.importorskip("sklearn")
    timed = {case.name.partition("/")[0] for case in calls.CASES} | set(calls.ELSEWHERE)
    assert timed == set(public_calls()) - UNTIMED - INSTANT
    assert set(calls.ELSEWHERE.values()) <= set(all_cases())
    assert len({case.name for case in calls.CASES}) == len(calls.CASES)


@pytest.fixture
def _hurried(monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # which other tests rely on
    monkeypatch.setattr(brief, "_SECONDS_A_TURN", 1e-9)
    monkeypatch.setattr(brief, "_SETTLE", 0)


@pytest.mark.usefixtures("_hurried")
def test_a_case_agrees_with_its_peer_and_not_with_another():
    cdf, sf = (all_cases()[f"calls/Distribution.{name}/beta/100003"] for name in ("cdf", "sf"))
    assert contest.run("right", cdf, peers=True)["agree"]
    assert not contest.run("wrong", dataclasses.replace(cdf, peers=sf.peers), peers=True)["agree"]


@pytest.mark.usefixtures("_hurried")
def test_growth_is_measured_against_the_usual_size(monkeypatch):
    monkeypatch.setattr(table, "CASES", [])
    sizes = []
    table.timed("toy", None, [], tenfold=(3, 30))(lambda n: table.Pair(lambda: sizes.append(n)))
    found = contest.run("toy", *table.CASES, peers=True)
    assert list(found["contenders"]) == [contest.OURS, table.TENTH]
    assert sizes[:4] == [30, 3, 30, 3]


@pytest.mark.parametrize(
    ("ours", "theirs", "met"), [(0.004, 0.001, True), (0.1, 0.2, True), (0.006, 0.005, False)]
)
def test_a_call_must_be_under_5_ms_or_ahead_of_its_peer(ours, theirs, met, monkeypatch):
    monkeypatch.setattr(table, "CASES", [])
    table.timed("toy", "peer", [1])(lambda shape: None)
    found = {contest.OURS: measured(1.0, warm=ours), "peer": measured(1.0, warm=theirs)}
    monkeypatch.setattr(brief, "measure", lambda *_, peers: found)
    assert contest.run("toy", *table.CASES, peers=True)["met"] is met


@pytest.mark.parametrize(("most", "met"), [(0.5, True), (0.2, False)])
def test_a_first_call_is_judged_by_the_median_of_fresh_processes(most, met, monkeypatch):
    runs = iter([0.9, 0.1, 0.3, 0.2, 0.7])
    monkeypatch.setattr(contest, "_in_a_new_process", lambda *_: measured(next(runs)))
    found = contest.run("toy", Case("toy", None, limits={"step": most}, first=True), peers=True)
    assert found["contenders"][contest.OURS]["cold"] == 0.3
    assert found["met"] is met


def measured(cold, **times):
    return {"cold": cold, "peak_bytes": 0, "answer": {}, "figures": {"step": cold}, **times}
