"""Power, localisation and false positives of each method: `python -m bench.gwas_power`.

Each study has 2,000 people and 36 chromosomes of 250 SNPs. Half the chromosomes have one causal
SNP, additive, dominant or recessive, which is removed before the analysis.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import jbayes as jb
from bench import gwas_study

CHROMOSOMES, LENGTH, LEVEL = 36, 250, 1e-5
CODINGS = (lambda g: g, lambda g: g >= 1, lambda g: g == 2)
# A call further than this from its chromosome's causal SNP is stray, in base pairs.
NEAR = 50_000


class Outcome(NamedTuple):
    calls: np.ndarray  # the SNPs reported
    evidence: np.ndarray | None  # for each SNP, for ranking chromosomes
    best: np.ndarray | None  # for each SNP, for choosing a chromosome's likeliest


def trend(genotypes: Any, y: np.ndarray) -> Outcome:
    z = abs(jb.gwas.hyperlasso(genotypes, y, calibrate=False).trend_z)
    return Outcome(np.flatnonzero(z > -special.ndtri(LEVEL / 2)), z, z)


def clumped_trend(genotypes: Any, y: np.ndarray) -> Outcome:
    """The significant SNPs, less those within 50 kb of a stronger one."""
    calls, z, _ = trend(genotypes, y)
    place = genotypes.variants.chromosome_numbers() * 10**9 + genotypes.variants.position
    beaten = (abs(place[calls, None] - place[calls]) <= NEAR) & (z[calls] > z[calls, None])
    return Outcome(calls[~beaten.any(axis=1)], z, z)


def neg(genotypes: Any, y: np.ndarray) -> Outcome:
    codings = ("additive", "dominant", "recessive")
    fit = jb.gwas.hyperlasso(genotypes, y, codings=codings, type1_error=LEVEL)
    return Outcome(fit.selected, None, None)


def graphical(**options: Any) -> Callable[[Any, np.ndarray], Outcome]:
    def run(genotypes: Any, y: np.ndarray) -> Outcome:
        fit = jb.gwas.graphical(0, genotypes, y, draws=50, **options)
        return Outcome(fit.leads(), fit.region_log10_odds[fit.region], fit.probability)

    return run


METHODS = {
    "trend test": trend,
    "trend test, clumped": clumped_trend,
    "NEG, three codings": neg,
    "graphical": graphical(),
    **{f"prior_weight={a}": graphical(prior_weight=a) for a in (1, 10, 30, 300, 1000)},
    **{f"max_clique={k}": graphical(max_clique=k) for k in (1, 2, 6)},
    "max_distance=5000": graphical(max_distance=5000),
    "prior_probability=1e-4": graphical(prior_probability=1e-4),
    **{f"blocks, max_clique={k}": graphical(method="blocks", max_clique=k) for k in (2, 4)},
}


def simulate(seed: int, case_share: float) -> tuple[Any, np.ndarray, np.ndarray]:
    """Typed genotypes, the trait, and the causal position on each chromosome (NaN for none)."""
    rng = np.random.default_rng(seed)
    genotypes = gwas_study.genotypes(CHROMOSOMES * LENGTH, CHROMOSOMES, seed)
    causal = np.arange(CHROMOSOMES // 2) * LENGTH + rng.integers(50, 200, CHROMOSOMES // 2)
    columns = [CODINGS[i % 3](calls) for i, calls in enumerate(genotypes.read(causal).T)]
    predictor = gwas_study.liability(np.array(columns, dtype=float).T, 9)
    position = np.append(genotypes.variants.position[causal], np.full(len(causal), np.nan))
    typed = genotypes.subset(snps=np.setdiff1d(np.arange(genotypes.shape[1]), causal))
    noisy = predictor + rng.logistic(size=len(predictor))
    return typed, noisy > np.quantile(noisy, 1 - case_share), position


def judge(outcome: Outcome, variants: Any, position: np.ndarray) -> np.ndarray:
    """For each chromosome: calls, stray calls, the likeliest SNP's error, and the top evidence."""
    chromosome, rows = variants.chromosome_numbers(), []
    for number, truth in enumerate(position):
        here = chromosome == number
        error, row = abs(variants.position - truth), [np.nan, np.nan]
        if outcome.evidence is not None:
            row = [error[here][outcome.best[here].argmax()], outcome.evidence[here].max()]
        called = error[outcome.calls[here[outcome.calls]]]
        rows.append([len(called), (~(called <= NEAR)).sum(), *row])
    return np.array(rows)


def report(name: str, rows: np.ndarray) -> None:
    calls, stray, error, top = rows[:, : CHROMOSOMES // 2].reshape(-1, 4).T
    false, _, _, null_top = rows[:, CHROMOSOMES // 2 :].reshape(-1, 4).T
    ranking = "– | –"
    if np.isfinite(top[0]):
        ranking = (
            f"{(top > np.quantile(null_top, 0.95)).mean():.0%} | {(error <= NEAR / 2).mean():.0%}"
        )
    counts = " | ".join(f"{count.sum():.0f}" for count in (calls, stray, false))
    print(f"| {name} | {(calls > stray).mean():.0%} | {ranking} | {counts} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gwas_power", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only methods whose names contain one")
    parser.add_argument("--studies", type=int, default=20)
    parser.add_argument("--case-share", type=float, default=0.5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", jb.ConvergenceWarning)  # short chains; only π depends on them
    studies = [simulate(seed, options.case_share) for seed in range(options.studies)]
    print("| method | found | matched power | within 25 kb | calls | stray | false |")
    for name, method in METHODS.items():
        if any(pattern in name for pattern in options.patterns or [""]):
            report(name, np.array([judge(method(g, y), g.variants, at) for g, y, at in studies]))


if __name__ == "__main__":
    main()
