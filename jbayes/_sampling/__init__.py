"""Draws of the hyperparameters of a regression model."""
