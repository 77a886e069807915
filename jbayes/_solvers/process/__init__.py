"""Solvers that work with the covariance of the rows, which suits few of them."""
