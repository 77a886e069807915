"""Helpers for tests that meet an error, do what its message says, and check the result.

Each file ends by asserting that it met every `raise` in the part of the package that it covers.
"""

import ast
import contextlib
import pathlib
import re
import traceback

import pytest

import jbayes as jb

PACKAGE = pathlib.Path(jb.__file__).parent
_met = set()


@contextlib.contextmanager
def refused(phrase, kind=jb.InputError):
    """Expect an error whose message holds `phrase`, which should be its advice."""
    with pytest.raises(kind, match=re.escape(phrase)) as caught:
        yield caught
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    _met.add((pathlib.Path(last.filename), last.lineno))


def raises_in(path):
    """The statements of a file that raise an error with a message."""
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return [n for n in nodes if isinstance(n, ast.Raise) and isinstance(n.exc, ast.Call)]


def files_of(*parts):
    """The source files that some folders and files of the package stand for."""
    paths = (PACKAGE / part for part in parts)
    return [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]


def unmet(*parts):
    """Each `raise` in these folders or files of the package that `refused` has not met."""
    return sorted(
        f"{file.relative_to(PACKAGE)}:{node.lineno}"
        for file in files_of(*parts)
        for node in raises_in(file)
        if not any((file, line) in _met for line in range(node.lineno, node.end_lineno + 1))
    )
