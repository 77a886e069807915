"""Runs a contender's settings in a fresh process, for `processes.run`.

Arguments: a module of `contenders`, the folder, the time of launch, the number of folds, then each
setting as JSON. For each setting it writes the pointwise scores of all folds, and then the wall and
CPU seconds of starting Python, importing, and fitting and predicting the first fold.
"""

import importlib
import json
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.quality.scores import pointwise


def _clocks() -> np.ndarray:
    return np.array([time.time(), time.process_time()])


def _read(path: Path) -> tuple[Any, np.ndarray]:
    """X and y. X is a frame if the file is CSV."""
    if path.exists():
        rows = np.loadtxt(path, ndmin=2)
        return rows[:, :-1], rows[:, -1]
    import pandas as pd

    table = pd.read_csv(f"{path}.csv")
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy()


def _fold(
    predict: Callable[..., Any], setting: dict[str, Any], stem: Path
) -> tuple[np.ndarray, np.ndarray]:
    before = _clocks()
    (X, y), (new, truth) = (_read(stem.with_suffix(part)) for part in (".train", ".test"))
    found = predict(X, y, new, **setting)
    np.asarray(found.mean), np.asarray(found.variance)  # waits for lazy or asynchronous work
    times = _clocks() - before
    return pointwise(found, truth), times


def main(module: str, folder: str, launched: str, folds: str, *settings: str) -> None:
    contender = importlib.import_module(f"bench.quality.contenders.{module}")
    starting = _clocks() - [float(launched), 0]
    Path(folder, "version").write_text(contender.VERSION)
    stems = [Path(folder, str(fold)) for fold in range(int(folds))]
    for index, setting in enumerate(map(json.loads, settings)):
        try:
            points, times = zip(*(_fold(contender.predict, setting, s) for s in stems), strict=True)
        except Exception:
            traceback.print_exc()
            continue
        np.savetxt(Path(folder, f"{index}.points"), np.concatenate(points))
        np.savetxt(Path(folder, f"{index}.times"), starting + times[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
