"""PyTorch and GPyTorch on the grid's work, in a process of their own on the same device."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bench.accelerator import dense, predicting, problems
from bench.accelerator.kernel import Kernel
from bench.case import UnavailableError
from bench.external import PROGRAMS
from jbayes._runtime.device import on_cpu

_PATIENCE = 120  # seconds
# GPyTorch interpolates a product of 1-D kernels, so it fits a near relative of our model.
_TOLERANCE = {"dense-pytorch": 1e-6, "gpytorch": 0.1}


def _require_torch(python: str) -> None:
    probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"
    if subprocess.run([python, "-c", probe], check=False).returncode:
        raise UnavailableError("install torch and gpytorch, or name their Python in TORCH_PYTHON")


@functools.cache
def _measurements(side: int, m: int) -> tuple[dict[str, Any], str]:
    """What each peer reported, and why any did not. One process saves starting PyTorch twice."""
    _require_torch(python := os.environ.get("TORCH_PYTHON", sys.executable))
    wanted, (X, y) = problems.reference(problems.Process(m)), problems.training()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder) / "problem.npz",
            X=X,
            y=y,
            truth=problems.TRUTH,
            sines=dense.sines(np.linspace(0, 1, side), m),
            weights=wanted.weights,
            root=lapack.dtrtri(wanted.lower, lower=True)[0],
            noise=wanted.noise,
            places=predicting.checked(side**2),
        )
        command = [python, PROGRAMS / "torch_grid.py", path, "cpu" if on_cpu() else "cuda"]
        try:
            done = subprocess.run(command, capture_output=True, timeout=_PATIENCE, check=False)
            complaint = done.stderr.decode(errors="replace")[-1000:]
        except subprocess.TimeoutExpired:
            complaint = f"it did not finish in {_PATIENCE} s"
        reports = Path(folder).glob("*.json")
        return {report.stem: json.loads(report.read_text()) for report in reports}, complaint


def _measure(peer: str, side: int, m: int) -> dict[str, Any]:
    reports, complaint = _measurements(side, m)
    if peer not in reports:
        raise RuntimeError(f"{peer} gave no result: {complaint}")
    found, model = dict(reports[peer]), problems.Process(m)
    if "unavailable" in found:
        raise UnavailableError(found["unavailable"])
    X = np.linspace(0, 1, side)[np.c_[np.divmod(predicting.checked(side**2), side)]]
    wanted = problems.reference(model).predict(model.design(X))
    errors = dense.moment_errors(np.array(found.pop("moments")), wanted)
    if peer == "gpytorch":  # its variances are of low rank by design, so they are only recorded
        found["variance_error"] = errors.pop("variance")
    return found | {"errors": errors}


def on_grid(side: int, m: int) -> list[Kernel]:
    """Each peer's answer to `predicting.grid` in float64."""
    ours = predicting.grid(side, m, "float64")
    return [
        Kernel(
            ours.family,
            f"{ours.variant}-{peer}",
            side,
            ours.unit,
            functools.partial(_measure, peer, side, m),
            work=None,
            tolerance=tolerance,
            against=ours.name,
        )
        for peer, tolerance in _TOLERANCE.items()
    ]
