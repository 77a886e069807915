"""`jb.fit` as a scikit-learn regressor."""

import contextlib
import math
from typing import Any, Self

import numpy as np

import jbayes as jb
from jbayes._runtime.extras import import_extra

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils import validation
except ImportError:
    import_extra("sklearn", "sklearn")  # which names the extra
    raise

__all__ = ["BasisRegressor"]


def _is_plain(array: Any, rank: int) -> bool:
    """Whether scikit-learn's checks, which take longer than a small fit, could only find NaN."""
    return (
        type(array) is np.ndarray and array.dtype == float and array.ndim == rank and array.size > 0
    )


def _is_finite(array: np.ndarray) -> bool:
    return math.isfinite(np.einsum(array, range(array.ndim), ()))


def _as_numbers(values: Any, name: str, **options: Any) -> np.ndarray:
    if _is_plain(values, 1) and _is_finite(values):
        return values
    return validation.check_array(values, ensure_2d=False, input_name=name, **options)


def _by_position(values: Any) -> Any:
    """Values without their labels, which scikit-learn never uses to match rows."""
    return None if values is None else np.asarray(values)


def _columns(X: Any) -> dict[Any, Any]:
    """The columns of an array, a frame or a dict, by position or name."""
    if isinstance(X, np.ndarray):
        return dict(enumerate(X.T))
    return {name: X[name] for name in getattr(X, "columns", X)}


def _present(values: np.ndarray) -> np.ndarray:
    """The values that are not None, NaN, NaT or pandas's NA."""
    if values.dtype.kind == "O":
        values = values[[cell is not None and type(cell).__name__ != "NAType" for cell in values]]
    return values[values == values]


def _has_text(X: Any) -> bool:
    """Whether an array, or a list of rows, holds any text."""
    may = X.dtype.kind in "OUT" if isinstance(X, np.ndarray) else isinstance(X, list | tuple)
    return may and any(isinstance(cell, str) for cell in np.array(X, dtype=object).flat)


def _constants(X: Any, sample_weight: Any) -> dict[Any, Any]:
    """The value of each column of numbers that is the same in all the rows that count."""
    found = {}
    for key, column in _columns(X).items():
        values = np.asarray(column)
        values = values[sample_weight > 0] if np.shape(sample_weight) == values.shape else values
        values = _present(values)
        if len(values) and not isinstance(values[0], str) and (values == values[0]).all():
            found[key] = values[0]
    return found


class BasisRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Bayesian basis regression. With no arguments, it is jbayes's default model.

    Args:
        basis: The features. Left out, `Constant() + Auto()` over the columns that vary, with a
            `Categorical` term for each column of labels. X may then have missing values.
        prior: A prior from `jb.prior`, or a list with one (or None) for each `+` term.
        noise_variance: The variance of the noise. Left out, it is learned.
        restarts: How many searches for the hyperparameters to run, keeping the best.
        warm_start: Whether `fit` starts its search from the previous fit.

    Attributes:
        posterior_: The `jb.Posterior`, for grids, draws, derivatives, summaries and saving.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame and they are all text.

    Example:
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> model = jb.sklearn.BasisRegressor(line, noise_variance=0.01)
        >>> model.fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6).tolist()
        [7.0]
    """

    n_features_in_: int

    def __init__(
        self,
        basis: jb.basis.Basis | None = None,
        *,
        prior: Any = None,
        noise_variance: Any = None,
        restarts: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self.basis = basis
        self.prior = prior
        self.noise_variance = noise_variance
        self.restarts = restarts
        self.warm_start = warm_start

    def _takes_as_it_is(self, X: Any, *, reset: bool) -> bool:
        is_plain = _is_plain(X, 2) and not hasattr(self, "feature_names_in_")
        return is_plain and (reset or X.shape[1] == self.n_features_in_)

    @property
    def _has_auto(self) -> bool:
        terms = getattr(self.basis, "terms", ())
        return self.basis is None or any(isinstance(term, jb.basis.Auto) for term in terms)

    @property
    def _allows_nan(self) -> bool:
        return self._has_auto and self.prior is None and self.noise_variance is None

    def _as_array(self, X: Any, least: int) -> np.ndarray:
        labelled = isinstance(self.basis, jb.basis.Basis) and bool(self.basis.categories())
        if self._has_auto and _has_text(X):
            X, labelled = np.array(X, dtype=object), True
        as_it_is = labelled or hasattr(X, "columns")
        return validation.check_array(
            X,
            dtype=None if as_it_is else "numeric",
            # jbayes tells a missing label from a missing number, and knows where each may be.
            ensure_all_finite=not (self._allows_nan or (self._has_auto and as_it_is)),
            ensure_min_samples=least,
            estimator=self,
            input_name="X",
        )

    def _inputs(self, X: Any, *, reset: bool, least: int = 1) -> Any:
        """X, checked as scikit-learn would, but keeping names, dates and labels."""
        if self._takes_as_it_is(X, reset=reset) and len(X) >= least and _is_finite(X):
            self.n_features_in_ = X.shape[1]
            return X
        validation.validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        names = getattr(self, "feature_names_in_", None)
        if names is None or list(getattr(X, "columns", ())) != list(names) or len(X) < least:
            X = self._as_array(X, least)
        if reset:
            self.n_features_in_ = X.shape[1]
        elif X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if names is not None and isinstance(X, np.ndarray):
            return dict(zip(names, X.T, strict=True))
        return X

    def _rows(self, y: Any, sample_weight: Any, std_error: Any) -> dict[str, Any]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if sample_weight is not None and not np.isscalar(sample_weight):
            sample_weight = _as_numbers(sample_weight, "sample_weight")
            if not sample_weight.any():
                raise ValueError("Every sample_weight is zero; at least one must be non-zero.")
        given = {"y": _as_numbers(y, "y"), "sample_weight": sample_weight}
        return given | {"std_error": _by_position(std_error)}

    def _basis_for(self, X: Any, constants: dict[Any, Any]) -> jb.basis.Basis | None:
        # jb.fit refuses a constant column, but a fold of one-hot columns may well have one.
        if not constants:
            return self.basis
        varying = [key for key in _columns(X) if key not in constants]
        return jb.basis.Constant() + jb.basis.Auto(varying) if varying else jb.basis.Constant()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, std_error: Any = None) -> Self:
        """Learn the hyperparameters that were left out, and the posterior of the weights.

        Args:
            X: (n, d) inputs: an array or a frame.
            y: (n,) responses, or (n, k) for independent outputs.
            sample_weight: How many times each row counts.
            std_error: Each row's known measurement error.
        """
        X = self._inputs(X, reset=True, least=2 if self.basis is None else 1)
        rows = self._rows(y, sample_weight, std_error)
        constants = _constants(X, rows["sample_weight"]) if self.basis is None else {}
        self.posterior_ = jb.fit(
            X,
            basis=self._basis_for(X, constants),
            prior=self.prior,
            noise_variance=self.noise_variance,
            restarts=self.restarts,
            start=getattr(self, "posterior_", None) if self.warm_start else None,
            **rows,
        )
        self._left_out = constants
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, std_error: Any = None) -> Self:
        """Add rows, exactly, holding the basis and hyperparameters that the first fit chose."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, std_error)
        X, rows = self._inputs(X, reset=False), self._rows(y, sample_weight, std_error)
        constants = _constants(X, rows["sample_weight"]) if self._left_out else {}
        for key in (key for key, value in self._left_out.items() if constants.get(key) != value):
            raise ValueError(
                f"Column {key!r} of X was constant in the first rows, so the model left it out, "
                "and now it differs. Call fit on all the rows."
            )
        self.posterior_ = self.posterior_.update(X, **rows)
        return self

    def predict(self, X: Any, return_std: bool = False, std_error: Any = None) -> Any:
        """The mean at each row; with `return_std`, also the spread of a new observation there.

        That standard deviation includes the noise, as `BayesianRidge`'s does. For the function's
        own, ask `posterior_.latent`. After a fit with `std_error` it needs the new rows' too.
        """
        if not self.__sklearn_is_fitted__():
            validation.check_is_fitted(self)
        if self._takes_as_it_is(X, reset=False):
            # jbayes looks for NaN too. If it objects, scikit-learn's message comes first.
            with contextlib.suppress(jb.InputError):
                return self._predict(X, return_std, std_error)
        return self._predict(self._inputs(X, reset=False), return_std, std_error)

    def _predict(self, X: Any, return_std: bool, std_error: Any) -> Any:
        if not return_std:
            return np.array(self.posterior_.predict_mean(X))
        prediction = self.posterior_.predict(X, std_error=_by_position(std_error))
        return np.array(prediction.mean), np.array(prediction.std)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = self.basis is None
        tags.input_tags.allow_nan = self._allows_nan
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")
