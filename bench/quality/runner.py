"""Scores jbayes on some sets, and keeps the record of the peers' scores."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench import records
from bench.case import ROOT, UnavailableError
from bench.contest import OURS
from bench.quality import processes, report
from bench.quality.peers import SETTINGS
from bench.quality.peers import limit as peer_limit
from bench.quality.sets import BEYOND, SETS, folder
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


def _with_best_again(peer: str, split: Split, earlier: dict[str, Any]) -> dict[str, Any]:
    """A peer's record, in which the setting with the lowest CRPS has run again."""
    best = min(earlier["runs"], key=lambda run: run.get("crps", math.inf))
    found = processes.run(peer, split, [best["setting"]], peer_limit(peer, split))
    again = found["runs"][0] | {"threads": found["threads"]}
    if "failure" in again:
        raise UnavailableError(f"its best setting {again['failure']}, and the record is unchanged")
    return earlier | {"runs": [again if run is best else run for run in earlier["runs"]]}


def _record(name: str, split: Split, peers: Sequence[str], *, best: bool = False) -> bool:
    """Score some peers on a set, saving after each, and say whether all could be run."""
    entry, complete = recorded(name, split), True
    for peer in peers:
        if not (settings := SETTINGS[peer](split)):
            continue
        try:
            if best and peer in entry["peers"]:
                found = _with_best_again(peer, split, entry["peers"][peer])
            else:
                found = processes.run(peer, split, settings, peer_limit(peer, split))
        except UnavailableError as error:
            print(f"{name}: {peer} not run: {error}", flush=True)
            complete = False
            continue
        entry["peers"][peer] = found
        records.save(RECORD, {"machine": records.host(), "cases": _cases() | {name: entry}})
        print(f"{name}: {report.of_peer(peer, found['runs'])}", flush=True)
    return complete


def _load(name: str) -> Split | None:
    try:
        return SETS[name]()
    except FileNotFoundError as error:
        print(f"{name} not run: no {error.filename}; name its data folder in JBAYES_DATA")
    except ModuleNotFoundError as error:
        print(f"{name} not run: {error}; install jbayes[bench]")
    return None


def record_peers(names: Sequence[str], peers: Sequence[str], *, best: bool) -> bool:
    """Score some peers afresh, without jbayes, and say whether all could be run.

    With `best`, a peer that has a record runs only its best setting.
    """
    done = [
        (split := _load(name)) is not None and _record(name, split, peers, best=best)
        for name in names
    ]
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
    for place in sorted(set(map(folder, names))):
        group = [name for name in names if folder(name) == place]
        print(report.heading(place or "set"), flush=True)
        for name in group:
            everything[name] = _run(name, limit, peers=peers)
            print(report.row(name.removeprefix(place), everything[name]), flush=True)
            if path:
                records.save(path, {"machine": records.host(), "cases": everything})
        cases = {name: everything[name] for name in group}
        print("", *report.totals(cases, beyond=place.startswith(BEYOND)), "", sep="\n")
    return not any("failure" in case[OURS] for case in everything.values())
