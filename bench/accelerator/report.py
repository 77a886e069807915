"""Results as text."""

import collections
from typing import Any

from bench.records import duration

Record = dict[str, Any]

_NAME = 58


def _rate(name: str, value: float) -> str:
    return f"{value / 1e12:.3g} TFLOP/s" if "float" in name else f"{value / 1e9:,.0f} GB/s"


def title(record: Record) -> str:
    """The device and the version of JAX."""
    return f"{record['machine']['device']}, JAX {record['machine']['packages'].get('jax')}"


def heading(record: Record) -> str:
    """The device, its ceilings, and the heads of the columns of `line`."""
    ceilings = ", ".join(f"{k} {_rate(k, v)}" for k, v in record["ceilings"].items())
    columns = f"{'compile':>9}{'transfer':>10}{'run':>10}{'error':>7}  share of roofline"
    return f"{title(record)}\n{ceilings}\n{'':{_NAME}}{columns}"


def _standing(case: Record, cases: dict[str, Record]) -> str:
    if "against" in case:
        ours = cases.get(case["against"], {})
        ratio = f"{case['run'] / ours['run']:,.0f} times ours, " if "run" in ours else ""
        return f"{ratio}scaled from {case['timed_cells']:,} cells"
    text = f"{'>' * case['work']['is_floor']}{100 * case['share']:.3g}% {case['bound']}"
    if "share_as_full_products" in case:
        text += f" ({case['share_as_full_products']:.0%} as full products)"
    if "bare_transfer" in case:
        text += f" (bare transfer {duration(case['bare_transfer'])})"
    return text


def line(name: str, cases: dict[str, Record]) -> str:
    """One kernel's result."""
    case = cases[name]
    if "run" not in case:
        status = "skipped" if case["status"] == "skipped" else "FAILED"
        return f"{name:{_NAME}}{status}: {case['reason']}"
    compiling, transfer, run = (
        duration(case[key]) if case.get(key) else "-" for key in ("compile", "transfer", "run")
    )
    worst = max(float("inf") if error is None else error for error in case["errors"].values())
    text = f"{name:{_NAME}}{compiling:>9}{transfer:>10}{run:>10}{worst:7.0e}  "
    text += _standing(case, cases)
    return text if case["status"] == "ok" else f"{text}\n  WRONG ANSWER: {case['errors']}"


def faults(cases: dict[str, Record]) -> list[str]:
    """The kernels that were wrong or that failed."""
    return [name for name, case in cases.items() if case["status"] in ("wrong", "failed")]


def verdict(cases: dict[str, Record], seconds: float) -> str:
    """How the run went."""
    counts = collections.Counter(case["status"] for case in cases.values())
    total = ", ".join(f"{count} {status}" for status, count in counts.items())
    lines = [f"{cases[name]['status'].upper()}: {name}" for name in faults(cases)]
    if any(case.get("share", 0) > 1 and case["bound"] == "compute" for case in cases.values()):
        lines.append("A share passed 100%, so the ceilings are too low. Was the device busy?")
    return "\n".join([f"{total}, in {seconds:.0f} s", *lines])


def _change(old: Record, new: Record) -> str:
    times = "".join(
        f"{duration(case['run']) if case.get('status') == 'ok' else case.get('status', '-'):>10}"
        for case in (old, new)
    )
    if not old.get("status") == new.get("status") == "ok":
        return times
    overlap = "fastest" in old and max(old["fastest"], new["fastest"]) <= min(
        old["slowest"], new["slowest"]
    )
    return f"{times}{old['run'] / new['run']:9.2f}×" + " (ranges overlap)" * overlap


def comparison(old: Record, new: Record) -> str:
    """Two runs side by side. A speed-up above 1 means that the new one is faster."""
    lines = [f"old: {title(old)}", f"new: {title(new)}"]
    for name, rate in old["ceilings"].items():
        if other := new["ceilings"].get(name):
            lines.append(f"{name}: {_rate(name, rate)} to {_rate(name, other)}")
    lines.append(f"{'':{_NAME}}{'old':>10}{'new':>10}{'speed-up':>10}")
    for name in sorted(old["cases"] | new["cases"]):
        lines.append(f"{name:{_NAME}}" + _change(*(r["cases"].get(name, {}) for r in (old, new))))
    return "\n".join(lines)
