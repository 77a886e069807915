"""Optional packages, imported on use."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or say which of jbayes's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which jbayes's {extra} extra brings. In a "
            f'clone of jbayes, run pip install ".[{extra}]".'
        ) from error
