"""Scaling plots: a panel for each family of kernels, with the roofline under each line."""

import collections
import importlib.util
import math
from pathlib import Path
from typing import Any

from bench import records
from bench.accelerator.report import Record, title

_COLUMNS = 4
_CAPTION = "Warm run times. Dotted: the roofline. Legends give the share of it at the largest size."


def _line(axes: Any, label: str, cases: list[Record]) -> None:
    cases = sorted(cases, key=lambda case: case["size"])
    sizes, times = [case["size"] for case in cases], [case["run"] for case in cases]
    if "against" in cases[0]:
        axes.loglog(sizes, times, "s", label=label, markersize=5)
        return
    is_floor = cases[0]["work"]["is_floor"]
    label += "" if is_floor else f": {cases[-1]['share']:.0%}"
    (drawn,) = axes.loglog(sizes, times, "o-", label=label, markersize=5)
    if not is_floor:
        least = [case["run"] * case["share"] for case in cases]
        axes.loglog(sizes, least, ":", color=drawn.get_color())


def _panel(axes: Any, family: str, lines: dict[str, list[Record]]) -> None:
    for label, cases in lines.items():
        _line(axes, label, cases)
    cases = [case for line in lines.values() for case in line]
    sizes = sorted({case["size"] for case in cases})
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.set(title=family, xlabel=cases[0]["unit"], ylabel="seconds")
    axes.margins(x=0.1, y=0.15)
    axes.grid(alpha=0.25)
    axes.legend(fontsize=7, frameon=False)


def draw(path: Path) -> str:
    """Plot a result file beside itself, and say what was done."""
    if importlib.util.find_spec("matplotlib") is None:
        return "Install matplotlib for a plot."
    from matplotlib.figure import Figure

    record, families = records.load(path), collections.defaultdict(dict)
    for case in record["cases"].values():
        if case["status"] == "ok":
            label = f"{case['variant']}, {case['precision']}"
            families[case["family"]].setdefault(label, []).append(case)
    if not families:
        return "There is nothing to plot."
    rows = math.ceil(len(families) / _COLUMNS)
    figure = Figure(figsize=(15, 0.6 + 3.2 * rows), layout="constrained")
    for number, family in enumerate(families, start=1):
        _panel(figure.add_subplot(rows, _COLUMNS, number), family, families[family])
    figure.suptitle(f"{title(record)}\n{_CAPTION}")
    figure.savefig(path.with_suffix(".png"), dpi=100)
    return f"Wrote {path.with_suffix('.png')}"
