"""The operations and bytes that each algorithm needs, for M = m × m features in two columns.

Counts are the least that the algorithm could do: a triangle or a symmetric product counts only its
own half, and features, guards and temporary arrays count nothing.
"""

from typing import NamedTuple


class Work(NamedTuple):
    """A multiply-add is two operations."""

    operations: float
    read: float  # bytes
    written: float
    as_full_products: float | None = None  # the operations, if zeros and symmetry were not skipped
    is_floor: bool = False  # the data decides how many steps there are, and this counts the fewest


def _folded(m: int) -> int:
    """The operations for a point: a form in the 2m - 1 products of sines, and one in the sines."""
    return 2 * (2 * m - 1) ** 2 + 2 * m**2


def statistics(rows: int, m: int) -> Work:
    """The sums of the products of sines, and of the sines times y."""
    return Work(rows * _folded(m), 24 * rows, 8 * m**4)


def points(count: int, m: int, width: int) -> Work:
    """Mean and variance at scattered points, in floats of `width` bytes."""
    return Work(count * _folded(m), 16 * count + 8 * m**4, 2 * width * count)


def grid(side: int, m: int, width: int) -> Work:
    """Both forms are reduced once for each line, which leaves two inner products for a cell."""
    cells = side**2
    return Work(side * _folded(m) + cells * 2 * (3 * m - 1), 8 * m**4, 2 * width * cells)


def general_gram(rows: int, size: int) -> Work:
    """A triangle of ΦᵀΦ, and Φᵀy."""
    triangle, rest = rows * size * (size + 1), 2 * rows * size
    return Work(triangle + rest, 24 * rows, 8 * size**2, 2 * rows * size**2 + rest)


def general_variance(count: int, size: int, width: int) -> Work:
    """A triangular factor times φ, its squared norm, and the mean."""
    triangle, rest = count * size * (size + 1), 4 * count * size
    return Work(
        triangle + rest, 16 * count + 4 * size**2, 2 * width * count, 2 * count * size**2 + rest
    )


def factorisation(size: int) -> Work:
    """A Cholesky factor, its inverse W, and WᵀW: a third of M³ each."""
    return Work(size**3, 8 * size**2, 16 * size**2)


def gradient(size: int) -> Work:
    """A Cholesky factor and its inverse."""
    return Work(2 * size**3 / 3, 8 * size**2, 40)


def fit(size: int) -> Work:
    """One gradient, and then the posterior."""
    last = factorisation(size)
    return last._replace(operations=last.operations + gradient(size).operations, is_floor=True)


def batch(count: int, rows: int, size: int) -> Work:
    """The Gram matrix and the fit of each series, which gives three numbers."""
    each = general_gram(rows, size).operations + fit(size).operations
    return Work(count * each, 16 * count * rows, 24 * count, is_floor=True)


def sampling(draws: int, rows: int, size: int) -> Work:
    """One gradient for each kept draw."""
    return Work(draws * gradient(size).operations, 16 * rows, 8 * draws * (size + 2), is_floor=True)
