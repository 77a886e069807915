"""Hyperparameters: how they are given, transformed for a search, and given hyperpriors."""
