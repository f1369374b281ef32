"""The functions that learners use beside numpy's operators. Each works on floats and on secrets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..schemas.errors import RangeError
from .protocols import curves, lookups, ordering, reciprocals
from .ring import decode, encode
from .tracing import secret
from .tracing.secret import Public, Secret

Array = Any
"""A numpy array or a `Secret`."""


def within(x: Array, limit: float) -> Array:
    """x, after making sure that it is within `limit`, a power of two. On shares three times that may pass."""
    if isinstance(x, Secret):
        x.check_range(limit)
    elif isinstance(x, np.ndarray) and not (np.abs(x) <= limit).all():
        raise RangeError("A value left its range.")
    return x


def concatenate(parts: Sequence[Array], axis: int = -1) -> Array:
    return secret.concatenate(parts, axis) if isinstance(parts[0], Secret) else np.concatenate(parts, axis)


def times_roughly(x: Array, factors: np.ndarray) -> Array:
    """On shares a factor may be off by 1%. Where 16 fractional bits hold it that well, this costs no traffic."""
    if not isinstance(x, Secret):
        return x * factors
    return x.times(Public.of(factors), roughly=np.allclose(decode(encode(factors)), factors, rtol=0.01, atol=0))


def gram(x: Array) -> Array:
    """x.mT @ x"""
    return x.gram() if isinstance(x, Secret) else x.mT @ x


def sigmoid(x: Array) -> Array:
    if isinstance(x, Secret):
        return curves.sigmoid(x)
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def exp(x: Array) -> Array:
    """On shares, for x from -4,096 to 1."""
    if isinstance(x, Secret):
        return curves.exp(x)
    return np.exp(x)


def negative(x: Array) -> Array:
    """1 where x < 0, else 0."""
    return ordering.negative(x) if isinstance(x, Secret) else (x < 0).astype(np.int64)


def ranks(x: Array) -> Array:
    """Each element's place in ascending order of the last axis. Ties go to the lower index."""
    if isinstance(x, Secret):
        return ordering.ranks(x)
    return x.argsort(axis=-1, kind="stable").argsort(axis=-1)


def lookup(table: Array, index: Array) -> Array:
    """table[index], for a public table and a count or a rank that lies inside it."""
    return lookups.lookup(table, index) if isinstance(index, Secret) else np.asarray(table, np.float64)[index]


def smallest(x: Array) -> Array:
    """1 at the first minimum of the last axis, and 0 elsewhere."""
    return ordering.smallest(x) if isinstance(x, Secret) else np.eye(x.shape[-1], dtype=np.int64)[x.argmin(-1)]


def reciprocal(x: Array, low: float, high: float) -> Array:
    """1 / x, for x from `low` to `high`. A count may be lower, and is then taken as `low`."""
    return reciprocals.reciprocal(x, low, high) if isinstance(x, Secret) else 1 / np.maximum(x, low)


def where(bit: Array, one: Array, other: Array) -> Array:
    return other + bit * (one - other) if isinstance(bit, Secret) else np.where(bit, one, other)


def minimum(one: Array, other: Array) -> Array:
    difference = other - one
    return one + negative(difference) * difference


def clip(x: Array, limit: float) -> Array:
    over, under = limit - x, x + limit
    return x + negative(over) * over - negative(under) * under
