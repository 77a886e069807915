"""The default model: fit, check the basis against what was learned, enlarge it, and fit again."""

from jbayes._auto.loop import fit_auto, fit_best

__all__ = ["fit_auto", "fit_best"]
