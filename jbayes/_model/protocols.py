"""What the engine asks of a solver, and what users' questions ask of a fit.

    rows → Likelihood.weigh → Solver.gather → Objective → maximise → Solver.condition → Latent

A solver integrates the weights out of a Gaussian model. A row's variance there is the model's
noise, plus what the basis misses of the prior, plus the row's own known error variance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._parameters.space import Space
from jbayes._runtime.trees import Array
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites

# A mean and a variance. For a Student-t, the second is the square of its scale.
Moments = tuple[Array, ...]


class RowMoments(NamedTuple):
    """The posterior at each training row."""

    mean: Array  # of φᵀw
    variance: Array  # of φᵀw
    noise: Array  # the variance that the fit gave the row, apart from its known error


class Tally(NamedTuple):
    """What a fit knows of its rows."""

    rows: float
    missing: int
    r_squared: float


class Drawn(Protocol):
    """Functions drawn from a posterior."""

    @property
    def coefficients(self) -> Any:
        """What was drawn. Its `weights` have shape (count, size)."""

    def at(self, sites: Sites) -> Array:
        """The functions at the sites: (count, *shape)."""


class Latent(Protocol):
    """The posterior of the function f for one output: a pytree that answers every question."""

    @property
    def model(self) -> Model:
        """With all its hyperparameters filled in."""

    @property
    def log_evidence(self) -> Array: ...
    @property
    def converged(self) -> Array: ...
    @property
    def df(self) -> Array | None:
        """The degrees of freedom if the noise was integrated out, which makes f Student-t."""

    @property
    def effective_size(self) -> Array:
        """The trace of the hat matrix."""

    @property
    def mean_square(self) -> Array:
        """A noise variance from which a later search can go either way."""

    @property
    def low(self) -> Array:
        """The least value of each column among the rows."""

    @property
    def high(self) -> Array: ...
    @property
    def has_errors(self) -> bool:
        """Whether any row came with a known error."""

    def tally(self) -> Tally: ...

    def mean_at(self, sites: Sites) -> Array: ...

    def moments(self, sites: Sites, noise: Array) -> Moments:
        """Of f at each site, with `noise` added to the variance."""

    def predictive(self, sites: Sites) -> Moments:
        """Of a new observation at each site."""

    def noise_at(self, sites: Sites) -> Array:
        """The variance of the noise at each site."""

    def term_moments(self, index: int, sites: Sites) -> Moments:
        """Of one `+` term."""

    def slope_moments(self, sites: Sites, column: int) -> Moments:
        """Of the derivative of f along a column."""

    def weighted_sum(self, sites: Sites, shares: Array) -> Moments:
        """Of Σ shares · f over the sites."""

    def joint_covariance(self, X: Array) -> Array:
        """Of f at the rows of X."""

    def draw(self, key: Array, count: int) -> Drawn: ...

    def weights(self) -> tuple[Array, Array, Array | None]:
        """Their means and variances, and their covariance if it is kept, in the user's basis."""

    def update(self, rows: Rows, columns: Columns) -> Self:
        """The posterior after more rows, with the hyperparameters held."""


class WithWeights(Latent, Protocol):
    """A posterior under a basis, whose rows have independent noise."""

    def _replace(self, *, log_evidence: Array = ..., converged: Array = ...) -> Self: ...

    def at_rows(self, rows: Rows) -> RowMoments:
        """With every digit, since a leverage is subtracted from 1."""


class Derivatives(NamedTuple):
    """A log density at one point of a `Space`, with its derivatives there."""

    value: Array
    gradient: Array
    information: Array  # stands for minus the Hessian: a matrix, or its diagonal
    # Gives the posterior for the model at this point, from the factorisation that was just made.
    condition: Callable[[Model], Any] | None = None


class Evidence(Protocol):
    """All that a search needs of a solver."""

    def differentiate(self, space: Space, point: Array) -> Derivatives:
        """The log evidence of the model `space.at(point)`, up to a constant."""


class Solver(Evidence, Protocol):
    """Some rows, and a way to integrate the weights out given them."""

    def gather(self, rows: Rows) -> Self:
        """The solver for the same X, with other responses and errors."""

    def condition(self, model: Model) -> WithWeights:
        """The posterior, for a model whose hyperparameters are all numbers."""
