"""The integrated-out likelihood as one piece of your own NumPyro model.

Three trials of one treatment each ran at several sites. Sites differ by more in some trials than
in others, and the model ties those spreads together. NUTS never sees a site's effect.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import jbayes as jb

SITES, SPREADS, EFFECT = (8, 40, 400), (0.5, 1.0, 2.0), 3.0


def simulate(rng: np.random.Generator, sites: int, spread: float) -> jb.hierarchical.Normal:
    errors = rng.uniform(0.5, 2, sites)
    return jb.hierarchical.Normal(rng.normal(EFFECT, np.hypot(spread, errors)), std_error=errors)


def model(trials: list[jb.hierarchical.Normal]) -> None:
    effect = numpyro.sample("effect", dist.Normal(0, 10))
    typical = numpyro.sample("typical", dist.Normal(0, 1))
    spreads = numpyro.sample("spreads", dist.LogNormal(typical, 0.7).expand([len(trials)]))
    for k, trial in enumerate(trials):
        numpyro.factor(f"trial {k}", trial.log_evidence(mean=effect, scale=spreads[k]))


def main() -> None:
    numpyro.enable_x64()
    rng = np.random.default_rng(1)
    trials = [simulate(rng, *design) for design in zip(SITES, SPREADS, strict=True)]
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0), trials)
    mcmc.print_summary()

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for k, draws in enumerate(np.asarray(mcmc.get_samples()["spreads"]).T):
        axes.hist(draws, np.arange(0, 3, 0.04), density=True, alpha=0.6, label=f"{SITES[k]} sites")
        axes.axvline(SPREADS[k], color=f"C{k}", linestyle=":")
    axes.set(xlabel="spread between sites (dotted: the truth)", ylabel="posterior density")
    axes.legend()
    Path("figures").mkdir(exist_ok=True)
    figure.savefig("figures/own_model.png")


if __name__ == "__main__":
    main()
