"""Mean and variance on a grid in PyTorch and in GPyTorch: `torch_grid.py PROBLEM.npz DEVICE`.

Each peer is timed on a part of the grid, in each of its settings and chunk sizes, and the best time
is scaled to the whole. Its report goes beside the problem, as JSON.
"""

import contextlib
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

# From the flat positions of some cells to their means and variances.
Predictor = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
Problem = dict[str, torch.Tensor]

_CHUNKS = {"cuda": (1 << 13, 1 << 15, 1 << 17, 1 << 19), "cpu": (1 << 10, 1 << 12, 1 << 14)}
_CHUNKS_IN_PART = 2
# GPyTorch takes points in the outermost cells of its grid one by one, so these leave room.
_BOUNDS = -0.03, 1.03


def dense(problem: Problem) -> Iterator[tuple[str, Predictor]]:
    """‖Wφ‖² by one matrix product for each chunk, from a table of the sines along an axis."""
    sines = problem["sines"]

    def predict(cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        first, second = sines[cells // len(sines)], sines[cells % len(sines)]
        design = (first[:, :, None] * second[:, None, :]).flatten(1)
        norms = torch.linalg.vector_norm(design @ problem["root"].T, dim=1)
        return design @ problem["weights"], norms**2 + problem["noise"]

    yield "float64", predict


def _interpolating_model(problem: Problem) -> Any:
    import gpytorch

    kernels, truth, size = gpytorch.kernels, problem["truth"], problem["sines"].shape[1]

    class Model(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(problem["X"], problem["y"], gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = kernels.GridInterpolationKernel(
                kernels.MaternKernel(2.5, ard_num_dims=2), size, grid_bounds=[_BOUNDS] * 2
            )

        def forward(self, X: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(X.new_zeros(len(X)), self.kernel(X))

    model = Model().to(truth.device, torch.float64)
    model.kernel.base_kernel.lengthscale = truth[:2]  # the true variance is 1
    model.likelihood.noise = truth[3]
    return model.eval()


def interpolated(problem: Problem) -> Iterator[tuple[str, Predictor]]:
    """KISS-GP with LOVE's caches. `fast_pred_samples` caches the prior's share of them too."""
    from gpytorch import settings

    model, side = _interpolating_model(problem), len(problem["sines"])

    def predict(cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = model(torch.stack([cells // side, cells % side], dim=1).double() / (side - 1))
        return found.mean, found.variance + problem["truth"][3]

    with settings.debug(False), settings.fast_pred_var():
        yield "fast_pred_var", predict
        with settings.fast_pred_samples():
            yield "fast_pred_var, fast_pred_samples", predict


def _seconds(predict: Predictor, chunks: tuple[torch.Tensor, ...]) -> float:
    wait = torch.cuda.synchronize if chunks[0].is_cuda else lambda: None
    wait()
    start = time.perf_counter()
    for chunk in chunks:
        predict(chunk)
    wait()
    return time.perf_counter() - start


def _attempts(predict: Predictor, cells: int, device: torch.device) -> Iterator[dict[str, Any]]:
    """The time for the whole grid at each chunk size that fits in memory."""
    last = float("inf")
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        for size in _CHUNKS[device.type]:
            part = min(_CHUNKS_IN_PART * size, cells)
            chunks = torch.arange(part, device=device).split(size)
            _seconds(predict, chunks[:1])
            seconds = statistics.median(_seconds(predict, chunks) for _ in range(3))
            yield {"run": seconds * cells / part, "chunk": size, "timed_cells": part}
            if seconds > 0.1 and seconds / part > 0.95 * last:  # larger chunks no longer help
                break
            last = seconds / part
    torch.cuda.empty_cache()


def measure(settings: Iterator[tuple[str, Predictor]], problem: Problem) -> dict[str, Any]:
    """The fastest attempt, with its answers at the places that are checked."""
    attempts, answers, places = [], {}, problem["places"]
    for name, predict in settings:
        answers[name] = torch.stack(predict(places)).tolist()  # this also fills any cache
        found = _attempts(predict, len(problem["sines"]) ** 2, places.device)
        attempts += [attempt | {"setting": name} for attempt in found]
    best = min(attempts, key=lambda attempt: attempt["run"])
    return best | {"attempts": attempts, "moments": answers[best["setting"]]}


def main(path: Path, device: str) -> None:
    usable = device == "cpu" or torch.cuda.is_available()
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    for name, peer in {"dense-pytorch": dense, "gpytorch": interpolated}.items():
        report: dict[str, Any] = {"unavailable": "this build of PyTorch sees no GPU"}
        try:
            if usable:
                problem = {k: torch.as_tensor(v, device=device) for k, v in np.load(path).items()}
                report = measure(peer(problem), problem)
        except ModuleNotFoundError as error:
            report = {"unavailable": str(error)}
        except Exception:
            traceback.print_exc()
            continue
        loaded = [sys.modules[k] for k in ("torch", "gpytorch") if k in sys.modules]
        report["versions"] = {module.__name__: module.__version__ for module in loaded}
        path.with_name(f"{name}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
