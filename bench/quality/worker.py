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


def _fold(
    predict: Callable[..., Any], setting: dict[str, Any], stem: Path
) -> tuple[np.ndarray, np.ndarray]:
    before = _clocks()
    train, test = (np.loadtxt(stem.with_suffix(part), ndmin=2) for part in (".train", ".test"))
    found = predict(train[:, :-1], train[:, -1], test[:, :-1], **setting)
    np.asarray(found.mean), np.asarray(found.variance)  # waits for lazy or asynchronous work
    times = _clocks() - before
    return pointwise(found, test[:, -1]), times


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
