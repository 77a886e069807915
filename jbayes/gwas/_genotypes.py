"""A packed matrix of people by SNPs."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_numeric
from jbayes._runtime.placement import stays
from jbayes._runtime.trees import Array, namespace
from jbayes._tables.captions import is_data_array
from jbayes._tables.table import as_frame, column_names
from jbayes.gwas._labels import Labels, column_labels, id_columns, index_labels, labels_of, listed
from jbayes.gwas._matching import Roster, require_no_reordering
from jbayes.gwas._packing import CALLS, DOSAGES, Format, block_size, in_parallel, pieces, scan
from jbayes.gwas._variants import Variants

# What scikit-allel, PLINK and bed-reader write for a missing call where there is no NaN.
_MISSING_CODES = np.array([-1, -9, -127], np.float32)
# Imputation programs round their probabilities, so a dosage may stray this far outside [0, 2].
_ROUNDING = 0.01
# The columns that PLINK's --recode A writes between the IDs and the SNPs.
_PEDIGREE = ("PAT", "MAT", "SEX", "PHENOTYPE")
# The lower bit of each 2-bit call in a 64-bit word.
_LOW_BITS = 0x5555555555555555


def _count_copies(words: np.ndarray) -> np.ndarray:
    """`_sum_copies` for calls, by counting bits. Reading a fileset then compiles nothing."""
    words = words.view(np.uint64)
    low, high = words & _LOW_BITS, words >> 1 & _LOW_BITS
    low, high, both = (
        np.einsum("sw->s", np.bitwise_count(bits), dtype=np.uint32)
        for bits in (low, high, low & high)
    )
    copies = [low + high - 2 * both, high - both]
    return np.transpose([32 * words.shape[1] - both, *copies, *copies])


def _sum_copies(form: Format, words: Array) -> Array:
    """The number observed, and the sums and sums of squares of the first and second copy."""
    totals: list[Array | float] = [0.0] * 5
    for field in range(form.fields):
        codes = form.field(words, field)
        seen = codes != form.missing
        copies = jnp.where(seen, codes, 0).astype(float) / form.one
        first, second = jnp.minimum(copies, 1), jnp.maximum(copies - 1, 0)
        parts = (seen.astype(float), first, second, first**2, second**2)
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
    return jnp.stack([jnp.asarray(total) @ jnp.ones(words.shape[1]) for total in totals], axis=1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Genotypes:
    """Genotypes of n people at p SNPs, at 2 bits for a call or 16 for an imputed dosage.

    Make one with `read_plink`, `simulate` or `Genotypes.from_array`.

    Attributes:
        variants: the `name`, `chromosome`, `position`, `allele` and `other_allele` of each SNP.
        samples: each person's ID (PLINK's IID) as text, a frame's row numbers, or None.
        families: each person's family ID (FID), or None.
        phenotype: the trait in the .fam file (0 for a control, 1 for a case, NaN if missing).
    """

    words: np.ndarray
    form: Format
    people: int
    sums: np.ndarray  # (p, 5), from `_sum_copies`
    variants: Variants
    samples: np.ndarray | None = None
    families: np.ndarray | None = None
    phenotype: np.ndarray | None = None

    @classmethod
    def from_array(
        cls,
        array: Any,
        *,
        name: Any = None,
        chromosome: Any = None,
        position: Any = None,
        allele: Any = None,
        other_allele: Any = None,
        samples: Any = None,
    ) -> "Genotypes":
        """Pack an (n, p) array or frame of calls (0, 1, 2) or dosages, with NaN for missing.

        A frame's column names name the SNPs. Its index, or its columns FID and IID, name the
        people; so does `samples`, as IDs or (FID, IID) pairs. A series in the map is matched to
        the SNPs by its index. A large array on an accelerator is packed there.
        """
        array = array if is_data_array(array) else as_frame(array)
        own = labels_of(array)
        if ids := id_columns(array):
            array = array[[k for k in column_names(array) or () if k not in (*ids, *_PEDIGREE)]]
        values = array if stays(array) else np.asarray(as_numeric(array, "genotypes"))
        if values.ndim != 2 or 0 in values.shape:
            raise InputError(f"genotypes has shape {values.shape}, but must be (people, SNPs).")
        people, snps = values.shape
        given = {"chromosome": chromosome, "allele": allele, "other_allele": other_allele}
        variants = Variants.of(snps, column_labels(array), name=name, position=position, **given)
        labels = own if samples is None else _read_samples(samples, own, people)
        known, form = labels.stored if labels else (), _format_for(values)
        return from_codes(lambda run: _encode(values, run, form), form, people, variants, *known)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of people and of SNPs."""
        return self.people, len(self.variants)

    def __repr__(self) -> str:
        kind = "calls" if self.form == CALLS else "dosages"
        return f"Genotypes({self.people:,} people, {len(self.variants):,} SNPs, {kind})"

    def codes(self, snps: Any) -> np.ndarray:
        """The stored codes of some SNPs, with shape (snps, people)."""
        chosen = self.variants.roster().pick(snps, "snps")
        return np.asarray(self.form.unpack(self.words[chosen]))[:, : self.people]

    def read(self, snps: Any) -> np.ndarray:
        """Copies of the counted allele at some SNPs, as (people, snps), with NaN for missing."""
        chosen = self.variants.roster().pick(snps, "snps")
        copies = np.empty((len(chosen), self.people))
        for run in pieces(len(chosen), 16 * self.people):  # which stay in the cache
            codes = self.codes(chosen[run])
            np.multiply(codes, 1 / self.form.one, out=copies[run])
            copies[run][codes == self.form.missing] = np.nan
        return copies.T

    def subset(self, *, people: Any = slice(None), snps: Any = slice(None)) -> "Genotypes":
        """A copy with only some people and SNPs, given by labels, positions, a mask or a slice."""
        rows = people_of(self).pick(people, "people")
        columns = self.variants.roster().pick(snps, "snps")
        if not (len(rows) and len(columns)):
            raise InputError("The subset is empty; keep at least one person and one SNP.")
        known = self.samples, self.families, self.phenotype
        return from_rows(
            lambda run, words: self.form.pick(self.words, columns[run], rows, words),
            pieces(len(columns), max(self.people, len(rows)) // 8 + 1, self.form.fields),
            self.form,
            len(rows),
            self.variants[columns],
            *(None if column is None else column[rows] for column in known),
        )


def from_rows(
    fill: Callable[[slice, np.ndarray], None],
    runs: list[slice],
    form: Format,
    people: int,
    variants: Variants,
    *known: np.ndarray | None,
) -> Genotypes:
    """Genotypes from a function that fills in the rows of words of each run of SNPs.

    `known` is the samples, families and phenotype, as far as there are any.
    """
    words, sums = form.allocate(len(variants), people), np.empty((len(variants), 5), order="F")

    def store(run: slice) -> None:
        fill(run, words[run])
        if form == CALLS:
            sums[run] = _count_copies(words[run])

    in_parallel(store, runs, "packing genotypes")
    if form != CALLS:
        sums[:] = scan(_sum_copies, (form,), (), (words,), block_size(*words.shape))
    return Genotypes(words, form, people, sums, variants, *known)


def from_codes(
    encode: Callable[[slice], Array], form: Format, people: int, variants: Variants, *known: Any
) -> Genotypes:
    """`from_rows`, for a function that gives the codes of a run of SNPs, as (snps, people)."""
    runs = pieces(len(variants), people)
    return from_rows(
        lambda run, rows: form.pack(encode(run), rows), runs, form, people, variants, *known
    )


def as_genotypes(genotypes: Any) -> Genotypes:
    """`genotypes`, packed if it is not already."""
    if isinstance(genotypes, str | os.PathLike):
        raise InputError("genotypes is a path; read it first, with jb.gwas.read_plink.")
    return genotypes if isinstance(genotypes, Genotypes) else Genotypes.from_array(genotypes)


def people_of(genotypes: Genotypes) -> Roster:
    """The people whom a trait and covariates must follow."""
    samples, families = genotypes.samples, genotypes.families
    labels = None if samples is None else Labels.restore(samples, families)
    return Roster(labels, genotypes.people, "people")


def _read_samples(samples: Any, own: Labels | None, people: int) -> Labels:
    """The IDs that `samples` gives to the rows of an array, whose own labels may be `own`."""
    ids, families, _ = listed(samples, "samples")
    rows = Roster(own, people, "people").match(index_labels(samples), len(ids), "samples")
    labels = Labels(ids[rows], None if families is None else families[rows])
    require_no_reordering(labels, own, "samples")
    return labels


def _format_for(values: Array) -> Format:
    if jnp.issubdtype(values.dtype, jnp.floating):
        for run in pieces(*values.shape[::-1]):
            if (namespace(values).floor(values[:, run]) < values[:, run]).any():
                return DOSAGES
    return CALLS


def _encode(values: Array, run: slice, form: Format) -> Array:
    xp = namespace(values)
    copies = values[:, run].T.ravel().astype(np.float32, copy=False).reshape(-1, len(values))
    outside = xp.abs(copies - 1) > 1 + _ROUNDING
    if outside.any() and (wrong := outside & ~xp.isin(copies, _MISSING_CODES)).any():
        snp, person = np.argwhere(wrong)[0]
        raise InputError(
            f"genotypes has {copies[snp, person]:g} in row {person}, column {run.start + snp}; "
            "it must count alleles, from 0 to 2, with NaN for a missing call."
        )
    codes = xp.rint(copies.clip(0, 2) * form.one)
    return xp.where(outside | xp.isnan(copies), form.missing, codes).astype(np.uint16)
