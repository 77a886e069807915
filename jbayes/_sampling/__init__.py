"""Draws of the hyperparameters of a regression model."""

from jbayes._sampling.front import sample

__all__ = ["sample"]
