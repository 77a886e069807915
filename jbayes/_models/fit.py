"""The main entry point."""

from typing import Any

from jbayes._foundation.precision import in_float64
from jbayes._gaussian.gather import Rows
from jbayes._interchange.observations import Observations, read_observations
from jbayes._models import diagnose
from jbayes._models.auto import fit_auto
from jbayes._models.estimate import from_rows
from jbayes._models.posterior import Posterior
from jbayes._models.specify import bind, specify
from jbayes.basis import Auto, Basis, Constant


def outputs(data: Observations) -> list[Rows]:
    """The rows of each output."""
    responses = [data.y] if data.y.ndim == 1 else data.y.T
    return [Rows(data.weight, data.X, y) for y in responses]


@in_float64
def fit(
    X: Any,
    y: Any,
    basis: Basis | None = None,
    *,
    prior: Any = None,
    noise_variance: Any = None,
    sample_weight: Any = None,
) -> Posterior:
    """Fit y = w · φ(x) + noise, with the weights w integrated out exactly.

    A hyperparameter given as a number is held fixed. One that is left out, or given as `jb.Learn`,
    maximises the evidence; one given as a NumPyro distribution goes to its posterior mode. If
    every weight is flat and the noise is left out, results are Student-t.

    With an explicit basis this works under `jit`, `vmap` and `grad`. It costs one pass over the
    rows, and M³ for each step of the search, where M is the number of features.

    Args:
        X: The inputs: (n,), (n, d) or a frame.
        y: The responses: (n,), or (n, k) for k independent outputs. NaN is a missing value.
        basis: The features φ. Left out, `Constant() + Auto()`.
        prior: A prior from `jb.prior`, or a list with one (or None) for each `+` term.
        noise_variance: The variance of the noise.
        sample_weight: (n,): how many times each row counts.

    Example:
        >>> x = np.linspace(0, 1, 50)
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> post = jb.fit(x, 1 + 2 * x, line, noise_variance=0.01)
        >>> post.weights.mean.round(6).tolist()
        [1.0, 2.0]
    """
    data = read_observations(X, y, sample_weight)
    basis = bind(Constant() + Auto() if basis is None else basis, data.columns)
    if any(isinstance(term, Auto) for term in basis.terms):
        beliefs = [
            fit_auto(rows, basis, prior, noise_variance, data.columns) for rows in outputs(data)
        ]
    else:
        spec = specify(basis, prior, noise_variance)
        beliefs = [from_rows(rows, spec, data.columns) for rows in outputs(data)]
    for belief in beliefs:
        diagnose.check_converged(belief)
    return Posterior(
        tuple(beliefs), data.columns, data.y.ndim == 2, isinstance(prior, list | tuple)
    )
