"""Models with a `Lattice` under its `Markov` prior."""

from jbayes._models.rough.fit import fit_rough
from jbayes._models.rough.specify import is_rough, specify_rough

__all__ = ["fit_rough", "is_rough", "specify_rough"]
