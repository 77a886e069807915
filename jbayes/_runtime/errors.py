"""The ways in which a call can fail, one class for each remedy."""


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
