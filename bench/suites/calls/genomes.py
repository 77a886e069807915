"""Genotypes, and the results of the two genome-wide methods."""

import functools
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.suites.calls.interfaces import drawn
from bench.suites.calls.table import Lazy, Pair, jb, pd, special, stats, timed

_bed = Lazy("bed_reader")


class _Study(NamedTuple):
    people: int
    snps: int

    def __str__(self) -> str:
        return f"{self.people}x{self.snps}"


_SMALL, _LARGE = _Study(503, 1009), _Study(2003, 10_007)
_TENFOLD = _Study(2003, 3001), _Study(2003, 30_011)


@functools.cache
def _calls(study: _Study) -> np.ndarray:
    return np.random.default_rng(0).integers(3, size=study, dtype=np.int8)


def _packed(study: _Study) -> Any:
    return jb.gwas.Genotypes.from_array(_calls(study))


def _on_disk(study: _Study) -> Any:
    """A call that gives the prefix of a PLINK fileset, which lasts as long as the call does."""
    folder = tempfile.TemporaryDirectory()
    _bed.to_bed(Path(folder.name, "study.bed"), _calls(study))
    return lambda: str(Path(folder.name, "study"))


@timed("gwas.simulate", None, [_SMALL])
def _simulate(study: _Study) -> Pair:
    return Pair(lambda: jb.gwas.simulate(0, *study))


@timed("gwas.Genotypes.from_array", None, [_SMALL], tenfold=_TENFOLD)
def _pack(study: _Study) -> Pair:
    return Pair(partial(jb.gwas.Genotypes.from_array, _calls(study)))


@timed("gwas.read_plink", "bed-reader", [_LARGE])
def _read_plink(study: _Study) -> Pair:
    prefix = _on_disk(study)

    def theirs() -> np.ndarray:
        with _bed.open_bed(f"{prefix()}.bed") as bed:
            assert len(bed.sid) * len(bed.iid)  # which reads the map and the samples
            return bed.read(dtype="int8")

    return Pair(
        lambda: jb.gwas.read_plink(prefix()),
        theirs,
        lambda genotypes: genotypes.read(slice(7)),
        lambda calls: calls[:, :7],
    )


@timed("gwas.Genotypes.read", "bed-reader", [_LARGE])
def _read(study: _Study) -> Pair:
    genotypes, prefix, snps = _packed(study), _on_disk(study), np.arange(0, study.snps, 13)
    bed = _bed.open_bed(f"{prefix()}.bed")
    return Pair(
        lambda: genotypes.read(snps), lambda: prefix() and bed.read(np.s_[:, snps], "float64")
    )


@timed("gwas.Genotypes.subset", "bed-reader", [_LARGE])
def _subset(study: _Study) -> Pair:
    genotypes, prefix = _packed(study), _on_disk(study)
    people, snps = np.arange(0, study.people, 3), np.arange(0, study.snps, 2)
    bed = _bed.open_bed(f"{prefix()}.bed")
    return Pair(
        lambda: genotypes.subset(people=people, snps=snps),
        lambda: prefix() and bed.read((people, snps), "int8"),
        lambda subset: subset.read(slice(7)),
        lambda calls: calls[:, :7],
    )


@timed("gwas.Laplace", "SciPy", [100_003])
def _laplace(size: int) -> Pair:
    effects = np.linspace(-1, 1, size)
    return Pair(
        lambda: jb.gwas.Laplace().log_prob(effects, 3.0),
        lambda: stats.laplace.logpdf(effects, scale=1 / 3),
    )


@timed("gwas.NEG", "SciPy", [10_007], tolerance=1e-5)
def _neg(size: int) -> Pair:
    """The peer is the closed form, in a parabolic cylinder function."""
    effects, shape = np.linspace(-1, 1, size), 0.3
    scale = jb.gwas.NEG(shape).scale(3.0)
    height = 2**shape * shape * special.gamma(shape + 0.5) / (np.pi**0.5 * scale)

    def theirs() -> np.ndarray:
        z = abs(effects) / scale
        return np.log(height * special.pbdv(-2 * shape - 1, z)[0]) + z**2 / 4

    return Pair(lambda: jb.gwas.NEG(shape).log_prob(effects, 3.0), theirs)


@timed("gwas.log_marginal_likelihood", "pandas", [_Study(100_003, 5)])
def _marginal(study: _Study) -> Pair:
    frame = pd.DataFrame(_calls(study))

    def table(columns: list[int]) -> float:
        counts, prior = frame.value_counts(columns, sort=False).to_numpy(), 3.0 ** -len(columns)
        rising = special.gammaln(prior + counts) - special.gammaln(prior)
        return rising.sum() - special.gammaln(1 + len(frame))

    return Pair(
        lambda: jb.gwas.log_marginal_likelihood(_calls(study), [[0, 1, 2], [2, 3, 4]]),
        lambda: table([0, 1, 2]) + table([2, 3, 4]) - table([2]),
    )


@functools.cache
def _result(kind: str, study: _Study) -> Any:
    noise = np.random.default_rng(1).logistic(size=study.people)
    y = _calls(study)[:, [7, 700]] @ [1.5, -1.5] + noise > 0
    if kind == "Selection":
        return jb.gwas.hyperlasso(_packed(study), y)
    return jb.gwas.graphical(0, _packed(study), y, method="blocks")


def _plot(kind: str, study: _Study) -> Pair:
    return Pair(drawn(_result(kind, study).plot, 2))


for _kind in ("Selection", "Association"):
    timed(f"gwas.{_kind}.plot", None, [_SMALL])(partial(_plot, _kind))


@timed("gwas.Selection.predict", None, [_SMALL])
def _predict(study: _Study) -> Pair:
    return Pair(partial(_result("Selection", study).predict, _packed(study)))
