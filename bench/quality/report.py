"""The table of jbayes against the best peer on each set, in Markdown, and its totals."""

import statistics
from collections.abc import Sequence
from typing import Any

from bench.contest import OURS

# The most that the geometric mean of the CRPS ratios may be.
_MEAN_RATIO = 0.95
# The most that any one CRPS ratio may be.
_WORST_RATIO = 1.03
# Coverage is judged on sets with at least this many test points.
_ENOUGH = 500
# The range in which a set's coverage should lie.
_COVERAGE = 0.92, 0.98
# The range in which the coverage of each fifth should lie.
_FIFTHS = 0.88, 0.99

# The table's titles, and their widths.
_COLUMNS = {
    "set": 19,
    "rows": 6,
    "best peer": 12,
    "its CRPS": 8,
    "CRPS ratio": 10,
    "RMSE ratio": 10,
    "log gain": 8,
    "covers": 6,
    "by fifths": 19,
    "wall, CPU s": 11,
    "peer's": 11,
}


def _finished(case: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        run | {"peer": peer}
        for peer, entry in case.get("peers", {}).items()
        for run in entry["runs"]
        if "failure" not in run
    ]


def best(case: dict[str, Any]) -> dict[str, Any] | None:
    """The peer and setting with the lowest CRPS."""
    return min(_finished(case), key=lambda run: run["crps"], default=None)


def of_peer(peer: str, runs: list[dict[str, Any]]) -> str:
    """One line on a peer's settings."""
    scores = [run["crps"] for run in runs if "failure" not in run]
    line = f"{peer} finished {len(scores)} of {len(runs)} settings"
    return line + (f", with CRPS {min(scores):.4g} to {max(scores):.4g}" if scores else "")


def _line(cells: Sequence[str]) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, _COLUMNS.values(), strict=False))
    return f"| {' | '.join(padded)} |"


def heading(title: str) -> str:
    rule = _line(["-" * width for width in _COLUMNS.values()])
    return f"{_line([title, *list(_COLUMNS)[1:]])}\n{rule}"


def _times(run: dict[str, Any]) -> str:
    return f"{run['seconds']:.1f}, {run['cpu_seconds']:.1f}"


def row(name: str, case: dict[str, Any]) -> str:
    ours, peer = case[OURS], best(case)
    cells = [name, str(case.get("rows", "-"))]
    cells += [peer["peer"], f"{peer['crps']:.4g}"] if peer else ["-", "-"]
    if "failure" in ours:
        return _line([*cells, ours["failure"]])
    if peer:
        cells += [f"{ours[score] / peer[score]:.3f}" for score in ("crps", "rmse")]
        cells.append(f"{ours['log_score'] - peer['log_score']:+.3f}")
    else:
        cells += ["-"] * 3
    cells.append(f"{100 * ours['coverage']:.1f}")
    cells.append(" ".join(f"{100 * fifth:3.0f}" for fifth in ours["fifths"]))
    return _line([*cells, _times(ours), _times(peer) if peer else "-"])


def _verdict(words: str, target: str, met: bool) -> str:
    return f"{words} (target {target}: {'met' if met else 'MISSED'})"


def _accuracy(cases: dict[str, dict[str, Any]]) -> list[str]:
    pairs = {name: (case[OURS], peer) for name, case in cases.items() if (peer := best(case))}
    if not pairs:
        return []
    ratios = {name: ours["crps"] / peer["crps"] for name, (ours, peer) in pairs.items()}
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
    gains = [ours["log_score"] - peer["log_score"] for ours, peer in pairs.values()]
    gain = statistics.mean(gains)
    strict = statistics.mean(
        ours["log_score"] - max(run["log_score"] for run in _finished(cases[name]))
        for name, (ours, _) in pairs.items()
    )
    return [
        _verdict(
            f"CRPS ratio, geometric mean of {len(pairs)}: {mean:.3f}",
            f"at most {_MEAN_RATIO}",
            mean <= _MEAN_RATIO,
        ),
        _verdict(
            f"CRPS ratio, worst: {ratios[worst]:.3f} on {worst}",
            f"at most {_WORST_RATIO}",
            ratios[worst] <= _WORST_RATIO,
        ),
        _verdict(f"log gain, mean: {gain:+.3f}", "above 0", gain > 0),
        f"log gain, median: {statistics.median(gains):+.3f}",
        f"log gain over each set's best log score, mean: {strict:+.3f}",
    ]


def _range(title: str, shares: dict[str, list[float]], target: tuple[float, float]) -> str:
    low, high = target
    outside = [name for name, found in shares.items() if min(found) < low or max(found) > high]
    least, most = min(map(min, shares.values())), max(map(max, shares.values()))
    words = _verdict(f"{title}: {least:.1%} to {most:.1%}", f"{low:.0%} to {high:.0%}", not outside)
    return words + (f"; outside on {', '.join(outside)}" if outside else "")


def _coverage(cases: dict[str, dict[str, Any]]) -> list[str]:
    large = {name: case[OURS] for name, case in cases.items() if case["tested"] >= _ENOUGH}
    if not large:
        return []
    title = f"coverage on the {len(large)} with {_ENOUGH} test points or more"
    return [
        _range(title, {name: [run["coverage"]] for name, run in large.items()}, _COVERAGE),
        _range("their fifths", {name: run["fifths"] for name, run in large.items()}, _FIFTHS),
    ]


def totals(cases: dict[str, dict[str, Any]]) -> list[str]:
    """The figures that have targets, after a line for each thing that they leave out."""
    scored = {name: case for name, case in cases.items() if "failure" not in case[OURS]}
    gaps = [f"{name}: {cases[name][OURS]['failure']}" for name in cases if name not in scored]
    gaps += [f"{name}: no record of {p}" for name in scored for p in scored[name]["absent"]]
    return [*(f"INCOMPLETE. {gap}" for gap in gaps), *_accuracy(scored), *_coverage(scored)]
