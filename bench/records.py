"""Result files, and what they say of the machine."""

import importlib.metadata
import json
import os
import platform
from pathlib import Path
from typing import Any

_PACKAGES = ("jax", "numpy", "scikit-learn", "scipy", "nvidia-cublas", "nvidia-cusolver")


def duration(seconds: float) -> str:
    """A time to three digits."""
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    if seconds < 0.9995e-3:
        return f"{1e6 * seconds:.3g} µs"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def host() -> dict[str, Any]:
    """The system, and the versions of the packages that decide speed."""
    installed = {
        found.name: found.version
        for found in importlib.metadata.distributions()
        if (found.name or "").startswith(_PACKAGES)
    }
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "packages": dict(sorted(installed.items())),
    }


def load(path: Path) -> dict[str, Any]:
    """What `save` wrote."""
    return json.loads(path.read_text())


def save(path: Path, record: dict[str, Any]) -> None:
    """Write a record whole or not at all. Runs on one machine gather their cases in one file."""
    earlier = load(path) if path.exists() else {}
    kept = earlier["cases"] if earlier.get("machine") == record["machine"] else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(record | {"cases": kept | record["cases"]}, indent=1) + "\n")
    draft.replace(path)
