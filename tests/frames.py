"""Polars, imported on use, so that the other tests of a file run where it is not installed."""

import pytest


def polars():
    return pytest.importorskip("polars")
