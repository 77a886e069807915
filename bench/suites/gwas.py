"""Genome-wide fits of 2,000 people.

adelie needs NumPy 1, so the peers run in another environment: put its interpreter in GWAS_PYTHON.
"""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from bench import gwas_study
from bench.case import Case, Job, Reported, UnavailableError
from bench.external import PROGRAMS, run_program

LASSO_SNPS, LEVEL = 100_000, 1e-5


def _selection(snps: int, binary: bool = True, laplace: bool = False, **options: Any) -> Job:
    import jbayes as jb

    genotypes, y = gwas_study.study(snps, binary)
    prior = jb.gwas.Laplace() if laplace else jb.gwas.NEG()
    return Job(
        lambda: jb.gwas.hyperlasso(genotypes, y, prior=prior, type1_error=LEVEL, **options),
        answer=lambda fit: {"objective": fit.log_posterior},
        figures=lambda fit: {"selected": len(fit.selected)},
    )


def _with_everything(snps: int) -> Job:
    covariates = np.random.default_rng(1).normal(size=(gwas_study.PEOPLE, 10))
    return _selection(snps, covariates=covariates, codings=("additive", "dominant", "recessive"))


def _peer(name: str, binary: bool) -> Job:
    import jbayes as jb

    python = os.environ.get("GWAS_PYTHON", sys.executable)
    if subprocess.run([python, "-c", f"import {name}"], capture_output=True).returncode:
        raise UnavailableError(f"install {name}, and put that interpreter in GWAS_PYTHON")
    genotypes, y = gwas_study.study(LASSO_SNPS, binary)
    y = y if binary else (y - y.mean()) / y.std()
    rate = -special.ndtri(LEVEL / 2) * np.sqrt(len(y) * y.var())
    ours = jb.gwas.hyperlasso(
        genotypes, y, prior=jb.gwas.Laplace(), type1_error=LEVEL, calibrate=False
    )
    numbers = str(rate), str(ours.log_posterior)
    runs = (slice(start, start + 5000) for start in range(0, LASSO_SNPS, 5000))
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "calls"), np.vstack([genotypes.read(r).T.astype("i1") for r in runs]))
        np.save(Path(folder, "y"), y)
        found = run_program([python, str(PROGRAMS / "gwas_lasso.py"), name, folder, *numbers])
    objective, *seconds = found.result
    fits = itertools.cycle(Reported(objective, time, found.peak_bytes) for time in seconds)
    return Job(lambda: next(fits), answer=lambda value: {"objective": value})


def _lasso(name: str, binary: bool) -> Case:
    return Case(
        name,
        lambda: _selection(LASSO_SNPS, binary, laplace=True, calibrate=False),
        {peer: functools.partial(_peer, peer, binary) for peer in ("adelie", "skglm")},
        target=2,
    )


_FROM_FILES = """
import re, sys, jbayes as jb
print(len(jb.gwas.hyperlasso(jb.gwas.read_plink(sys.argv[1])).selected))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _from_files(snps: int) -> Job:
    """A whole program: start Python, read a fileset, find a mode. Its memory is the total."""
    from bed_reader import create_bed

    genotypes, y = gwas_study.study(snps)
    folder, variants = tempfile.TemporaryDirectory(), genotypes.variants
    names = {"sid": variants.name.tolist(), "chromosome": variants.chromosome.tolist()}
    columns = {"pheno": y.astype(int) + 1, "bp_position": variants.position, **names}
    with create_bed(Path(folder.name, "study.bed"), *genotypes.shape, properties=columns) as bed:
        for start in range(0, snps, 5000):
            for calls in genotypes.read(slice(start, start + 5000)).T.astype("i1", order="C"):
                bed.write(calls)

    def run() -> Reported:
        found = run_program([sys.executable, "-c", _FROM_FILES, str(Path(folder.name, "study"))])
        return Reported(found.result[0], found.seconds, 1024 * found.result[1])

    return Job(run, figures=lambda selected: {"selected": selected})


def _graphical(snps: int, **options: Any) -> Job:
    import jbayes as jb

    genotypes, y = gwas_study.study(snps)
    return Job(
        lambda: jb.gwas.graphical(0, genotypes, y, **options),
        figures=lambda fit: {"regions": len(fit.leads())},
    )


CASES = [
    Case("neg-125k", lambda: _selection(125_000)),
    Case("neg-500k", lambda: _selection(500_000)),
    Case("neg-500k-codings-covariates", lambda: _with_everything(500_000)),
    Case("neg-500k-from-files", lambda: _from_files(500_000), memory=2e9),
    _lasso("laplace-case-control", binary=True),
    _lasso("laplace-quantitative", binary=False),
    Case("laplace-calibrated", lambda: _selection(LASSO_SNPS, laplace=True)),
    Case("graphical-25k", lambda: _graphical(25_000)),
    Case("graphical-100k", lambda: _graphical(100_000)),
    Case("graphical-100k-cliques-of-8", lambda: _graphical(100_000, max_clique=8)),
    Case("graphical-100k-blocks", lambda: _graphical(100_000, method="blocks")),
]
