"""Numbers that fill a whole word, for sums whose terms differ by fifteen powers of ten.

A stored number has 43 bits. But moving rows, adding them up and multiplying them by bits are exact on any word. So a
wide number may pass through those steps as it is, under a bound that is only nominal.
"""

import math

import numpy as np

from ....sharing import precise
from ....sharing.ops import Array
from ....sharing.ring import PRECISION
from .columns import MAX_SUM

NARROW_BITS = 30
"""The words of a narrow factor are at most a little above 2 to this power. Those of a wide one are below 2^60."""

_FLOAT_BITS = 64  # as floats, wide numbers are scaled down, so that their sums pass the range check of stored ones


def stored(x: Array, bits: int) -> Array:
    """Return x with this many fractional bits, in a form that only `loaded` and the steps above may take."""
    if isinstance(x, np.ndarray):
        return precise.shifted(x, bits - _FLOAT_BITS)
    return precise.fine(precise.shifted(_at(x, bits), bits - PRECISION), 0, MAX_SUM)


def loaded(words: Array, bits: int, bound: float) -> Array:
    """Return what was `stored`, or a sum of such. The caller vouches for its bound."""
    if isinstance(words, np.ndarray):
        return precise.shifted(words, _FLOAT_BITS - bits)
    x = words.shifted(PRECISION - bits)
    x.bound = bound
    return x


def product(wide: Array, narrow: Array, bits: int, bound: float) -> Array:
    """Multiply, and round to `bits`. Only the result need fit a word, since the wide factor is taken in two halves."""
    if isinstance(wide, np.ndarray) or isinstance(narrow, np.ndarray):
        return wide * narrow
    high = wide.shifted(-NARROW_BITS).rounded_to(wide.scale)
    low = precise.fine(wide - high.shifted(NARROW_BITS), 0, math.ldexp(1, NARROW_BITS - wide.scale))
    of_low = precise.product(low, narrow)
    of_high = precise.shifted(precise.product(high, narrow), NARROW_BITS)
    return precise.fine(
        _at(precise.fine(of_high, 0, bound), bits) + _at(precise.fine(of_low, 0, bound), bits), 0, bound
    )


def _at(x: Array, bits: int) -> Array:
    return precise.at_bits(precise.rounded(x, bits), bits)
