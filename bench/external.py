"""Contenders that are whole programs."""

import io
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bench.case import Reported, UnavailableError

PROGRAMS = Path(__file__).parent / "programs"


def run_program(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Reported:
    """Run a program that prints numbers: those, its time from start to exit, and its memory."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, env={**os.environ, **(environment or {})}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        numbers = np.loadtxt(io.BytesIO(b"\n".join(output.read().split())), ndmin=1)
    return Reported(numbers, seconds, 1024.0 * usage.ru_maxrss)


def run_r(
    script: str, package: str, table: np.ndarray, *arguments: str, **environment: str
) -> Reported:
    """Run an R program on a table. The first number that it prints is the time that counts.

    Its arguments are a file of the table's float64 columns, the number of rows, then `arguments`.
    """
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if rscript is None:
        raise UnavailableError(f"install R with {package}, and put Rscript on PATH or in RSCRIPT")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table"
        np.asarray(table, dtype=float).T.tofile(path)
        command = [rscript, str(PROGRAMS / script), str(path), str(len(table)), *arguments]
        found = run_program(command, environment)
    return Reported(found.result[1:], float(found.result[0]), found.peak_bytes)
