"""Saved models. docs/saving.md defines the format.

A file holds meanings: constructor arguments, hyperparameters and sufficient statistics. Every
later release must read it, so each record is written out by hand, never from the fields of a class.
When a class changes, change these functions, and leave the records as they are.
"""

from jbayes._models.saving.document import load, save

__all__ = ["load", "save"]
