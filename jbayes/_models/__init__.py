"""The drivers of a fit."""
