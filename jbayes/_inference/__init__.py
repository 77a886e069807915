"""Searches over hyperparameters, for any model that can score them."""
