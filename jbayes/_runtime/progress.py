"""A progress bar that appears only when work turns out to be long."""

from typing import Any

# Seconds of silence before the bar is drawn.
_PATIENCE = 2.0


def progress_bar(task: str, **options: Any) -> Any:
    """A tqdm bar on standard error, which `TQDM_DISABLE=1` in the environment silences."""
    from tqdm import tqdm

    return tqdm(desc=f"jbayes: {task}", leave=False, **{"delay": _PATIENCE, **options})
