"""Helpers for tests that meet an error, do what its message says, and check the result.

Each file ends by asserting that it met every error in the part of the package that it covers.
"""

import ast
import contextlib
import pathlib
import re
import traceback

import pytest

import jbayes as jb

PACKAGE = pathlib.Path(jb.__file__).parent
_CHECKS = re.compile(r"(\w+\.)?require(_\w*memory|_room_for_results)?")
_met = set()


@contextlib.contextmanager
def refused(phrase, kind=jb.InputError):
    """Expect an error whose message holds `phrase`, which should be its advice."""
    with pytest.raises(kind, match=re.escape(phrase)) as caught:
        yield caught
    error = caught.value
    while error:  # one message may quote another
        frames = traceback.extract_tb(error.__traceback__)
        _met.update((pathlib.Path(frame.filename), frame.lineno) for frame in frames)
        error = error.__context__


def _is_error(node):
    """Whether a node raises an error, or calls a check with a message of its own."""
    if isinstance(node, ast.Raise):
        return isinstance(node.exc, ast.Call)
    if not isinstance(node, ast.Call) or not _CHECKS.fullmatch(ast.unparse(node.func)):
        return False
    return not all(isinstance(argument, ast.Name) for argument in node.args)


def raises_in(path):
    """The places in a file that raise an error with a message."""
    return list(filter(_is_error, ast.walk(ast.parse(path.read_text(encoding="utf-8")))))


def files_of(*parts):
    """The source files that some folders and files of the package stand for."""
    paths = (PACKAGE / part for part in parts)
    return [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]


def unmet(*parts):
    """Each error in these folders or files of the package that `refused` has not met."""
    return sorted(
        f"{file.relative_to(PACKAGE)}:{node.lineno}"
        for file in files_of(*parts)
        for node in raises_in(file)
        if not any((file, line) in _met for line in range(node.lineno, node.end_lineno + 1))
    )
