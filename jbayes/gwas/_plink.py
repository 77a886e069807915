"""PLINK's binary filesets."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jbayes._foundation.errors import InputError
from jbayes._foundation.extras import import_extra
from jbayes.gwas._genotypes import Genotypes, from_codes
from jbayes.gwas._packing import CALLS
from jbayes.gwas._trait import from_fam
from jbayes.gwas._variants import Variants, as_text

_SUFFIXES = (".bed", ".bim", ".fam")
_BY_SNP, _BY_PERSON = b"l\x1b\x01", b"l\x1b\x00"
# The number of SNPs whose padding is checked.
_SAMPLE = 1000


def read_plink(prefix: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Genotypes:
    """Read `prefix.bed`, `.bim` and `.fam`. Genotypes count allele 1, the .bim's fifth column.

    Further prefixes, such as one for each chromosome, add their SNPs. They must list the same
    people in the same order. Needs the `gwas` extra.
    """
    filesets = [_paths(name) for name in (prefix, *more)]
    beds, bims, fams = zip(*filesets, strict=True)
    (_, samples, *_, trait), lines = _read_table(fams[0])
    for fam in fams[1:]:
        _require_same_people(fams[0], samples, fam)
    phenotype = from_fam(_parse(trait, _trait_value, fams[0], lines, "phenotype"))
    maps = [_read_map(bim) for bim in bims]
    readers = [_open(bed, len(samples), len(snps)) for bed, snps in zip(beds, maps, strict=True)]
    starts = np.cumsum([0, *map(len, maps[:-1])])

    def encode(run: slice) -> np.ndarray:
        parts = [
            reader.read(np.s_[:, max(run.start - start, 0) : run.stop - start], dtype="int8").T
            for reader, start in zip(readers, starts, strict=True)
            if run.start < start + reader.sid_count and start < run.stop
        ]
        # A missing call is -127, which as a byte exceeds every count.
        return np.minimum(np.concatenate(parts).view(np.uint8), CALLS.missing)

    return from_codes(encode, CALLS, len(samples), Variants.join(maps), samples, phenotype)


def _paths(prefix: str | os.PathLike[str]) -> list[Path]:
    stem = os.fspath(prefix)
    if stem.endswith(_SUFFIXES):
        stem = stem[:-4]
    return [Path(stem + suffix).expanduser() for suffix in _SUFFIXES]


def _read_table(path: Path) -> tuple[np.ndarray, list[int]]:
    """The six columns of a .bim or .fam file as text, and the line that each row came from."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}); save it as UTF-8.") from None
    cells, lines = [], []
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.split()
        if len(fields) == 6:
            cells += fields
            lines.append(number)
        elif fields:
            raise InputError(
                f"Line {number} of {path} has {len(fields)} field(s), but PLINK's format has 6, "
                "separated by spaces or tabs."
            )
    if not lines:
        raise InputError(f"{path} is empty.")
    # R's write.table puts quotation marks around text.
    return np.strings.strip(as_text(cells), '"').reshape(-1, 6).T, lines


def _parse(
    cells: np.ndarray, convert: Callable[[str], float], path: Path, lines: list[int], what: str
) -> np.ndarray:
    numbers = []
    for line, cell in zip(lines, cells.tolist(), strict=True):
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
    (chromosome, name, _, position, allele, other), lines = _read_table(path)
    position = _parse(position, _base_pairs, path, lines, "position in base pairs")
    return Variants(name, chromosome, position, allele, other)


def _require_same_people(first: Path, samples: np.ndarray, path: Path) -> None:
    (_, others, *_), lines = _read_table(path)
    if len(others) != len(samples):
        problem = f"lists {len(others)} people, but {first} lists {len(samples)}"
    elif (different := np.flatnonzero(others != samples)).size:
        row = different[0]
        problem = f"has {others[row]!r} on line {lines[row]}, where {first} has {samples[row]!r}"
    else:
        return
    raise InputError(f"{path} {problem}; filesets need the same people in the same order.")


def _open(path: Path, people: int, snps: int) -> Any:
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
    if header == _BY_SNP:
        _require_no_more_people(path, people, snps)
    reader = import_extra("bed_reader", "gwas")
    return reader.open_bed(path, iid_count=people, sid_count=snps, num_threads=1)


def _require_no_more_people(path: Path, people: int, snps: int) -> None:
    """A .fam that lacks up to three lines needs the same size, but finds calls in the padding."""
    last_bytes = np.memmap(path, mode="r", offset=3).reshape(snps, -1)[:_SAMPLE, -1]
    if people % 4 and len(np.unique(last_bytes >> 2 * (people % 4))) > 1:
        raise InputError(f"{path} has calls for more people than the {people:,} in its .fam.")
