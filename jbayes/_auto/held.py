"""The posterior under the process of an earlier fit, with nothing learned."""

from typing import Any

import numpy as np

from jbayes._auto import default
from jbayes._data.rows import Rows
from jbayes._model.checks import require_observations
from jbayes._model.model import Model
from jbayes._model.specify import assign_priors
from jbayes._parameters.learn import as_hyperparameter
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import InputError, SingularError
from jbayes._runtime.trees import in_trace, replace, to_numpy
from jbayes._solvers.process.latent import distinct, outlying_again
from jbayes._solvers.process.posterior import design_of, process_of, with_process
from jbayes.basis import Auto, Basis
from jbayes.basis._base import side_by_side
from jbayes.prior import Flat, Isotropic, Prior
from jbayes.prior._process import Process

# A noise variance is that of the process if they differ by less than this share, as float32 does.
_SAME = 1e-6
# Flat features are dependent if their least singular value is below this share of the greatest.
_DEPENDENT = 1e-8


def _require_nothing_open(basis: Basis, priors: tuple[Prior, ...], noise: Any) -> None:
    if in_trace():
        raise InputError(
            "A Process cannot be fitted under jit, vmap or grad. Fit outside them, or use "
            "post.basis and post.prior from a fit with prior=jb.prior.Matern()."
        )
    pairs = zip(basis.terms, priors, strict=True)
    others = [t for t, p in pairs if isinstance(t, Auto) or type(p) not in (Flat, Isotropic)]
    if len(others) > 1 or unknowns((basis, priors, noise)):
        raise InputError(
            "A Process is held as it was learned, beside Flat or Isotropic terms with nothing to "
            "learn. Pass post.basis and post.prior unchanged, or leave prior out."
        )


def _require_determined(model: Model, rows: Rows) -> None:
    flat = np.asarray(design_of(model, rows.X))[:, model.directions()[0]]
    flat = np.nan_to_num(flat / abs(flat).max(axis=0).clip(1e-300))
    if flat.size and np.linalg.matrix_rank(flat, rtol=_DEPENDENT) < flat.shape[1]:
        raise SingularError(
            "These rows do not determine the flat terms beside the Process. Pass more rows, or "
            "give those terms a proper prior, such as Isotropic(1.0)."
        )


def _as_learned(term: Basis, prior: Prior) -> Basis:
    """The term with the sphere of its process, which an earlier fit may have taken unasked."""
    if not isinstance(prior, Process):
        return term
    sphere = tuple(term.reads[k] for k in prior.frame.sphere)
    return replace(term, sphere=sphere or None, on_sphere=sphere)


def fit_held(rows: Rows, basis: Basis, prior: Any, noise: Any) -> default.AtItsRows:
    """Rows that the earlier fit took for outliers are outliers again. No others are looked for."""
    priors = assign_priors(basis.terms, prior)
    noise = None if noise is None else as_hyperparameter(noise, "noise_variance", or_zero=True)
    _require_nothing_open(basis, priors, noise)
    basis = side_by_side(list(map(_as_learned, basis.terms, priors)))
    seen = distinct(to_numpy(rows.observed()))
    require_observations(seen.counts.sum())
    model, offset = default.specify(*to_numpy((basis, priors)), seen)
    _require_determined(model, seen)
    model, outlying = default.with_noise(model, seen), np.zeros(len(seen.y))
    if (earlier := process_of(model).earlier) is not None:
        model = with_process(model, replace(process_of(model), earlier=None))
        model = model._replace(noise=earlier.noise_variance)
        outlying = outlying_again(model, seen, earlier)
    if noise is not None and not np.allclose(noise, model.noise, rtol=_SAME, atol=0):
        raise InputError(
            f"noise_variance is {np.asarray(noise).max():.6g}, but the Process has its own noise, "
            f"of variance {model.noise:.6g}. Leave out noise_variance, or else prior."
        )
    form = default.form_for(model, len(seen.y))
    return form.given(model, seen, outlying, offset, rows.missing(), np.array(True))
