"""Run jbayes and its peers on the same work, check that they agree, and compare their times."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench import brief, records
from bench.case import Case
from bench.records import duration

OURS = "jbayes"

# A first run is repeated in this many fresh processes, and the median is kept.
_FRESH_RUNS = 5
# No further process starts once those runs have taken this many seconds.
_FRESH_BUDGET = 10.0


def _in_a_new_process(name: str, contender: str) -> dict[str, Any]:
    settings = {"TQDM_DISABLE": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result"
        command = [sys.executable, "-m", "bench.worker", name, contender, str(path)]
        subprocess.run(command, check=True, env=os.environ | settings)
        return pickle.loads(path.read_bytes())


def _measure(name: str, case: Case, contender: str) -> dict[str, Any]:
    runs = [_in_a_new_process(name, contender)]
    if not case.first or "unavailable" in runs[0]:
        return runs[0]
    while len(runs) < _FRESH_RUNS and sum(run["cold"] for run in runs) < _FRESH_BUDGET:
        runs.append(_in_a_new_process(name, contender))
    return sorted(runs, key=lambda run: run["cold"])[len(runs) // 2]


def _difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float | None:
    gaps = [
        np.abs(ours[k] - theirs[k]).max() / np.abs(theirs[k]).max() for k in ours if k in theirs
    ]
    return float(np.max(gaps)) if gaps else None


def _seconds(found: dict[str, Any]) -> float:
    """The time that counts. A case of first runs has no warm time."""
    return found.get("warm", found["cold"])


def _cost(found: dict[str, Any]) -> float:
    return _seconds(found) / found["figures"].get("work", 1)


def _warm(found: dict[str, Any]) -> str:
    return duration(found["warm"]) if "warm" in found else "-"


def _show(contender: str, found: dict[str, Any]) -> None:
    if "unavailable" in found:
        print(f"  {contender:24} not run: {found['unavailable']}", flush=True)
        return
    line = f"  {contender:24} first {duration(found['cold']):>9}  warm {_warm(found):>9}"
    line += f"  peak {found['peak_bytes'] / 1e6:6.0f} MB"
    if "ratio" in found:
        line += f"  ratio {found['ratio']:.4g}"
    if found.get("difference") is not None:
        line += f"  differs by {found['difference']:.0e}"
    print(line + "".join(f"  {k} {v:.5g}" for k, v in found["figures"].items()), flush=True)


def _targets(case: Case, ours: dict[str, Any], ratio: float | None) -> dict[str, bool]:
    """Each target that can be judged, in words, and whether it is met."""
    either = {}
    if case.enough is not None and (ratio is not None or not case.peers):
        either[f"under {duration(case.enough)}"] = _seconds(ours) < case.enough
    if case.target is not None and ratio is not None:
        either[f"ratio {case.target:.3g}"] = ratio >= case.target
    targets = {" or ".join(either): any(either.values())} if either else {}
    if case.memory is not None:
        targets[f"memory {case.memory / 1e6:.0f} MB"] = ours["peak_bytes"] <= case.memory
    for figure, most in case.limits.items():
        targets[f"{figure} at most {most:g}"] = ours["figures"][figure] <= most
    return targets


def run(name: str, case: Case, *, peers: bool) -> dict[str, Any]:
    """Measure one case, printing as it goes."""
    print(name, flush=True)
    together = brief.measure(case, OURS, peers=peers) if case.brief else {}
    ours = together.get(OURS) or _measure(name, case, OURS)
    answer, found = ours.pop("answer"), {OURS: ours}
    _show(OURS, ours)
    for peer in case.peers if peers else ():
        theirs = found[peer] = together.get(peer) or _measure(name, case, peer)
        if "unavailable" not in theirs:
            theirs["ratio"] = _cost(theirs) / _cost(ours)
            theirs["difference"] = _difference(answer, theirs.pop("answer"))
        _show(peer, theirs)
    ratio = min((entry["ratio"] for entry in found.values() if "ratio" in entry), default=None)
    agree = all((entry.get("difference") or 0) <= case.tolerance for entry in found.values())
    targets = _targets(case, ours, ratio)
    verdicts = [f"{words}: {'met' if met else 'MISSED'}" for words, met in targets.items()]
    if verdicts := verdicts if agree else ["ANSWERS DISAGREE", *verdicts]:
        print("  " + "; ".join(verdicts), flush=True)
    met = all(targets.values()) if targets else None
    return {"contenders": found, "ratio": ratio, "target": case.target, "agree": agree, "met": met}


def _show_table(cases: dict[str, dict[str, Any]]) -> None:
    """Our times in every case, with the misses last."""
    width = max(map(len, cases))
    print(f"\n{'case':{width}}  {'first call':>10}  {'warm':>9}  {'ratio':>7}  target")
    for name, case in sorted(cases.items(), key=lambda item: item[1]["met"] is False):
        ours = case["contenders"][OURS]
        ratio = "-" if case["ratio"] is None else f"{case['ratio']:.3g}"
        verdict = {True: "met", False: "MISSED", None: "-"}[case["met"]]
        times = f"{duration(ours['cold']):>10}  {_warm(ours):>9}"
        print(f"{name:{width}}  {times}  {ratio:>7}  {verdict}")
    judged = [case["met"] for case in cases.values() if case["met"] is not None]
    print(f"{sum(judged)} of {len(judged)} cases met their targets", flush=True)


def run_all(cases: dict[str, Case], path: Path | None, *, peers: bool) -> bool:
    """Measure some cases, and say whether all their answers agreed."""
    record: dict[str, Any] = {"machine": records.host(), "cases": {}}
    for name, case in cases.items():
        record["cases"][name] = run(name, case, peers=peers)
        if path:
            records.save(path, record)
    _show_table(record["cases"])
    return all(result["agree"] for result in record["cases"].values())
