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
# Beyond the plane, the most that the RMSE may be as a share of the boosted trees'.
_TREES_RATIO = 0.95
# The least that GPBoost's time over jbayes's may be there.
_SPEED = 3
# The most seconds that jbayes may take on a table.
_TABLE_SECONDS = 15
# A set with more rows than this is a whole cube, whose CRPS need only match GPBoost's.
_CUBE = 100_000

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


def _finished(case: dict[str, Any], only: str | None = None) -> list[dict[str, Any]]:
    return [
        run | {"peer": peer}
        for peer, entry in case.get("peers", {}).items()
        for run in entry["runs"]
        if "failure" not in run and only in (None, peer)
    ]


def best(case: dict[str, Any], only: str | None = None) -> dict[str, Any] | None:
    """The setting with the lowest CRPS, of all peers or of only one."""
    return min(_finished(case, only), key=lambda run: run["crps"], default=None)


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


def _at_most(title: str, value: float, most: float) -> str:
    return _verdict(f"{title}: {value:.3f}", f"at most {most}", value <= most)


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
        _at_most(f"CRPS ratio, geometric mean of {len(pairs)}", mean, _MEAN_RATIO),
        _verdict(
            f"CRPS ratio, worst: {ratios[worst]:.3f} on {worst}",
            f"at most {_WORST_RATIO}",
            ratios[worst] <= _WORST_RATIO,
        ),
        _verdict(f"log gain, mean: {gain:+.3f}", "above 0", gain > 0),
        f"log gain, median: {statistics.median(gains):+.3f}",
        f"log gain over each set's best log score, mean: {strict:+.3f}",
    ]


def _beyond(cases: dict[str, dict[str, Any]]) -> list[str]:
    """Each set against GPBoost and the trees, then the mean over scattered rows in time."""
    lines, scattered = [], []
    for name, case in cases.items():
        ours, is_cube = case[OURS], case["rows"] > _CUBE
        if trees := _finished(case, "trees"):
            ratio = ours["rmse"] / min(run["rmse"] for run in trees)
            lines.append(_at_most(f"{name}: RMSE over the trees'", ratio, _TREES_RATIO))
            lines.append(_at_most(f"{name}: seconds", ours["seconds"], _TABLE_SECONDS))
        if peer := best(case, "GPBoost"):
            ratio, speed = ours["crps"] / peer["crps"], peer["seconds"] / ours["seconds"]
            lines.append(_at_most(f"{name}: CRPS over GPBoost's", ratio, 1))
            least = min(run["seconds"] for run in _finished(case, "GPBoost")) / ours["seconds"]
            words = f"{name}: speed {least:.1f}× GPBoost's fastest setting, {speed:.1f}× its best"
            lines.append(words if is_cube else _verdict(words, f"{_SPEED}×", speed >= _SPEED))
            scattered += [] if trees or is_cube else [ratio]
    if scattered:
        title = f"CRPS over GPBoost's, geometric mean of {len(scattered)} without tables or cubes"
        lines.append(_at_most(title, statistics.geometric_mean(scattered), _MEAN_RATIO))
    return lines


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


def totals(cases: dict[str, dict[str, Any]], *, beyond: bool = False) -> list[str]:
    """The figures that have targets, after a line for each thing that they leave out."""
    scored = {name: case for name, case in cases.items() if "failure" not in case[OURS]}
    gaps = [f"{name}: {cases[name][OURS]['failure']}" for name in cases if name not in scored]
    gaps += [f"{name}: no record of {p}" for name in scored for p in scored[name]["absent"]]
    accuracy = (_beyond if beyond else _accuracy)(scored)
    return [*(f"INCOMPLETE. {gap}" for gap in gaps), *accuracy, *_coverage(scored)]
