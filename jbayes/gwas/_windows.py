"""The marginal likelihood of every short run of SNPs, alone and with the phenotype."""

import jax.numpy as jnp
import numpy as np

from jbayes._runtime.trees import Array
from jbayes.gwas._decomposable import log_rising
from jbayes.gwas._genotypes import Genotypes
from jbayes.gwas._packing import CALLS, block_size, in_parallel, pieces, scan


def _hard_calls(genotypes: Genotypes, snps: np.ndarray) -> np.ndarray:
    form, codes = genotypes.form, genotypes.codes(snps)
    if form != CALLS:
        codes = np.where(codes == form.missing, CALLS.missing, (codes + form.one // 2) // form.one)
    return codes


def _even_out(calls: np.ndarray, y: np.ndarray, random: np.random.Generator) -> None:
    """Drop calls at random until cases and controls lack the same share of each SNP.

    Any filling-in disturbs linkage a little, and in one group alone that looks like association.
    """
    lost = calls == CALLS.missing
    rows, status = np.flatnonzero(lost.any(axis=1)), y.astype(int)
    kept = 1 - np.stack([lost[rows].mean(axis=1, where=status == s) for s in (0, 1)], axis=1)
    chance = (kept.min(axis=1, keepdims=True) / np.maximum(kept, 1e-9)).astype(np.float32)
    stays = random.random((len(rows), len(y)), np.float32) < chance.take(status, axis=1)
    calls[rows] = np.where(stays, calls[rows], CALLS.missing)


def _impute(calls: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """All rows but the outer two, with each missing call drawn given the calls on either side."""
    own = calls[1:-1].copy()
    rows = np.flatnonzero((own == CALLS.missing).any(axis=1))
    context = 16 * np.arange(len(rows))[:, None] + 4 * calls[rows] + calls[rows + 2]
    cells = (4 * context + own[rows]).ravel()
    counts = np.bincount(cells, minlength=64 * len(rows)).reshape(-1, 16, 4)[..., :3]
    overall = counts.sum(axis=1, keepdims=True) / own.shape[1]
    cumulative = (counts + overall).cumsum(axis=2).reshape(-1, 3)
    row, person = np.nonzero(own[rows] == CALLS.missing)
    bounds = cumulative[context[row, person]]
    own[rows[row], person] = (bounds[:, :2] < random.random((len(row), 1)) * bounds[:, 2:]).sum(1)
    return own


def complete_calls(genotypes: Genotypes, snps: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """The packed calls of `snps` with none missing, since all tables must count the same people."""
    words, flanked = CALLS.allocate(len(snps), genotypes.people), np.pad(snps, 1, mode="reflect")

    def fill(run: slice) -> None:
        calls = _hard_calls(genotypes, flanked[run.start : run.stop + 2])
        random = np.random.default_rng([seed, run.start])
        _even_out(calls, y, random)
        CALLS.pack(_impute(calls, random), words[run])

    in_parallel(fill, pieces(len(snps), genotypes.people), "completing calls")
    return words


def _sum_cells(tables: Array, status: Array, *lagged: Array) -> Array:
    """Count the widest window once, and sum out its farthest SNP for each narrower one."""
    width, snps = len(lagged), len(lagged[0])
    cell = sum(CALLS.unpack(words) * 3**lag for lag, words in enumerate(lagged))
    cell += status[None, :] * 3**width
    counts = jnp.zeros((snps, 2 * 3**width), jnp.int32)
    counts = counts.at[jnp.arange(snps, dtype=jnp.int32)[:, None], cell].add(1, mode="drop")
    found = []
    for alone, control, case in tables[::-1]:
        controls, cases = jnp.split(counts.reshape(snps, -1), 2, axis=1)
        parts = alone[controls + cases], control[controls] + case[cases]
        found.append(jnp.stack([part @ jnp.ones(part.shape[1]) for part in parts], axis=1))
        thirds = counts.reshape(snps, 2, 3, -1)
        counts = thirds[:, :, 0] + thirds[:, :, 1] + thirds[:, :, 2]
    return jnp.stack(found[::-1], axis=2)


def score_windows(
    genotypes: Genotypes, snps: np.ndarray, y: np.ndarray, width: int, weight: float, seed: int
) -> np.ndarray:
    """log m of the w SNPs that end at each of `snps`, as (without or with y, w ≤ width, snps).

    The prior weight is spread evenly over genotypes, and over y in proportion to its counts. Equal
    shares would make any SNP seem to help predict a rare disease.
    """
    people, totals = len(y), np.bincount(y.astype(int), minlength=2)
    words = complete_calls(genotypes, np.pad(snps, (width - 1, 0), mode="edge"), y, seed)
    lagged = tuple(words[width - 1 - lag :][: len(snps)] for lag in range(width))
    shares = np.append(1, totals / people)
    pseudo_counts = weight * np.outer(3.0 ** -np.arange(1, width + 1), shares)
    tables = log_rising(pseudo_counts[..., None], np.arange(people + 1))
    # Padding gets a status past the last, so that it falls outside the table.
    status = CALLS.spread(y.astype(np.int32) - 2, words.shape[1]) + 2
    size = min(block_size(len(snps), words.shape[1]), 1024)
    sums = scan(_sum_cells, (), (tables, status), lagged, size).transpose(1, 2, 0)
    empty = np.array([log_rising(weight, people), log_rising(weight * shares[1:], totals).sum()])
    sums = np.concatenate([np.broadcast_to(empty[:, None, None], (2, 1, len(snps))), sums], axis=1)
    return sums - empty[0]
