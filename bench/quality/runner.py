"""Scores jbayes on some sets, and keeps the record of the peers' scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench import records
from bench.case import ROOT, UnavailableError
from bench.contest import OURS
from bench.quality import processes, report
from bench.quality.peers import SETTINGS
from bench.quality.peers import limit as peer_limit
from bench.quality.sets import ASIDE, SETS
from bench.quality.splits import Split

RECORD = ROOT / "bench" / "results" / "quality.json"


def _cases() -> dict[str, Any]:
    return records.load(RECORD)["cases"] if RECORD.exists() else {}


def recorded(name: str, split: Split) -> dict[str, Any]:
    """A set's entry in the record. It has no peers if the split has changed since they ran."""
    entry = _cases().get(name, {})
    if entry.get("fingerprint") == split.fingerprint:
        return entry
    sizes = {"rows": split.rows, "columns": split.X.shape[1], "tested": len(split.tested)}
    return {"fingerprint": split.fingerprint, **sizes, "folds": len(split.folds), "peers": {}}


def _absent(entry: dict[str, Any], split: Split) -> list[str]:
    return [peer for peer, make in SETTINGS.items() if peer not in entry["peers"] and make(split)]


def _record(name: str, split: Split, peers: Sequence[str]) -> bool:
    """Score some peers on a set, saving after each, and say whether all could be run."""
    entry, complete = recorded(name, split), True
    for peer in peers:
        if not (settings := SETTINGS[peer](split)):
            continue
        try:
            entry["peers"][peer] = processes.run(peer, split, settings, peer_limit(peer, split))
        except UnavailableError as error:
            print(f"{name}: {peer} not run: {error}", flush=True)
            complete = False
            continue
        records.save(RECORD, {"machine": records.host(), "cases": _cases() | {name: entry}})
        print(f"{name}: {report.of_peer(peer, entry['peers'][peer]['runs'])}", flush=True)
    return complete


def _load(name: str) -> Split | None:
    try:
        return SETS[name]()
    except FileNotFoundError as error:
        print(f"{name} not run: no {error.filename}; name its data folder in JBAYES_DATA")
    except ModuleNotFoundError as error:
        print(f"{name} not run: {error}; install jbayes[bench]")
    return None


def record_peers(names: Sequence[str], peers: Sequence[str]) -> bool:
    """Score some peers afresh, without jbayes, and say whether all could be run."""
    done = [(split := _load(name)) is not None and _record(name, split, peers) for name in names]
    return all(done)


def _run(name: str, limit: float, *, peers: bool) -> dict[str, Any]:
    if (split := _load(name)) is None:
        return {OURS: {"failure": "no data"}}
    if peers:
        _record(name, split, _absent(recorded(name, split), split))
    entry = recorded(name, split)
    (ours,) = processes.run(OURS, split, [{"sphere": split.sphere}], limit)["runs"]
    return entry | {OURS: ours, "absent": _absent(entry, split)}


def run_all(names: Sequence[str], path: Path | None, limit: float, *, peers: bool) -> bool:
    """Score jbayes, printing as it goes, and say whether it finished every set.

    With `peers`, a peer that has no record for a split is scored first.
    """
    everything: dict[str, Any] = {}
    for title, aside in (("set", False), ("set aside", True)):
        if not (group := [name for name in names if name.startswith(ASIDE) == aside]):
            continue
        print(report.heading(title), flush=True)
        for name in group:
            everything[name] = _run(name, limit, peers=peers)
            print(report.row(name, everything[name]), flush=True)
            if path:
                records.save(path, {"machine": records.host(), "cases": everything})
        print("", *report.totals({name: everything[name] for name in group}), "", sep="\n")
    return not any("failure" in case[OURS] for case in everything.values())
