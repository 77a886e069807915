"""Precision, compilation, padding, chunks, devices and errors."""
