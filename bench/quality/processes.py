"""Starts a contender's process on a set, and collects its scores."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import ROOT, UnavailableError
from bench.contest import OURS
from bench.quality import scores
from bench.quality.splits import Split

_MODULES = {OURS: "default", "scikit-learn": "exact", "GPBoost": "boost", "trees": "trees"}
_HOW_TO_GET = {
    OURS: "install jbayes",
    "scikit-learn": "install scikit-learn",
    "trees": "install scikit-learn",
    "GPBoost": "install gpboost, or name an interpreter with it in GPBOOST_PYTHON",
    "mgcv": "install R with mgcv, and put Rscript on PATH or in RSCRIPT",
}


def _program(contender: str) -> list[str]:
    if contender == "mgcv":
        return [
            os.environ.get("RSCRIPT", "Rscript"),
            str(Path(__file__).parent / "contenders/mgcv.R"),
        ]
    python = os.environ.get("GPBOOST_PYTHON") if contender == "GPBoost" else None
    return [python or sys.executable, "-m", "bench.quality.worker", _MODULES[contender]]


def _write(path: Path, X: Any, y: np.ndarray) -> None:
    if isinstance(X, np.ndarray):
        np.savetxt(path, np.c_[X, y], "%.17g")
    else:
        X.assign(response=y).to_csv(f"{path}.csv", index=False)


def _launch(contender: str, folder: Path, folds: int, settings: list[Any], limit: float) -> bool:
    """Run the process, and say whether it ended within the limit."""
    program = _program(contender)
    if shutil.which(program[0]) is None:
        raise UnavailableError(_HOW_TO_GET[contender])
    words = settings if contender == "mgcv" else map(json.dumps, settings)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    command = [*program, str(folder), str(time.time()), str(folds), *words]
    try:
        # GPBoost prints its warnings, which would mix with the report.
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, timeout=limit)
    except subprocess.TimeoutExpired:
        return False
    if contender != OURS and not (folder / "version").exists():
        raise UnavailableError(_HOW_TO_GET[contender])
    return True


def _collect(contender: str, split: Split, stem: Path, missing: str) -> dict[str, Any]:
    if not stem.with_suffix(".times").exists():
        return {"failure": missing}
    points = np.loadtxt(stem.with_suffix(".points"))
    if contender == "mgcv":
        points = scores.pointwise(scores.Normal(*points.T), split.y[split.tested])
    if not np.isfinite(points).all():
        return {"failure": "a score is not finite"}
    seconds, cpu = np.loadtxt(stem.with_suffix(".times")).round(2).tolist()
    return scores.pool(points, split.roughness) | {"seconds": seconds, "cpu_seconds": cpu}


def run(contender: str, split: Split, settings: list[Any], limit: float) -> dict[str, Any]:
    """The contender's version, and for each setting its scores and times, or its failure."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for fold, (X, y, new, truth) in enumerate(split):
            _write(folder / f"{fold}.train", X, y)
            _write(folder / f"{fold}.test", new, truth)
        (folder / "period").write_text(str(split.period or ""))
        in_time = _launch(contender, folder, len(split.folds), settings, limit)
        missing = "failed" if in_time else f"passed the limit of {limit:g} s"
        version = folder / "version"
        return {
            "version": version.read_text().strip() if version.exists() else None,
            "threads": {k: v for k, v in os.environ.items() if k.endswith("_NUM_THREADS")},
            "runs": [
                {"setting": setting} | _collect(contender, split, folder / str(index), missing)
                for index, setting in enumerate(settings)
            ],
        }
