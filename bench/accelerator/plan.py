"""Which kernels run, at what sizes, and in what order."""

import itertools
from typing import NamedTuple

from bench.accelerator import batches, fitting, predicting
from bench.accelerator.kernel import TOLERANCE, Kernel
from bench.accelerator.peers import on_grid
from jbayes._runtime.device import on_cpu


class Sizes(NamedTuple):
    """Each tuple is a line of the plot, largest first. Rows are multiples of `problems.ROWS`."""

    m: tuple[int, ...]  # sines along an axis; grids take the most
    m_at_points: int
    rows: tuple[int, ...]
    host_rows: int
    sides: tuple[int, ...]
    points: tuple[int, ...]
    custom: tuple[int, ...]
    custom_rows: int
    fits: tuple[int, ...]
    chains: tuple[int, ...]


QUICK = Sizes(
    m=(32, 16),
    m_at_points=32,
    rows=(10**6, 10**5),
    host_rows=10**6,
    sides=(2048, 512),
    points=(10**6, 10**5),
    custom=(1024, 256),
    custom_rows=20_000,
    fits=(256, 16),
    chains=(4,),
)
CPU = Sizes(
    m=(48, 32, 16),
    m_at_points=32,
    rows=(10**7, 10**6, 10**5),
    host_rows=10**7,
    sides=(8192, 2048, 512),
    points=(10**7, 10**6, 10**5),
    custom=(2048, 1024, 256),
    custom_rows=40_000,
    fits=(4096, 256, 16),
    chains=(16, 4),
)
ACCELERATOR = Sizes(
    m=(64, 32, 16),
    m_at_points=32,
    rows=(10**8, 10**7, 10**5),
    host_rows=10**7,
    sides=(16384, 4096, 1024),
    points=(10**8, 10**6, 10**4),
    custom=(4096, 1024, 256),
    custom_rows=500_000,
    fits=(16384, 256),
    chains=(64, 4),
)


def _lines(sizes: Sizes, *, peers: bool) -> list[list[Kernel]]:
    m, few, rows = sizes.m[0], sizes.m_at_points, sizes.custom_rows
    grids, customs = (
        [[predicting.grid(side, m, p) for side in sizes.sides] for p in TOLERANCE],
        [[predicting.general_variance(rows, M, p) for M in sizes.custom] for p in TOLERANCE],
    )
    return [
        grids[0],
        [fitting.statistics(count, few) for count in sizes.rows],
        [fitting.fit(m) for m in sizes.m],
        [fitting.general_gram(rows, M) for M in sizes.custom],
        customs[0],
        *([peer] for peer in on_grid(sizes.sides[0], m) if peers),
        grids[1],
        customs[1],
        *([predicting.points(count, few, p) for count in sizes.points] for p in TOLERANCE),
        [fitting.statistics(sizes.host_rows, few, from_host=True)],
        [fitting.gradient(m) for m in sizes.m],
        [batches.fits(count) for count in sizes.fits],
        [batches.nuts(chains) for chains in sizes.chains],
    ]


def arrange(sizes: Sizes, *, peers: bool) -> dict[str, Kernel]:
    """The kernels by name. Every line's largest size comes early, in case time runs out."""
    # Other kernels need posteriors, and would compile the factorisation before it was timed.
    first = [fitting.factorisation(m) for m in sizes.m]
    rounds = itertools.zip_longest(*_lines(sizes, peers=peers))
    return {kernel.name: kernel for kernel in itertools.chain(first, *rounds) if kernel}


def kernels(*, quick: bool, peers: bool) -> dict[str, Kernel]:
    """The kernels for the default device."""
    return arrange(QUICK if quick else CPU if on_cpu() else ACCELERATOR, peers=peers)
