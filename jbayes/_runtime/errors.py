"""The ways in which a call can fail, one class for each remedy."""

import inspect
import os
import warnings

import equinox


class InputError(ValueError):
    """An argument is unusable as given. Correct it."""


class SingularError(ValueError):
    """The data does not determine the model. Remove features, or give them a proper prior."""


class PrecisionError(ValueError):
    """The answer would lose digits. The message names the setting that keeps them."""


class ConvergenceWarning(UserWarning):
    """The search for hyperparameters stopped short of an optimum."""


class ResolutionWarning(UserWarning):
    """The data has detail finer than the largest basis that the default model will build."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that led here."""
    packages = map(os.path.dirname, (os.path.dirname(__file__), equinox.__file__))
    ours = tuple(package + os.sep for package in packages)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
