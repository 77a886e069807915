"""What users ask of every hierarchical model: a fit, draws, and the evidence."""

import functools
from typing import Any

import jax
import numpy as np

from jbayes._inference.draws import as_seed
from jbayes._inference.nuts import run_nuts
from jbayes._runtime.device import require_room_for_results
from jbayes._runtime.errors import ConvergenceWarning, InputError, warn
from jbayes._runtime.kernel import kernel
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import in_float64
from jbayes._runtime.threads import run_together
from jbayes._runtime.trees import Array, replace
from jbayes.hierarchical._model import Model
from jbayes.hierarchical._problem import Evidence, Problem, Values, unknowns
from jbayes.hierarchical._results import Draws, Fit, fit_under


@kernel()
def _log_evidence(evidence: Evidence, values: Values) -> Array:
    return evidence.log_evidence(values)


class Hierarchical(Model):
    """The public methods, which are the same for every model."""

    @in_float64
    def fit(self) -> Fit:
        """Empirical Bayes: learn the hyperparameters by the evidence, then hold them fixed.

        With flat population weights, the evidence is the restricted likelihood (REML). A
        hyperparameter given as a NumPyro distribution goes to its posterior mode.
        """
        self._require_identified(sampling=False)
        fit = fit_under(self, spec := self._spec(sampling=False))
        if self._may_understate_noise(spec, fit._optimum):
            warn(
                "No group has more rows than varying features, and four times the estimated "
                "noise_variance fits about as well, so intervals may be far too narrow. Use "
                "sample, or give noise_variance a value.",
                ConvergenceWarning,
            )
        elif not fit.converged:
            warn(
                "The search for hyperparameters stopped before it reached an optimum, and "
                "fit.converged is False. Fix some of them, give them hyperpriors, or use sample.",
                ConvergenceWarning,
            )
        return fit

    @in_float64
    def sample(self, key: Any, *, chains: int = 4, draws: int = 1000) -> Draws:
        """Full Bayes: NUTS over the hyperparameters, then exact draws of the effects.

        Args:
            key: A JAX random key, or a seed. The same key gives the same draws.
            chains: How many independent chains to run.
            draws: How many draws to keep from each chain, after a warm-up.
        """
        chains, draws = as_count(chains, "chains", least=1), as_count(draws, "draws", least=1)
        subject = f"{chains * draws:,} draws of {len(self._labels):,} groups' effects"
        floats = chains * draws * len(self._labels)
        require_room_for_results(floats, subject, "ask for fewer, or use fit")
        self._require_identified(sampling=True)
        seed, *seeds = as_seed(key).spawn(1 + chains)
        problem = Problem(self._evidence, self._spec(sampling=True))
        spread = problem.information**-0.5
        run, complaint = run_nuts(
            seed, problem, spread, chains=chains, draws=draws, stride=self._stride
        )
        if complaint:
            warn(complaint, ConvergenceWarning)
        named = self._complete(run.values, seeds, draws)
        hidden = {name: named.pop(name) for name in list(named) if name.startswith("_")}
        record: Values = {"diverging": run.diverging, "_energy": run.energy, "_values": run.values}
        return Draws(_draws=named, _hidden=hidden, _model=self, **record)

    def _complete(self, values: Values, seeds: list[Any], draws: int) -> dict[str, Array]:
        step = self._draws_at_once
        results: dict[str, np.ndarray] = {}

        def complete(chain: int) -> None:
            random = np.random.Generator(np.random.SFC64(seeds[chain]))
            for part in (slice(start, start + step) for start in range(0, draws, step)):
                found = self._fill(jax.tree.map(lambda x, p=part: x[chain, p], values), random)
                for name, array in found.items():
                    if name not in results:
                        results.setdefault(name, np.empty((len(seeds), draws, *array.shape[1:])))
                    results[name][chain, part] = array

        run_together([functools.partial(complete, chain) for chain in range(len(seeds))])
        return dict(results)

    @in_float64
    def log_evidence(self, **hyperparameters: Any) -> Array:
        """log p(data | hyperparameters), with the effects integrated out, for `numpyro.factor`.

        It works under `jit`, `vmap` and `grad`. Give a value for each hyperparameter that the
        model does not hold fixed; a flat population stays integrated out.
        """
        model = replace(self)
        for name in hyperparameters.keys() - self._given.keys():
            raise InputError(f"This model has no {name}; it has {', '.join(self._given)}.")
        model._given = self._given | {k: self._read(k, v) for k, v in hyperparameters.items()}
        spec = model._spec(sampling=False)
        if missing := [name for name, value in spec.items() if unknowns(value)]:
            names = " and ".join(missing).replace("root", "scale").replace("priors", "the prior")
            raise InputError(f"log_evidence needs a value for {names}; pass each by name.")
        return _log_evidence.using(self._evidence.mode)(self._evidence, spec)
