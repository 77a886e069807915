"""From the arguments of `fit` to a model."""

from collections.abc import Sequence
from typing import Any

from jbayes import prior as priors
from jbayes._model.model import Model
from jbayes._parameters.learn import as_hyperparameter, is_learned
from jbayes._runtime.device import require_memory
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import require
from jbayes.basis._base import Basis, side_by_side
from jbayes.basis._kernel import Kernel
from jbayes.prior import Flat, Isotropic, Markov, Prior, Smooth
from jbayes.prior._markov import refuse_dense_use
from jbayes.prior._process import Process
from jbayes.prior._spectral import Spectral

# The most M × M arrays that a fit holds at once.
_SQUARE_ARRAYS = 8
_SURELY_FITS = 512


def as_basis(basis: Any) -> Basis:
    """A user's basis, checked."""
    if not isinstance(basis, Basis):
        raise InputError(
            f"basis must come from jb.basis, such as jb.basis.Linear(), but it is {basis!r}. "
            "Wrap a function in jb.basis.Custom."
        )
    return basis


def require_room(basis: Basis) -> None:
    """Refuse a basis whose posterior cannot fit in memory."""
    if basis.size <= _SURELY_FITS:
        return
    subject = f"A basis of {basis.size:,} functions"
    require_memory(
        _SQUARE_ARRAYS * basis.size**2, subject, "use fewer: memory grows as their square"
    )


def default_prior(term: Basis) -> Prior:
    """The prior that a term's factors agree on, or else `Isotropic`."""
    names = {part.default_prior for factor in term.factors for part in factor.terms}
    if names == {"Smooth", "Flat"}:
        names = {"Smooth"}
    prior = getattr(priors, names.pop())() if len(names) == 1 else Isotropic()
    return Isotropic() if prior.objection(term) else prior


def assign_priors(terms: Sequence[Basis], prior: Any) -> tuple[Prior, ...]:
    """One prior for each term, or a single one that spans them all."""
    if prior is None:
        prior = [None] * len(terms)
    if isinstance(prior, Prior):
        if prior.spans_terms:
            return (prior,)
        objections = [prior.objection(term) for term in terms]
        if all(objections):
            raise InputError(f"{objections[0]}, and no term of the basis has that; use Isotropic.")
        prior = [None if objection else prior for objection in objections]
    if not isinstance(prior, list | tuple) or not all(
        p is None or isinstance(p, Prior) for p in prior
    ):
        raise InputError(
            f"prior must come from jb.prior, such as jb.prior.Isotropic(), or be a list of those; "
            f"it is {prior!r}."
        )
    if len(prior) != len(terms):
        raise InputError(
            f"prior has {len(prior)} entries but the basis has {len(terms)} terms; give one for "
            "each, or None for a term's default."
        )
    for number, (term, given) in enumerate(zip(terms, prior, strict=True)):
        if given is not None and (objection := given.objection(term)):
            raise InputError(
                f"{objection}, but term {number} is a {type(term).__name__}; give it None for its "
                "default."
            )
    return tuple(default_prior(t) if p is None else p for t, p in zip(terms, prior, strict=True))


def specify(basis: Basis, prior: Any, noise_variance: Any, *, has_errors: bool = False) -> Model:
    """The model for a bound basis of known size."""
    chosen = assign_priors(basis.terms, prior)
    if any(isinstance(one, Markov) for one in chosen):
        refuse_dense_use()
    require_room(basis)
    noise = as_hyperparameter(noise_variance, "noise_variance", or_zero=True)
    if not (is_learned(noise) or has_errors or any(isinstance(p, Spectral) for p in chosen)):
        require(noise > 0, "noise_variance must be positive; leave it out to have it learned.")
    if noise_variance is None and not has_errors and all(isinstance(p, Flat) for p in chosen):
        noise = None
    if any(isinstance(term, Kernel) for term in basis.terms):
        pairs = zip(basis.terms, chosen * len(basis.terms), strict=False)
        basis = side_by_side([p.lend_kernel(t) if isinstance(p, Spectral) else t for t, p in pairs])
    model = Model(basis, chosen, noise)
    for part in model.parts:
        part.prior.check(part.term)
    if any(isinstance(p, Spectral) for p in chosen):
        boxed = (p.within_box(t) if isinstance(p, Spectral) else p for p, t, _ in model.parts)
        model = model._replace(priors=tuple(boxed))
    return model


def as_given(model: Model, listed: bool) -> Prior | list[Prior]:
    """A model's priors as `fit` accepts them: a list, unless one prior says it all."""
    chosen = [part for part in model.parts if not isinstance(part.prior, Flat)]
    if not listed and (len(model.priors) == 1 or not chosen):
        return model.priors[0]
    if (
        not listed
        and len(chosen) == 1
        and isinstance(chosen[0].prior, Markov | Process | Smooth | Spectral)
    ):
        others = [part.term for part in model.parts if part.place != chosen[0].place]
        if all(isinstance(default_prior(term), Flat) for term in others):
            return chosen[0].prior
    return list(model.priors)
