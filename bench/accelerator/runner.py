"""Measures kernels one after another, and keeps what it has so far."""

import datetime
import re
import statistics
import time
import traceback
from pathlib import Path
from typing import Any

import jax

from bench import records
from bench.accelerator import device, plot, report, timing
from bench.accelerator.kernel import Kernel, Trial
from bench.case import UnavailableError
from jbayes._runtime.device import memory_bytes

# A kernel may hold its inputs and results this many times over.
_COPIES = 3
# A kernel is skipped if even at its roofline one run would take this many seconds.
_LONGEST = 20.0


def _require_room(kernel: Kernel, rates: dict[str, float]) -> None:
    if kernel.work is None:
        return
    needed = kernel.memory + _COPIES * (kernel.work.read + kernel.work.written)
    if needed > memory_bytes():
        raise UnavailableError(
            f"needs about {needed / 1e9:.1f} GB, and the device has {memory_bytes() / 1e9:.1f} GB"
        )
    if (least := device.roofline(kernel.work, kernel.precision, rates)[0]) > _LONGEST:
        raise UnavailableError(f"one run would take at least {least:.0f} s on this device")


def _time(trial: Trial) -> dict[str, Any]:
    result, first, compiling = timing.once(trial.run)
    errors = trial.errors(result)
    del result
    times = timing.repeats(trial.run)
    found = {"first": first, "compile": compiling, "run": statistics.median(times)}
    found |= {"fastest": min(times), "slowest": max(times), "runs": len(times), "errors": errors}
    if trial.transfer:
        found["bare_transfer"] = statistics.median(timing.repeats(trial.transfer))
    return found


def _shares(kernel: Kernel, seconds: float, rates: dict[str, float]) -> dict[str, Any]:
    if (work := kernel.work) is None:
        return {"against": kernel.against}
    least, ceiling = device.roofline(work, kernel.precision, rates)
    found = {"work": work._asdict(), "bound": ceiling, "share": least / seconds}
    if work.as_full_products:
        found["share_as_full_products"] = work.as_full_products / rates[kernel.precision] / seconds
    return found | {"transfer": device.transfer(work, rates)}


def measure(kernel: Kernel, rates: dict[str, float]) -> dict[str, Any]:
    """One kernel's record. Whatever goes wrong is written there, and not raised."""
    try:
        _require_room(kernel, rates)
        trial = kernel.prepare()
        found = _time(trial) if isinstance(trial, Trial) else trial
    except UnavailableError as error:
        return {"status": "skipped", "reason": str(error)}
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        if "RESOURCE_EXHAUSTED" in reason:
            return {"status": "skipped", "reason": reason.splitlines()[0]}
        traceback.print_exc(limit=-4)
        return {"status": "failed", "reason": reason[-1500:]}
    right = all(error <= kernel.tolerance for error in found["errors"].values())  # and not NaN
    # JSON has no infinity and no NaN.
    errors = {k: float(e) if e < float("inf") else None for k, e in found["errors"].items()}
    return {
        "status": "ok" if right else "wrong",
        **found,
        "errors": errors,
        "tolerance": kernel.tolerance,
        **_shares(kernel, found["run"], rates),
    }


def _file(path: Path, machine: dict[str, Any], *, quick: bool) -> Path:
    """`path`, or if that is a folder, a file in it that is named after the device."""
    name = re.sub(r"[^a-z0-9]+", "-", machine["device"].lower()).strip("-") + "-quick" * quick
    return path / f"{name}.json" if path.is_dir() or not path.suffix else path


def run_all(kernels: dict[str, Kernel], path: Path | None, seconds: float, *, quick: bool) -> bool:
    """Measure, print and save some kernels, and say whether none was wrong or failed."""
    start, cases = time.perf_counter(), {}
    with jax.enable_x64(True):
        machine, rates = device.describe(), device.ceilings()
        today = datetime.date.today().isoformat()
        record = {"machine": machine, "date": today, "ceilings": rates, "cases": cases}
        path = path and _file(path, machine, quick=quick)
        print(report.heading(record), flush=True)
        for name, kernel in kernels.items():
            began = time.perf_counter()
            late = {"status": "skipped", "reason": f"the {seconds:g} s were up"}
            found = measure(kernel, rates) if began - start < seconds else late
            place = {
                k: getattr(kernel, k) for k in ("family", "variant", "precision", "unit", "size")
            }
            cases[name] = place | found | {"wall": time.perf_counter() - began}
            print(report.line(name, cases), flush=True)
            if path:
                records.save(path, record)
    print(report.verdict(cases, time.perf_counter() - start), flush=True)
    if path:
        print(f"Wrote {path}\n{plot.draw(path)}")
    return not report.faults(cases)
