"""Precision, chunking, distributions and errors: what every other layer stands on."""
