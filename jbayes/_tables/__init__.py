"""Columns of numbers and labels, read from arrays and frames."""
