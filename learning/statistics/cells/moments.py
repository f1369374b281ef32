"""Means and standard deviations on shares, from exact sums."""

from typing import NamedTuple

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops, precise
from ....sharing.ops import Array
from .bits import raised

MAX_VALUE = 4.2
"""The values must be scaled to lie within this."""
VALUE_BITS = 20

_MAX_ROOT = 2.0**12
_MAX_SQUARES = 2.0**28
_BITS = 28


def power_sums(values: Array, groups: Array) -> Array:
    """Return the sums of a block's [rows, n] values and of their squares in each group, as limbs of [2, n, groups].

    `groups` are `whole` bits.
    """
    rows = values.shape[0]
    values = precise.rounded(values, VALUE_BITS)
    squares = precise.product(values, values, MAX_VALUE**2)
    sums = [precise.matmul(each.mT, groups, rows * MAX_VALUE**2)[None] for each in (values, squares)]
    return precise.to_limbs(ops.concatenate(sums, axis=0))


class Moments(NamedTuple):
    """With 28 fractional bits. Both are 0 where there is no row."""

    mean: Array
    sd: Array


def moments_of(limbs: Array, counts: Array) -> Moments:
    """Return the moments from `power_sums`. They lose no digits if the mean is within a few deviations of zero."""
    totals = precise.from_limbs(limbs, _MAX_SQUARES)
    sums, squares = totals[0], totals[1]
    rows = ops.known_within(raised(counts, 1), MAX_ROWS)
    degrees = ops.known_within(raised(counts - 1, 1), MAX_ROWS)
    root, root_of_degrees = (precise.sqrt(each, MAX_ROWS, 24) for each in (rows, degrees))
    # Its square is what the mean takes off the sum of squares.
    shift = precise.quotient(sums, root, 0.5, _MAX_ROOT, _MAX_ROOT * 4, 16)
    around_mean = precise.rounded(squares - precise.product(shift, shift, _MAX_SQUARES), _BITS)
    is_positive = ops.negative(-around_mean, 2.0**-_BITS)
    length = precise.sqrt(precise.product(around_mean, is_positive, _MAX_SQUARES), _MAX_SQUARES, _BITS)
    return Moments(
        precise.quotient(sums, rows, 1, MAX_ROWS, MAX_VALUE, _BITS),
        precise.quotient(length, root_of_degrees, 0.5, _MAX_ROOT, 2 * MAX_VALUE, _BITS),
    )
