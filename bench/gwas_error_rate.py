"""The type-I error that `hyperlasso` delivers: `python -m bench.gwas_error_rate PREFIX...`.

The calls at each SNP of some PLINK filesets are permuted separately, so that one SNP cannot stand
in for its neighbours, and then the trait and covariates are permuted against them. Each figure is
the share of SNPs selected over the share asked for, with its standard error.
"""

import argparse
from typing import Any

import numpy as np

import jbayes as jb

ONE, THREE = ("additive",), ("additive", "dominant", "recessive")


def designs(people: int, rng: np.random.Generator) -> dict[str, tuple[Any, Any, tuple[str, ...]]]:
    rank, covariate = np.arange(people), rng.normal(size=people)
    risk = 2 * covariate + rng.logistic(size=people)
    return {
        "half cases": (rank < people / 2, None, ONE),
        "half cases, three codings": (rank < people / 2, None, THREE),
        "5% cases": (rank < people / 20, None, ONE),
        "5% cases, three codings": (rank < people / 20, None, THREE),
        "half cases, covariate of slope 2": (risk > 0, covariate, ONE),
        "5% cases, covariate, three codings": (risk > np.quantile(risk, 0.95), covariate, THREE),
        "normal, covariate with R² = ½": (covariate + rng.normal(size=people), covariate, ONE),
        "log-normal, three codings": (rng.lognormal(size=people), None, THREE),
    }


def count_selected(genotypes: Any, design: tuple, order: np.ndarray, **options: Any) -> int:
    y, covariate, codings = design
    covariates = None if covariate is None else covariate[order]
    fit = jb.gwas.hyperlasso(genotypes, y[order], covariates=covariates, codings=codings, **options)
    return len(fit.selected)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gwas_error_rate", description=__doc__)
    parser.add_argument("prefixes", nargs="+")
    parser.add_argument("--level", type=float, default=1e-4)
    parser.add_argument("--permutations", type=int, default=200)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    calls = jb.gwas.read_plink(*options.prefixes).read(slice(None))
    genotypes, (people, snps) = (
        jb.gwas.Genotypes.from_array(rng.permuted(calls, axis=0)),
        calls.shape,
    )
    print("| design | default | calibrate=False |")
    for name, design in designs(people, rng).items():
        orders = [rng.permutation(people) for _ in range(options.permutations)]
        counts = [
            [
                count_selected(genotypes, design, order, type1_error=options.level, calibrate=rule)
                for order in orders
            ]
            for rule in (True, False)
        ]
        ratios = np.array(counts) / (snps * options.level)
        cells = [f"{ratio.mean():.2f} ± {ratio.std() / len(ratio) ** 0.5:.2f}" for ratio in ratios]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
