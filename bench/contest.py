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


def _measure(name: str, contender: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result"
        command = [sys.executable, "-m", "bench.worker", name, contender, str(path)]
        subprocess.run(command, check=True, env={**os.environ, "TQDM_DISABLE": "1"})
        return pickle.loads(path.read_bytes())


def _difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float | None:
    gaps = [
        np.abs(ours[k] - theirs[k]).max() / np.abs(theirs[k]).max() for k in ours if k in theirs
    ]
    return float(np.max(gaps)) if gaps else None


def _cost(found: dict[str, Any]) -> float:
    return found["warm"] / found["figures"].get("work", 1)


def _show(contender: str, found: dict[str, Any]) -> None:
    if "unavailable" in found:
        print(f"  {contender:24} not run: {found['unavailable']}", flush=True)
        return
    line = f"  {contender:24} cold {duration(found['cold']):>9}  warm {duration(found['warm']):>9}"
    line += f"  peak {found['peak_bytes'] / 1e6:6.0f} MB"
    if "ratio" in found:
        line += f"  ratio {found['ratio']:.4g}"
    if found.get("difference") is not None:
        line += f"  differs by {found['difference']:.0e}"
    print(line + "".join(f"  {k} {v:.5g}" for k, v in found["figures"].items()), flush=True)


def run(name: str, case: Case, *, peers: bool) -> dict[str, Any]:
    """Measure one case, printing as it goes."""
    print(name, flush=True)
    together = brief.measure(case, OURS, peers=peers) if case.brief else {}
    ours = together.get(OURS) or _measure(name, OURS)
    answer, found = ours.pop("answer"), {OURS: ours}
    _show(OURS, ours)
    for peer in case.peers if peers else ():
        theirs = found[peer] = together.get(peer) or _measure(name, peer)
        if "unavailable" not in theirs:
            theirs["ratio"] = _cost(theirs) / _cost(ours)
            theirs["difference"] = _difference(answer, theirs.pop("answer"))
        _show(peer, theirs)
    ratio = min((entry["ratio"] for entry in found.values() if "ratio" in entry), default=None)
    agree = all((entry.get("difference") or 0) <= case.tolerance for entry in found.values())
    verdicts = [] if agree else ["ANSWERS DISAGREE"]
    if ratio is not None and case.target is not None:
        verdicts.append(
            f"target ratio {case.target:.3g}: {'met' if ratio >= case.target else 'MISSED'}"
        )
    if case.memory is not None:
        fits = ours["peak_bytes"] <= case.memory
        verdicts.append(f"memory limit {case.memory / 1e6:.0f} MB: {'met' if fits else 'MISSED'}")
    if verdicts:
        print("  " + "; ".join(verdicts), flush=True)
    return {"contenders": found, "ratio": ratio, "target": case.target, "agree": agree}


def _show_misses(cases: dict[str, dict[str, Any]]) -> None:
    judged = {name: c for name, c in cases.items() if None not in (c["ratio"], c["target"])}
    shares = {name: case["ratio"] / case["target"] for name, case in judged.items()}
    missed = sorted((name for name in shares if shares[name] < 1), key=shares.__getitem__)
    if len(judged) > 1:
        print(f"{len(judged) - len(missed)} of {len(judged)} targets met", flush=True)
        for name in missed:
            print(f"  {judged[name]['ratio']:6.2g}  {name}", flush=True)


def run_all(cases: dict[str, Case], path: Path | None, *, peers: bool) -> bool:
    """Measure some cases, and say whether all their answers agreed."""
    record: dict[str, Any] = {"machine": records.host(), "cases": {}}
    for name, case in cases.items():
        record["cases"][name] = run(name, case, peers=peers)
        if path:
            records.save(path, record)
    _show_misses(record["cases"])
    return all(result["agree"] for result in record["cases"].values())
