"""One varying-intercept model, as each library would sample it.

    y ~ Normal(effect of its group + slope · x, noise_variance or std_error²)
    effects ~ Normal(mean, scale²),  scale ~ HalfNormal(5),  noise_variance ~ InverseGamma(1, 1)

The mean and the slope are flat. As a program, `groups.py CONTENDER DATA.npz DRAWS.npz` starts from
nothing and saves its draws. Each contender imports only what it needs.
"""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

CHAINS, DRAWS = 4, 1000
# Shorter than the peers' defaults, which suits them: they keep their effective sample sizes.
WARMUP = 300

Data = dict[str, np.ndarray]


def with_jbayes(data: Data, seed: int = 0) -> Data:
    import numpyro.distributions as dist

    import jbayes as jb

    given = {"groups": data["group"], "scale": _priors(dist)[0]}
    if "std_error" in data:
        given["std_error"] = data["std_error"]
    else:
        given["noise_variance"] = _priors(dist)[1]
    if "x" not in data:
        return dict(jb.hierarchical.Normal(data["y"], **given).sample(seed))
    draws = dict(jb.hierarchical.Regression(data["x"], data["y"], **given).sample(seed))
    mean, slope = np.moveaxis(draws["population"], -1, 0)
    draws = {name: array.squeeze() for name, array in draws.items()}
    return draws | {"population": mean, "slope": slope}


@functools.cache
def _priors(dist: Any) -> tuple[Any, Any]:
    return dist.HalfNormal(5.0), dist.InverseGamma(1.0, 1.0)


def _numpyro_model(data: Data, groups: int, centred: bool) -> None:
    import numpyro
    import numpyro.distributions as dist

    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    mean, scale = numpyro.sample("population", flat), numpyro.sample("scale", dist.HalfNormal(5.0))
    if centred:
        effects = numpyro.sample("effects", dist.Normal(mean, scale).expand([groups]))
    else:
        raw = numpyro.sample("raw", dist.Normal().expand([groups]))
        effects = numpyro.deterministic("effects", mean + scale * raw)
    if "std_error" in data:
        numpyro.sample("y", dist.Normal(effects, data["std_error"]), obs=data["y"])
        return
    trend = numpyro.sample("slope", flat) * data["x"] if "x" in data else 0
    noise = numpyro.sample("noise_variance", dist.InverseGamma(1.0, 1.0))
    numpyro.sample("y", dist.Normal(effects[data["group"]] + trend, noise**0.5), obs=data["y"])


def compiled_chains(model: Callable[..., None], **options: Any) -> Callable[..., Data]:
    """NumPyro at its quickest on a CPU: a whole chain under `jit`, and a thread for each."""
    import jax
    from numpyro.infer import MCMC, NUTS

    @jax.jit
    def chain(key: jax.Array, data: Data) -> Data:
        kernel = NUTS(model, **options)
        mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, data)
        return {name: x for name, x in mcmc.get_samples().items() if name != "raw"}

    def run(data: Data, seed: int = 0) -> Data:
        keys = list(jax.random.split(jax.random.key(seed), CHAINS))
        with ThreadPoolExecutor(CHAINS) as pool:
            found = list(pool.map(lambda key: jax.device_get(chain(key, data)), keys))
        return {name: np.stack([part[name] for part in found]) for name in found[0]}

    return run


def under_jit(data: Data, centred: bool) -> Callable[..., Data]:
    groups = int(data["group"].max()) + 1
    return compiled_chains(functools.partial(_numpyro_model, groups=groups, centred=centred))


def with_numpyro(data: Data, centred: bool) -> Data:
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    import jax
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(
        NUTS(_numpyro_model),
        num_warmup=WARMUP,
        num_samples=DRAWS,
        num_chains=CHAINS,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), data, int(data["group"].max()) + 1, centred)
    return {name: x for name, x in mcmc.get_samples(group_by_chain=True).items() if name != "raw"}


def with_nutpie(data: Data, centred: bool) -> Data:
    import nutpie
    import pymc as pm

    groups = int(data["group"].max()) + 1
    with pm.Model() as model:
        mean, scale = pm.Flat("population"), pm.HalfNormal("scale", 5.0)
        if centred:
            effects = pm.Normal("effects", mean, scale, shape=groups)
        else:
            effects = pm.Deterministic("effects", mean + scale * pm.Normal("raw", shape=groups))
        trend = pm.Flat("slope") * data["x"] if "x" in data else 0
        noise = pm.InverseGamma("noise_variance", 1.0, 1.0)
        pm.Normal("y", effects[data["group"]] + trend, noise**0.5, observed=data["y"])
    options = {"chains": CHAINS, "draws": DRAWS, "tune": WARMUP, "save_warmup": False}
    found = nutpie.sample(nutpie.compile_pymc_model(model), seed=0, progress_bar=False, **options)
    names = {"population", "scale", "effects", "slope", "noise_variance"} & set(found.posterior)
    return {name: found.posterior[name].to_numpy() for name in names}


if __name__ == "__main__":
    contender, source, destination = sys.argv[1:]
    library, _, form = contender.partition(" ")
    run = {"jbayes": with_jbayes, "NumPyro": with_numpyro, "nutpie": with_nutpie}[library]
    np.savez(destination, **run(dict(np.load(source)), *([form == "centred"] if form else [])))
    print(0)
