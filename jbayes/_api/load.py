"""Opening a saved model."""

from typing import Any

from jbayes._api.posterior import Posterior
from jbayes._api.statistics import Statistics
from jbayes._runtime.precision import in_float64
from jbayes._saving.archive import FilePath
from jbayes._saving.document import SavedPosterior, read


@in_float64
def load(path: FilePath, custom: Any = None) -> Any:
    """The `Posterior` or `Statistics` that `save` wrote, in this release or any earlier one.

    No code in the file is run, since it holds none. A file that is truncated, foreign, too new or
    inconsistent raises `jb.InputError`.

    Args:
        path: The file.
        custom: The code that a model needs: the function of a `Custom` basis, an instance of your
            own basis or prior, or a list of those in any order. Their arrays, learned or not, come
            from the file. Code that gives other values than it did at saving is refused.
    """
    saved = read(path, custom)
    return Posterior(*saved) if isinstance(saved, SavedPosterior) else Statistics(*saved)
