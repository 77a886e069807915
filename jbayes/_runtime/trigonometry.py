"""Sines of many multiples of one angle, at the speed of arithmetic.

XLA's float64 sine is scalar code on some CPU releases. With the angle in half turns the range
reduction is exact, and what remains is a polynomial that vectorises.
"""

import math

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, in_trace

# Taylor coefficients of sin(πr) / r in r². The first one left out is below 2e-18 for |r| ≤ ½.
_SERIES = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def _near_zero(r: Array) -> Array:
    square = r * r
    fourth = square * square
    # Two interleaved Horner chains halve the latency, which is what limits a CPU here.
    even, odd = _SERIES[10], _SERIES[9]
    for coefficient in _SERIES[8:0:-2]:
        even = even * fourth + coefficient
    for coefficient in _SERIES[7::-2]:
        odd = odd * fourth + coefficient
    return r * (_SERIES[0] + square * (odd + square * even))


def sin_pi(t: Array) -> Array:
    """sin(πt)."""
    r = t - 2 * xp.floor(0.5 * t + 0.5)
    r = xp.where(r > 0.5, 1 - r, xp.where(r < -0.5, -1 - r, r))
    return _near_zero(r) if in_trace() else np.sin(np.pi * r)
