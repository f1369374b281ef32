"""Limits each row's contribution, without a square root or a division.

The contribution's squared length is compared with a few edges. The verdicts pick a factor that would bring the longest
vector below the next edge to the limit, so it is never too large. Beyond the last edge the factor is 0.
"""

import numpy as np

from ....sharing import ops
from ....sharing.ops import Array
from .rows import LAST_PLACE, Row

LIFT = 256
"""The factors are whole multiples of one over this, so that applying one rounds nothing."""
EDGES = np.array([1, 1.15, 1.35, 1.6, 2, 2.7, 4, 8, 32])
"""In units of the limit."""
MAX_SQUARED_NORM = 2048.0
"""The range check on a model's vectors. It can fail, but only on values that have their noise."""
MAX_NORM = (3 * MAX_SQUARED_NORM) ** 0.5 + 1
"""No longer vector passes that check."""

_FACTORS = np.floor(LIFT / EDGES).astype(np.int64)
_DROPS = _FACTORS - np.r_[_FACTORS[1:], 0]


def lifted_factors(squared_lengths: Array, limit: float, row: Row) -> Array:
    """Return `LIFT` times each row's weight and clipping factor, as [rows, 1]."""
    is_below = ops.negative(squared_lengths + 2 * LAST_PLACE - np.square(limit * EDGES))
    return row.weighted(ops.known_within((is_below * _DROPS).sum(-1, keepdims=True), LIFT))


def checked_vectors(vectors: Array) -> Array:
    """Return a model's vectors, which lie along the last axis, after checking that none is longer than `MAX_NORM`."""
    vectors = ops.within(vectors, 64)
    ops.within(ops.squared_length(vectors), MAX_SQUARED_NORM)
    return ops.known_within(vectors, MAX_NORM)
