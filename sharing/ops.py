"""The functions that array code uses beside numpy's operators. Each works on floats and on secrets."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

from ..schemas.errors import RangeError
from . import precise
from .protocols import comparison, curves, lookups, ordering, reciprocals
from .ring import PRECISION, decode, encode
from .tracing import secret
from .tracing.public import Public
from .tracing.range_checks import SLACK
from .tracing.secret import Secret

Array = np.ndarray | Secret
"""A value in array code: floats under the plain engine, and a `Secret` while a function is traced."""

ArrayT = TypeVar("ArrayT", np.ndarray, Array)
"""For a function that returns floats when it is given floats."""

PublicArray = np.ndarray | float
"""An argument that every party knows, such as a learning rate.

While a function is traced, a `Public` stands in for it, and that can only be indexed, or scale or shift a secret.
"""

_WRAP_BITS = 27


def within(x: Array, limit: float) -> Array:
    """Return x, after a range check against `limit`, a power of two. On shares, up to three times that may pass."""
    if isinstance(x, Secret):
        x.check_range(limit)
        x.stated_bound = min(x.stated_bound, limit * SLACK)
    elif isinstance(x, np.ndarray) and not (np.abs(x) <= limit).all():
        raise RangeError("A value left its range.")
    return x


def known_within(x: Array, bound: float) -> Array:
    """Return x, of which the caller has proved that no element is beyond ±bound. Only floats are checked."""
    if isinstance(x, Secret):
        x.bound = min(x.bound, bound)
    elif not (np.abs(x) <= bound).all():
        raise AssertionError("a value is beyond the bound that was proved for it")
    return x


def rounded(x: Array) -> Array:
    """Return x without the extra fractional bits that products leave."""
    return x.reduced() if isinstance(x, Secret) else x


def nearly_whole(x: Array) -> Array:
    """Return a whole number that is less than 1 from x. On shares it may be either neighbour."""
    if isinstance(x, Secret):
        return x.rounded_to(0).stored()
    return np.rint(x)


def forbid_range_checks(x: Array) -> None:
    """Make sure that nothing further in the function that has x can fail, whatever the values.

    If the bounds do not show that, the function is refused when it is traced.
    """
    if isinstance(x, Secret):
        x.checks.are_forbidden = True


def contained(function: Callable[..., Array], *arguments: Array, limit: float) -> Array:
    """Return what a function gives, brought within ±limit, with none of its range checks able to fail the job.

    Where one would have, the element is any number within the limit, which is a power of two up to 2^20.
    """
    first = arguments[0]
    if not isinstance(first, Secret):
        return clip(function(*arguments), limit)
    checks = first.checks
    before = checks.fault_word, checks.are_forbidden
    checks.are_forbidden = False
    spoilt = cast(Secret, function(*arguments)).stored()
    checks.fault_word, checks.are_forbidden = before
    # Whatever the word is, its difference from its own truncation is only the low bits of an opening and of a mask.
    words = Secret(checks, spoilt.sharing, PRECISION + _WRAP_BITS, 1)
    low = known_within((words - words.rounded_to(0)).shifted(_WRAP_BITS), 2**_WRAP_BITS)
    turns = negative(low[..., None] + np.array([1, -1]) * 2 ** (_WRAP_BITS - 1)).sum(-1) - 1
    return known_within(clip(low + turns * 2**_WRAP_BITS, limit), limit)


def concatenate(parts: Sequence[Array], axis: int = -1) -> Array:
    """Join arrays that are all floats or all secrets."""
    if isinstance(parts[0], Secret):
        return secret.concatenate(cast(Sequence[Secret], parts), axis)
    return np.concatenate(cast(Sequence[np.ndarray], parts), axis)


def times_roughly(x: Array, factors: np.ndarray) -> Array:
    """Multiply by public factors, which on shares may be off by 1%.

    Where 16 fractional bits hold them that well, this costs no traffic.
    """
    if not isinstance(x, Secret):
        return x * factors
    held_well = np.allclose(decode(encode(factors)), factors, rtol=0.01, atol=0)
    return x.times(Public.of(factors), roughly=held_well)


def gram(x: Array) -> Array:
    """Return x.mT @ x, for less work on shares."""
    return x.gram() if isinstance(x, Secret) else x.mT @ x


def squared_length(vectors: Array) -> Array:
    """Return the sum of squares over the last axis, which is kept."""
    return (vectors * vectors).sum(-1, keepdims=True)


def sigmoid(x: ArrayT) -> ArrayT:
    """Return 1 / (1 + exp(-x))."""
    if isinstance(x, Secret):
        return curves.sigmoid(x)
    return cast(ArrayT, 0.5 + 0.5 * np.tanh(0.5 * x))


def exp(x: Array) -> Array:
    """Return the exponential. On shares, x may be from -4,096 to 1."""
    if isinstance(x, Secret):
        return curves.exp(x)
    return np.exp(x)


def log(x: Array, low: float, high: float) -> Array:
    """Return the natural logarithm. The job fails unless x is from `low`, which is above 0, to `high`."""
    return precise.log(x, low, high, PRECISION)


def sqrt(x: Array, high: float) -> Array:
    """Return the square root. The job fails unless x is from 0 to `high`."""
    return precise.sqrt(x, high, PRECISION)


def negative(x: Array, tolerance: float = comparison.EXACT) -> Array:
    """Return 1 where x < 0, and 0 elsewhere.

    On shares, a value within `tolerance` below zero may count as zero. That is a power of two, and a larger one costs
    less, as does a lower bound on x.
    """
    if isinstance(x, Secret):
        return comparison.negative(x, tolerance)
    return (x < 0).astype(np.int64)


def ranks(x: Array, tolerance: float = comparison.EXACT) -> Array:
    """Return each element's place in ascending order of the last axis. Ties go to the lower index."""
    if isinstance(x, Secret):
        return ordering.ranks(x, tolerance)
    return x.argsort(axis=-1, kind="stable").argsort(axis=-1)


def lookup(table: PublicArray, index: Array) -> Array:
    """Return table[index], for a public table and a count or a rank that lies inside it."""
    if isinstance(index, Secret):
        return lookups.lookup(cast(np.ndarray, table), index)
    return np.asarray(table, np.float64)[index]


def interpolate(table: np.ndarray, x: Array, step: float) -> Array:
    """Return a function that is tabulated at 0, step, 2 step and so on, for x that is known to lie inside the table.

    On shares it returns one of the two neighbouring entries, with chances that make it right on average. The step is a
    power of two.
    """
    if isinstance(x, Secret):
        return lookups.lookup_nearby(table, x, step)
    return np.interp(x, np.arange(len(table)) * step, table)


def smallest(x: Array, tolerance: float = comparison.EXACT) -> Array:
    """Return 1 at the first minimum of the last axis, and 0 elsewhere.

    On shares, elements within twice the `tolerance` of each other may be swapped. In a large array, that adds up over
    the halvings of its candidates.
    """
    if isinstance(x, Secret):
        return ordering.smallest(x, tolerance)
    return np.eye(x.shape[-1], dtype=np.int64)[x.argmin(-1)]


def reciprocal(x: Array, low: float, high: float) -> Array:
    """Return 1 / x, for x from `low` to `high`. A count may be lower, and is then taken as `low`."""
    if isinstance(x, Secret):
        return reciprocals.reciprocal(x, low, high)
    return 1 / np.maximum(x, low)


def where(bit: Array, one: Array, other: Array) -> Array:
    """Return `one` where the bit is 1, and `other` where it is 0."""
    if isinstance(bit, Secret):
        return other + bit * (one - other)
    return np.where(bit, cast(np.ndarray, one), cast(np.ndarray, other))


def minimum(one: Array, other: Array) -> Array:
    """Return the smaller of each pair of elements."""
    difference = other - one
    return one + negative(difference) * difference


def clip(x: Array, limit: float) -> Array:
    """Return x with each element brought within ±limit."""
    if isinstance(x, np.ndarray):
        return x.clip(-limit, limit)
    room_above = limit - x
    room_below = x + limit
    return x + negative(room_above) * room_above - negative(room_below) * room_below
