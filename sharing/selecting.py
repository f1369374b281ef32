"""Picks elements at secret places. Each function works on floats and on secrets."""

from typing import Any, cast

import numpy as np

from . import ops, precise
from .ops import Array
from .protocols import lookups
from .tracing.secret import Secret


def columns_at(x: Array, places: Array) -> Array:
    """Return some columns of [..., rows, columns], given their numbers as [..., count].

    The number after the last column's gives zeros.
    """
    if isinstance(places, Secret):
        columns = x.shape[-1]
        chosen = lookups.one_hot(places, columns + 1)[..., :columns]
        return precise.matmul(x, chosen.mT, precise.bound_of(x))
    padded = ops.concatenate([x, x[..., :1] * 0])
    return np.take_along_axis(cast(np.ndarray, padded), np.rint(places).astype(np.int64)[..., None, :], -1)


def one_hot_of(bits: Array) -> Array:
    """Return 1 at the number that the last axis spells, lowest bit first, along an axis of all such numbers."""
    first = bits[..., :1]
    hot = ops.concatenate([1 - first, first])
    for place in range(1, bits.shape[-1]):
        with_bit = hot * bits[..., place : place + 1]
        hot = ops.known_within(ops.concatenate([hot - with_bit, with_bit]), 1)
    return hot


def sum_of_entries(tables: Array, bits: Array) -> Array:
    """Look each row up in several tables, and add up what it finds in each set of them.

    `tables` is [..., count, sets, 2^depth]. `bits` is [..., rows, count * sets * depth], and spells the row's place in
    each table, lowest bit first. The result is [..., rows, sets].
    """
    *leading, count, sets, size = tables.shape
    depth = size.bit_length() - 1
    if isinstance(tables, Secret):
        by_table = bits.mT.reshape(*leading, count, sets, depth, -1).mT
        return _entries(tables, by_table).sum(-3).mT
    # These are operations that ONNX has too, and none needs the number of rows.
    places: Any = bits.reshape(*leading, -1, count * sets, depth) @ 2.0 ** np.arange(depth)
    places = (places + size * np.arange(count * sets, dtype=np.float64)).astype(np.int64)
    entries = np.take_along_axis(tables.reshape(*leading, 1, -1), places, -1)
    return entries.reshape(*leading, -1, count, sets).sum(-2, keepdims=False)


def _entries(tables: Array, bits: Array) -> Array:
    """Return the entries of [..., 2^depth] that bits of [..., rows, depth] spell, as [..., rows].

    The low bits pick a few candidates by a matrix product, and each further bit halves those.
    """
    bound = precise.bound_of(tables)
    depth = bits.shape[-1]
    low = (depth + 1) // 2
    by_low_bits = tables.reshape(*tables.shape[:-1], -1, 1 << low).mT
    candidates = precise.matmul(one_hot_of(bits[..., :low]), by_low_bits, bound)
    for place in range(low, depth):
        if_clear = candidates[..., 0::2]
        change = precise.product(bits[..., place : place + 1], candidates[..., 1::2] - if_clear)
        candidates = ops.known_within(if_clear + change, bound)
    return candidates[..., 0]
