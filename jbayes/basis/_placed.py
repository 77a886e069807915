"""What bases share that put one shape at many centres."""

from typing import Any

import numpy as np

from jbayes._parameters.learn import as_hyperparameter, as_location, current, is_learned, with_start
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, is_traced, replace
from jbayes.basis._base import OneColumn


class Placed(OneColumn):
    """Copies of one function of (x - centre) / width. Either may be learned."""

    centres: Any
    width: Any

    def _place(self, centres: Any, width: Any) -> None:
        centres = as_location(centres, "centres", rank=1)
        places = current(centres).reshape(-1)
        spacing = (
            None if is_traced(places) or len(places) < 2 else np.ptp(places) / (len(places) - 1)
        )
        self.width = with_start(as_hyperparameter(width, "width", rank=1), "width", spacing or None)
        widths = current(self.width)
        if len(places) == 0 or widths.shape not in ((), places.shape):
            raise InputError(
                f"{type(self).__name__} has {len(places)} centres and {widths.size} widths; it "
                "needs at least one centre, and one width for all or one for each."
            )
        learned = is_learned(centres)
        self.centres = replace(centres, initial=places, unit=widths.mean()) if learned else places

    @property
    def size(self) -> int:
        return (self.centres.initial if is_learned(self.centres) else self.centres).shape[-1]

    @property
    def is_level(self) -> bool:
        return True

    def _distance(self, X: Array) -> Array:
        """(x - centre) / width, of shape (size, n)."""
        return (X[None, :, self.index] - self.centres[:, None]) * (1 / self.width).reshape(-1, 1)
