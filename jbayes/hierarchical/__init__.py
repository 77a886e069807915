"""Groups that borrow strength from one another, with their effects integrated out exactly."""

from jbayes.hierarchical._binomial import Binomial
from jbayes.hierarchical._normal import Normal
from jbayes.hierarchical._regression import Regression
from jbayes.hierarchical._results import Draws, Fit

__all__ = ["Binomial", "Draws", "Fit", "Normal", "Regression"]
