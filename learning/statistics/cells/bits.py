"""Logic on secret counts and bits. Each function works on floats too."""

import numpy as np

from ....sharing import ops, precise
from ....sharing.ops import Array


def at_least(counts: Array, edge: float) -> Array:
    """Return 1 where a whole number is `edge` or more."""
    return ops.negative((edge - 0.5) - counts, 0.25)


def any_of(bits: Array, axis: int | tuple[int, ...]) -> Array:
    """Return whether a bit is set along an axis, which is kept."""
    return at_least(bits.sum(axis, keepdims=True), 1)


def either(one: Array, other: Array) -> Array:
    return bit(1 - (1 - one) * (1 - other))


def bit(values: Array) -> Array:
    """Return values that are known to be 0 or 1, so that products with them need no range check."""
    return ops.known_within(values, 1)


def whole(values: Array, bound: float) -> Array:
    """Return stored whole numbers without their fractional bits, so that products with them need no rounding."""
    return ops.known_within(precise.rounded(ops.known_within(values, bound), 0), bound)


def capped(counts: Array, most: int) -> Array:
    """Return counts that are lowered to `most` where they are above it."""
    return ops.known_within(counts - at_least(counts, most) * (counts - most), most)


def raised(counts: Array, least: int) -> Array:
    """Return counts that are raised to `least` where they are below it."""
    return counts + (1 - at_least(counts, least)) * (least - counts)


def floor(values: Array, exponent: int = 0) -> Array:
    """Return the highest multiple of 2^exponent that is not above each value."""
    if isinstance(values, np.ndarray):
        return np.ldexp(np.floor(np.ldexp(values, -exponent)), exponent)
    nearby = precise.shifted(precise.rounded(precise.shifted(values, -exponent), 0), exponent)
    is_above = ops.negative(ops.known_within(values - nearby, 2.0 ** (exponent + 1)))
    return nearby - precise.shifted(is_above, exponent)


def increments(cumulative: Array) -> Array:
    """Undo a running sum along the last axis."""
    return ops.concatenate([cumulative[..., :1], cumulative[..., 1:] - cumulative[..., :-1]])
