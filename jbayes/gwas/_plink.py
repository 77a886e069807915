"""PLINK's binary filesets."""

import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes.gwas._genotypes import Genotypes, from_rows
from jbayes.gwas._packing import CALLS, pieces
from jbayes.gwas._plink_text import read_bim, read_fam
from jbayes.gwas._variants import Variants

# A function that reads a run of SNPs, as a row of a .bed's bytes for each.
Reader = Callable[[slice], np.ndarray]

_SUFFIXES = (".bed", ".bim", ".fam")
_BY_SNP, _BY_PERSON = b"l\x1b\x01", b"l\x1b\x00"
# The number of SNPs whose padding is checked.
_SAMPLE = 1000
_LOW_BITS = 0x55555555
_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)


def read_plink(prefix: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Genotypes:
    """Read `prefix.bed`, `.bim` and `.fam`. Genotypes count allele 1, the .bim's fifth column.

    Further prefixes, such as one for each chromosome, add their SNPs. They must list the same
    people, who are matched by FID and IID. The order of people and the phenotype are the first
    fileset's. A SNP with a negative position is left out, as PLINK leaves it out.
    """
    filesets = [_paths(name) for name in (prefix, *more)]
    people = read_fam(filesets[0][2])
    count, maps, readers = len(people.ids), [], []
    for bed, bim, fam in filesets:
        order = None if fam == people.path else read_fam(fam).rows_of(people)
        variants = read_bim(bim)
        kept = np.flatnonzero(variants.position >= 0)
        maps.append(variants if len(kept) == len(variants) else variants[kept])
        readers.append(functools.partial(_select, _open(bed, count, len(variants)), kept, order))
    if not any(maps):
        raise InputError(
            f"Every position in {filesets[0][1]} is negative, which marks a SNP to leave out; "
            "write 0 for a position that is unknown."
        )
    spans = list(itertools.pairwise([0, *itertools.accumulate(map(len, maps))]))

    def fill(run: slice, rows: np.ndarray) -> None:
        parts = [
            read(slice(max(run.start - start, 0), min(run.stop, stop) - start))
            for read, (start, stop) in zip(readers, spans, strict=True)
            if max(run.start, start) < min(run.stop, stop)
        ]
        CALLS.interleave(_recoded(parts, count, rows.shape), rows)

    runs = pieces(spans[-1][1], count // 4 + 1)
    known = people.ids, people.families, people.phenotype
    return from_rows(fill, runs, CALLS, count, Variants.join(maps), *known)


def _select(read: Reader, snps: np.ndarray, people: np.ndarray | None, run: slice) -> np.ndarray:
    """A run of some of a file's SNPs, with its people in another order."""
    chosen = snps[run]
    rows = read(slice(chosen[0], chosen[-1] + 1))
    rows = rows if len(rows) == len(chosen) else rows[chosen - chosen[0]]
    return rows if people is None else _as_bytes(_calls(rows, people))


def _recoded(parts: list[np.ndarray], people: int, shape: tuple[int, ...]) -> np.ndarray:
    """Rows of a .bed's bytes as words of counts, padded with missing calls.

    PLINK's codes 0, 1, 2 and 3 stand for two copies, a missing call, one copy and none.
    """
    words = np.full(shape, _LOW_BITS, "<u4")
    padded = words.view(np.uint8)
    np.concatenate(parts, out=padded[:, : -(-people // 4)])
    if used := (1 << 2 * (people % 4)) - 1:
        padded[:, people // 4] = padded[:, people // 4] & used | 0x55 & ~used
    return words ^ (words >> 1 & _LOW_BITS) ^ _LOW_BITS << 1


def _paths(prefix: str | os.PathLike[str]) -> list[Path]:
    stem = os.fspath(prefix)
    if stem.endswith(_SUFFIXES):
        stem = stem[:-4]
    return [Path(stem + suffix).expanduser() for suffix in _SUFFIXES]


def _open(path: Path, people: int, snps: int) -> Reader:
    """The reader of a .bed, once its header and size are checked."""
    with path.open("rb") as file:
        header = file.read(3)
    if header not in (_BY_SNP, _BY_PERSON):
        raise InputError(
            f"{path} does not start as a PLINK .bed file does; write one with plink --make-bed."
        )
    rows, columns = (snps, people) if header == _BY_SNP else (people, snps)
    size, needed = path.stat().st_size, 3 + rows * -(-columns // 4)
    if size != needed:
        cause = "is truncated, or does" if size < needed else "does"
        raise InputError(
            f"{path} has {size:,} bytes, but {people:,} people and {snps:,} SNPs take {needed:,}: "
            f"it {cause} not belong with its .bim and .fam. Restore the three files as written."
        )
    if header == _BY_PERSON:
        return functools.partial(_by_person, np.memmap(path, mode="r", offset=3).reshape(rows, -1))
    read = functools.partial(_by_snp, path, -(-people // 4))
    # A .fam that lacks up to three lines needs the same size, but finds calls in the padding.
    if people % 4 and np.ptp(read(slice(0, min(snps, _SAMPLE)))[:, -1] >> 2 * (people % 4)):
        raise InputError(
            f"{path} has calls for more people than the {people:,} in its .fam. Restore the .fam, "
            "and drop people with .subset(people=)."
        )
    return read


def _by_snp(path: Path, width: int, run: slice) -> np.ndarray:
    with path.open("rb") as file:
        file.seek(3 + run.start * width)
        return np.frombuffer(file.read((run.stop - run.start) * width), np.uint8).reshape(-1, width)


def _by_person(rows: np.ndarray, run: slice) -> np.ndarray:
    return _as_bytes(_calls(rows, np.arange(run.start, run.stop)).T)


def _calls(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some of the 2-bit codes in each row of bytes."""
    place, field = np.divmod(columns, 4)
    return np.asarray(rows[:, place] >> _SHIFTS[field] & 3)


def _as_bytes(codes: np.ndarray) -> np.ndarray:
    """Rows of 2-bit codes, four to a byte."""
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 4)))
    return np.bitwise_or.reduce(codes.reshape(len(codes), -1, 4) << _SHIFTS, axis=2)
