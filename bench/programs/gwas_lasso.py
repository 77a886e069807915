"""One lasso fit by adelie or skglm: `python gwas_lasso.py PEER FOLDER RATE GOAL`.

FOLDER holds calls.npy, as (snps, people), and y.npy. The matrix is standardised beforehand, and
that is not timed. Each matrix type, solver, number of threads and tolerance is tried, and the
fastest that comes within 1e-6 of the objective GOAL wins. Prints its objective, then its seconds
for each fit.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

Fit = Callable[[float], tuple[float, np.ndarray]]
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-9)
REPEATS, SLOW = 7, 1.0  # a setting that takes more seconds than that is timed once

peer, folder, (rate, goal) = sys.argv[1], Path(sys.argv[2]), map(float, sys.argv[3:])
calls, y = np.load(folder / "calls.npy"), np.load(folder / "y.npy")
people, binary = len(y), len(np.unique(y)) == 2
mean = calls.mean(axis=1)
std = np.sqrt(np.einsum("ij,ij->i", calls, calls, dtype=np.int32) / people - mean**2)


def standardised(dtype: type) -> np.ndarray:
    matrix = calls.astype(dtype)
    matrix -= mean[:, None].astype(dtype)
    matrix /= std[:, None].astype(dtype)
    return matrix.T


def objective(intercept: float, effects: np.ndarray) -> float:
    used = np.flatnonzero(effects)
    predictor = intercept + effects[used] / std[used] @ (calls[used] - mean[used, None])
    if binary:
        return y @ predictor - np.logaddexp(0, predictor).sum() - rate * abs(effects).sum()
    return -0.5 * ((y - predictor) ** 2).sum() - rate * abs(effects).sum()


def adelie_fits() -> Iterator[tuple[str, Fit]]:
    import adelie

    def fit(matrix: object, dtype: type, threads: int, sparse: bool) -> Fit:
        family = adelie.glm.binomial if binary else adelie.glm.gaussian

        def run(tolerance: float) -> tuple[float, np.ndarray]:
            state = adelie.grpnet(
                matrix,
                family(y.astype(dtype), dtype=dtype),
                penalty=std if sparse else None,
                lmda_path=np.array([rate / people], dtype),
                tol=tolerance,
                irls_tol=tolerance,
                n_threads=threads,
                early_exit=False,
                progress_bar=False,
            )
            intercept, effects = state.intercepts[-1], state.betas[-1].toarray()[0]
            return (intercept + effects @ mean, effects * std) if sparse else (intercept, effects)

        return run

    packed = adelie.io.snp_unphased(str(folder / "calls.snpdat"))
    packed.write(calls.T, n_threads=2)
    yield "SNP matrix", fit(adelie.matrix.snp_unphased(packed, n_threads=2), np.float64, 2, True)
    for dtype in (np.float32, np.float64):
        matrix = standardised(dtype)
        for threads in (1, 2):
            wrapped = adelie.matrix.dense(matrix, n_threads=threads)
            yield f"{dtype.__name__}, {threads} thread(s)", fit(wrapped, dtype, threads, False)


def skglm_fits() -> Iterator[tuple[str, Fit]]:
    from skglm import datafits, penalties, solvers

    class Logistic(datafits.Logistic):
        def get_spec(self) -> tuple:
            return ()  # skglm's own gives None, which it cannot convert to float32

    def fit(matrix: np.ndarray, solver: type) -> Fit:
        target = (2 * y - 1 if binary else y).astype(matrix.dtype)

        def run(tolerance: float) -> tuple[float, np.ndarray]:
            datafit = Logistic() if binary else datafits.Quadratic()
            start = np.zeros(len(calls) + 1, matrix.dtype), np.zeros(people, matrix.dtype)
            weights = solver(tol=tolerance, fit_intercept=True).solve(
                matrix, target, datafit, penalties.L1(rate / people), *start
            )[0]
            return weights[-1], weights[:-1]

        return run

    yield "float32, AndersonCD", fit(standardised(np.float32), solvers.AndersonCD)
    # ProxNewton does not compile for float32.
    yield "float64, ProxNewton", fit(standardised(np.float64), solvers.ProxNewton)


def timed(fit: Fit, tolerance: float) -> float:
    start = time.perf_counter()
    fit(tolerance)
    return time.perf_counter() - start


def main() -> None:
    results = []
    for name, fit in adelie_fits() if peer == "adelie" else skglm_fits():
        for tolerance in TOLERANCES:
            value = objective(*fit(tolerance))
            if reached := value >= goal - 1e-6 * abs(goal):
                break
        seconds = [timed(fit, tolerance)]
        seconds += [timed(fit, tolerance) for _ in range(REPEATS - 1) if seconds[0] < SLOW]
        print(f"    {name}, tolerance {tolerance:g}: {np.median(seconds):.3f} s", file=sys.stderr)
        results.append((not reached, np.median(seconds), value, *seconds))
    print(*min(results)[2:])


if __name__ == "__main__":
    main()
