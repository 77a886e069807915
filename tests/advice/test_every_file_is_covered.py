"""No source file has errors whose advice goes untried."""

import importlib
import pathlib

from advice import PACKAGE, files_of, raises_in


def covered_by(test_file):
    return files_of(*importlib.import_module(test_file.stem).COVERS)


def test_every_file_with_an_error_is_in_some_covers():
    tests = pathlib.Path(__file__).parent.glob("test_advice_*.py")
    covered = {file for test_file in tests for file in covered_by(test_file)}
    left = (file for file in files_of(".") if file not in covered and raises_in(file))
    assert sorted(str(file.relative_to(PACKAGE)) for file in left) == []
