"""Every public call has a case in the benchmark, and those cases can tell right from wrong."""

import dataclasses
import importlib
import inspect

import jax
import pytest

import jbayes as jb
from bench import brief, contest
from bench.case import all_cases
from bench.suites import calls
from bench.suites.calls import table

# These are made by other calls, so only their methods are timed.
RESULTS = {"Distribution", "Functions", "MaximumLikelihood", "Posterior", "Statistics"}
RESULTS |= {"hierarchical.Draws", "hierarchical.Fit"}
RESULTS |= {"gwas.Association", "gwas.Genotypes", "gwas.Selection"}
# Plain records, base classes, and a mapping's own method.
UNTIMED = {"gwas.Mode", "gwas.Sampling", "gwas.Variants", "basis.Basis", "prior.Prior"}
UNTIMED |= {"gwas.Genotypes.codes", "hierarchical.Draws.keys"}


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
    assert timed - {"Posterior.weights"} == set(public_calls()) - UNTIMED
    assert set(calls.ELSEWHERE.values()) <= set(all_cases())
    assert len({case.name for case in calls.CASES}) == len(calls.CASES)


@pytest.fixture
def _hurried(monkeypatch):
    pytest.importorskip("threadpoolctl")
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # which other tests rely on
    monkeypatch.setattr(brief, "_SECONDS_A_TURN", 1e-9)
    monkeypatch.setattr(brief, "_SETTLE", 0)


@pytest.mark.usefixtures("_hurried")
def test_a_case_agrees_with_its_peer_and_not_with_another():
    cdf, sf = (all_cases()[f"calls/Distribution.{name}/beta/101"] for name in ("cdf", "sf"))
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
