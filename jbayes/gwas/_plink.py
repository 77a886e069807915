"""PLINK's binary filesets."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes.gwas._genotypes import Genotypes, from_rows
from jbayes.gwas._packing import CALLS, pieces
from jbayes.gwas._trait import from_fam
from jbayes.gwas._variants import Variants, as_text

_SUFFIXES = (".bed", ".bim", ".fam")
_BY_SNP, _BY_PERSON = b"l\x1b\x01", b"l\x1b\x00"
# The number of SNPs whose padding is checked.
_SAMPLE = 1000
_LOW_BITS = 0x55555555
_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)


def read_plink(prefix: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Genotypes:
    """Read `prefix.bed`, `.bim` and `.fam`. Genotypes count allele 1, the .bim's fifth column.

    Further prefixes, such as one for each chromosome, add their SNPs. They must list the same
    people in the same order.
    """
    filesets = [_paths(name) for name in (prefix, *more)]
    beds, bims, fams = zip(*filesets, strict=True)
    (_, ids, *_, trait), lines = _read_table(fams[0])
    for fam in fams[1:]:
        _require_same_people(fams[0], ids, fam)
    phenotype = from_fam(_parse(trait, _trait_value, fams[0], lines, "phenotype").astype(float))
    maps = [_read_map(bim) for bim in bims]
    readers = [_open(bed, len(ids), len(snps)) for bed, snps in zip(beds, maps, strict=True)]
    spans = list(itertools.pairwise([0, *itertools.accumulate(map(len, maps))]))

    def fill(run: slice, rows: np.ndarray) -> None:
        parts = [
            read(slice(max(run.start - start, 0), min(run.stop, stop) - start))
            for read, (start, stop) in zip(readers, spans, strict=True)
            if run.start < stop and start < run.stop
        ]
        CALLS.interleave(_recoded(parts, len(ids), rows.shape), rows)

    runs = pieces(spans[-1][1], len(ids) // 4 + 1)
    return from_rows(fill, runs, CALLS, len(ids), Variants.join(maps), as_text(ids), phenotype)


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


def _read_table(path: Path) -> tuple[list[Sequence[str]], np.ndarray]:
    """The six columns of a .bim or .fam file as text, and the line that each row came from."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}); save it as UTF-8.") from None
    counts = np.fromiter(map(len, map(str.split, text.split("\n"))), int)
    for line in np.flatnonzero((counts != 0) & (counts != 6))[:1]:
        raise InputError(
            f"Line {line + 1} of {path} has {counts[line]} field(s), but PLINK's format has 6, "
            "separated by spaces or tabs."
        )
    if not (cells := text.split()):
        raise InputError(f"{path} is empty.")
    if '"' in text:  # which R's write.table puts around text
        cells = [cell.strip('"') for cell in cells]
    return [cells[column::6] for column in range(6)], 1 + np.flatnonzero(counts)


def _parse(
    cells: Sequence[str], convert: Callable[[str], float], path: Path, lines: np.ndarray, what: str
) -> np.ndarray:
    with contextlib.suppress(ValueError, OverflowError):
        return np.fromiter(map(int, cells), np.int64)  # as nearly all are
    numbers = []
    for line, cell in zip(lines, cells, strict=True):
        try:
            numbers.append(convert(cell))
        except (ValueError, OverflowError):
            raise InputError(
                f"Line {line} of {path} has {cell!r} as its {what}, which must be a plain number; "
                "the file has no header."
            ) from None
    return np.array(numbers)


def _trait_value(cell: str) -> float:
    return np.nan if cell.upper() in ("NA", ".") else float(cell)


def _base_pairs(cell: str) -> int:
    position = float(cell)  # R writes 100000 as 1e+05
    if position != int(position):
        raise ValueError
    return int(position)


def _read_map(path: Path) -> Variants:
    (chromosome, name, _, places, allele, other), lines = _read_table(path)
    position = _parse(places, _base_pairs, path, lines, "position in base pairs")
    return Variants(as_text(name), as_text(chromosome), position, as_text(allele), as_text(other))


def _require_same_people(first: Path, samples: Sequence[str], path: Path) -> None:
    (_, others, *_), lines = _read_table(path)
    if len(others) != len(samples):
        problem = f"lists {len(others)} people, but {first} lists {len(samples)}"
    elif others != samples:
        row = int(np.argmax(as_text(others) != as_text(samples)))
        problem = f"has {others[row]!r} on line {lines[row]}, where {first} has {samples[row]!r}"
    else:
        return
    raise InputError(f"{path} {problem}; filesets need the same people in the same order.")


def _open(path: Path, people: int, snps: int) -> Callable[[slice], np.ndarray]:
    """A function that reads a run of SNPs, as a row of bytes for each."""
    with path.open("rb") as file:
        header = file.read(3)
    if header not in (_BY_SNP, _BY_PERSON):
        raise InputError(f"{path} does not start as a PLINK .bed file does.")
    rows, columns = (snps, people) if header == _BY_SNP else (people, snps)
    size, needed = path.stat().st_size, 3 + rows * -(-columns // 4)
    if size != needed:
        cause = "is truncated, or does" if size < needed else "does"
        raise InputError(
            f"{path} has {size:,} bytes, but {people:,} people and {snps:,} SNPs take {needed:,}: "
            f"it {cause} not belong with its .bim and .fam."
        )
    if header == _BY_PERSON:
        return functools.partial(_by_person, np.memmap(path, mode="r", offset=3).reshape(rows, -1))
    read = functools.partial(_by_snp, path, -(-people // 4))
    # A .fam that lacks up to three lines needs the same size, but finds calls in the padding.
    if people % 4 and np.ptp(read(slice(0, min(snps, _SAMPLE)))[:, -1] >> 2 * (people % 4)):
        raise InputError(f"{path} has calls for more people than the {people:,} in its .fam.")
    return read


def _by_snp(path: Path, width: int, run: slice) -> np.ndarray:
    with path.open("rb") as file:
        file.seek(3 + run.start * width)
        return np.frombuffer(file.read((run.stop - run.start) * width), np.uint8).reshape(-1, width)


def _by_person(rows: np.ndarray, run: slice) -> np.ndarray:
    place, field = np.divmod(np.arange(run.start, run.stop), 4)
    codes = np.pad(rows[:, place] >> _SHIFTS[field] & 3, ((0, -len(rows) % 4), (0, 0)))
    return np.bitwise_or.reduce(codes.T.reshape(len(place), -1, 4) << _SHIFTS, axis=2)
