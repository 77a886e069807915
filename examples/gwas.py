"""Find five disease loci among 20,000 simulated SNPs, with a sparse prior and a graphical model.

The single-SNP trend test flags each locus many times over, through its neighbours. Both models
report about one SNP for each.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jbayes as jb

PEOPLE, SNPS = 2000, 20_000
CAUSAL = np.array([1300, 4700, 9100, 12_600, 17_400])


def main() -> None:
    genotypes = jb.gwas.simulate(jax.random.key(0), PEOPLE, SNPS, chromosomes=10)
    calls = genotypes.read(CAUSAL)
    log_odds = (calls - calls.mean(axis=0)) / calls.std(axis=0) @ [0.35, -0.35, 0.4, 0.35, -0.45]
    y = log_odds + np.random.default_rng(0).logistic(size=PEOPLE) > 0

    selection = jb.gwas.hyperlasso(genotypes, y, type1_error=1e-6)
    association = jb.gwas.graphical(jax.random.key(1), genotypes, y)
    print(selection.summary(), association.summary(), sep="\n\n", end="\n\n")

    linkage = np.corrcoef(calls.T, genotypes.read(selection.selected).T)[
        : len(CAUSAL), len(CAUSAL) :
    ]
    print(
        f"NEG tags {(linkage**2 > 0.5).any(axis=1).sum()} of the {len(CAUSAL)} causal SNPs with "
        f"{len(selection.selected)}; the trend test flags {(abs(selection.trend_z) > 4.892).sum()}."
    )

    figure, axes = plt.subplots(2, 2, sharex=True, figsize=(12, 5), layout="constrained")
    selection.plot(axes[:, 0])[0].set_title("Posterior mode under the NEG prior")
    association.plot(axes[:, 1])[0].set_title("Graphical model")
    path = Path("figures/gwas.png")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=130)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
