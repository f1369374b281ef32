"""Solves a symmetric system A x = g as x = W (W.mT g), for a matrix W with W.mT A W = I. It works on floats too.

W comes from the iteration of Newton and Schulz, scaled, which has only matrix products. With every eigenvalue of M
between `low` and `high`, and starting from M = A and W = I,

    T = k I - M          M = T.mT M T          W = W T

shrinks the large eigenvalues beside the small ones, until M is a multiple of the identity. The two limits are public,
so the number of iterations does not depend on the data. M and W take the very same rounded T. So T needs few bits,
which leaves 40 for the other two.
"""

import math
from collections.abc import Iterator

import numpy as np

from . import precise
from .precise import Array

BITS = 16
"""The fractional bits of W."""

_MARGIN = 0.9  # keeps the image of the largest eigenvalue off zero
_EVENNESS = 0.999
_MATRIX_BITS = 40
_FACTOR_BITS = 18


def iteration_plan(low: float, high: float, evenness: float) -> Iterator[tuple[float, float]]:
    """Yield each iteration's 1 / k, and the limit on the eigenvalues after it if T is divided by k.

    It ends once the smallest eigenvalue is `evenness` times the largest.
    """
    while low < evenness * high:
        # This gives both ends of the range the same image.
        slope = min(_MARGIN, 1 / (1 + math.sqrt(low / high) + low / high)) / high
        low = min(value * (1 - slope * value) * (1 - slope * value) for value in (low, high))
        high = 4 / (27 * slope)
        yield slope, high


def inverse_root(matrix: Array, low: float, high: float) -> Array:
    """Return W, with W.mT @ matrix @ W within 1e-3 of the identity, for eigenvalues from `low` to `high`.

    One from 0 up to `low` is whitened only in part, and W stays within 4 / sqrt(low). None may be negative or above
    `high`, which is at most 2^34 times `low`.
    """
    identity = np.eye(matrix.shape[-1])
    plan = list(iteration_plan(low, high, _EVENNESS))
    # M is held times `gain`, and W times `basis_gain`. Free shifts keep both just below 1.
    shift = -_bits_of(high)
    gain = 2.0**shift
    exact = precise.shifted(matrix, shift)
    factors = []
    basis_gain = 1.0
    for slope, next_high in plan:
        k = gain / slope
        factor = precise.shifted(k * identity - precise.rounded(exact, _FACTOR_BITS), -_bits_of(k))
        size, _ = math.frexp(k)
        factors.append((factor, size))
        half = precise.matmul(precise.rounded(exact, _MATRIX_BITS), factor, 1)
        gain *= size * size
        shift = -_bits_of(gain * next_high)
        gain *= 2.0**shift
        exact = precise.matmul(factor.mT, precise.rounded(half, _MATRIX_BITS), 2.0**-shift)
        exact = precise.shifted(exact, shift)
        basis_gain *= size

    level = plan[-1][1] * (1 + _EVENNESS) / 2
    correction, exponent = math.frexp(1 / (basis_gain * math.sqrt(level)))
    (first, bound), *others = factors
    basis = precise.times(first, correction, _FACTOR_BITS)
    for factor, size in others:
        shift = -_bits_of(bound)
        bound *= 2.0**shift * size
        exponent -= shift
        basis = precise.matmul(precise.rounded(precise.shifted(basis, shift), _MATRIX_BITS), factor, bound)
    return precise.fine(precise.rounded(precise.shifted(basis, exponent), BITS), 0, 4 / math.sqrt(low))


def _bits_of(value: float) -> int:
    """Return the exponent of the lowest power of two above a value."""
    return math.frexp(value)[1]
