"""Table lookups at a secret index, and the zero test that is built from them.

The workers know the opening c = x + r, and the dealer knows r. So the dealer shares a table that is rotated by r, and
the workers read their shares of it at c. Nothing is opened but c. There are two kinds of table:

    one-hot     Additive shares of the vector that is 1 at r. Its product with any public table, read backwards from c,
                is table[c - r]. It costs the dealer a word for each entry.
    sign        XOR shares of the bits "c - r is negative", for every c. It costs a bit for each entry.

Both work modulo the table's length, which is a power of two. That divides 2^64, so it does not matter if c wrapped.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ..ring import PRECISION, WORD
from ..tracing.forms import Opening
from ..tracing.graph import Dealt, Node, apply
from ..tracing.secret import Public, PublicOperand, Secret

_ONE_WORD_BITS = 7  # half of a sign table for this many bits fills one word


class SharedBit(NamedTuple):
    """A secret bit: the XOR of all workers' `share`, and of `flip`, which they all know."""

    share: Node
    flip: Node


class SignTable:
    """Tells whether a public digit minus the dealer's digit is negative, as a signed number of `bits` bits.

    The second half of such a table is the first half negated, so only the first is dealt. The top bit of the public
    digit says which half is meant, and becomes the answer's flip.
    """

    def __init__(self, mask_digit: Node, bits: int) -> None:
        self._bits = bits
        rows = apply(_sign_rows, mask_digit & ((1 << bits) - 1), bits)
        self._table = Dealt(rows, xor=True).share

    def negative(self, digit: Node) -> SharedBit:
        """Look a public digit up. Its bits beyond the table's are ignored."""
        word = self._table[..., 0] if self._bits == _ONE_WORD_BITS else apply(_pick_word, self._table, digit)
        share = (word >> (digit & 63)) & 1
        flip = (digit >> (self._bits - 1)) & 1
        return SharedBit(share, flip)


@cache
def _all_sign_rows(bits: int) -> np.ndarray:
    """Return the first half of the sign table for each digit of a mask, packed into words."""
    size = 1 << bits
    differences = (np.arange(size // 2) - np.arange(size)[:, None]) % size
    return np.packbits(differences >= size // 2, axis=1, bitorder="little").view(WORD)


def _sign_rows(mask_digits: np.ndarray, bits: int) -> np.ndarray:
    return _all_sign_rows(bits).take(mask_digits.view(np.int64), axis=0)


def _pick_word(tables: np.ndarray, digits: np.ndarray) -> np.ndarray:
    """Return the word of each element's table that holds the bit for its digit."""
    words_per_table = tables.shape[-1]
    index = (digits.view(np.int64) >> 6) & (words_per_table - 1)
    table_starts = np.arange(0, tables.size, words_per_table).reshape(index.shape)
    return tables.reshape(-1).take(index + table_starts)


def look_up_words(opening: Opening, table: Node) -> Node:
    """Return shares of table[x modulo its length], which must be a power of two."""
    size = table.shape[-1]
    places = np.arange(size, dtype=WORD)

    def one_hot_at(mask: np.ndarray) -> np.ndarray:
        return ((mask & np.uint64(size - 1))[..., None] == places).astype(WORD)

    def select(one_hot: np.ndarray, public: np.ndarray, entries: np.ndarray) -> np.ndarray:
        # Window size - 1 - c of the reversed, doubled table holds the entries c, c - 1, c - 2 and so on.
        windows = np.lib.stride_tricks.sliding_window_view(np.tile(entries[::-1], 2), size)
        window_numbers = (~public & np.uint64(size - 1)).view(np.int64)
        return np.einsum("...j,...j->...", one_hot, windows[window_numbers])

    one_hot = Dealt(apply(one_hot_at, opening.mask.value))
    return apply(select, one_hot.share, opening.public, table)


def lookup(table: PublicOperand, index: Secret, precision: int = PRECISION) -> Secret:
    """Return table[index], for a whole number that is known to lie inside the table. One round, exact."""
    if index.scale:
        raise TypeError("only whole numbers index a table")
    return _entries(Public.of(table), index, index.opening(), precision)


def lookup_nearby(table: np.ndarray, x: Secret, step: float) -> Secret:
    """Return the entry at x / step, which is rounded up or down as in truncation. One round."""
    x = x.at_scale(max(x.scale, PRECISION))
    shift = x.scale + round(math.log2(step))
    opening = x.opening()
    return _entries(Public.of(table), x, Opening(opening.public >> shift, Dealt(opening.mask.value >> shift)))


def _entries(public: Public, index: Secret, opening: Opening, precision: int = PRECISION) -> Secret:
    scale = 0 if public.whole else precision
    (length,) = public.shape
    padded_length = 1 << (length - 1).bit_length()
    padded = apply(np.pad, public.words(scale), (0, padded_length - length))
    return Secret(index.checks, look_up_words(opening, padded), scale, public.bound, precision)


def is_zero(word: Node) -> Node:
    """Return shares of the bit that says whether a whole 64-bit word is zero. Two rounds, exact.

    The word is zero exactly if its opening equals its mask. One lookup for each of their 16 hexadecimal digits says
    whether they differ there, and a second says whether the count of differences is zero.
    """
    opening = Opening.of(word)
    shifts = np.arange(0, 64, 4, dtype=WORD)

    def digits(node: Node) -> Node:
        return apply(lambda words: words[..., None] >> shifts, node)

    by_digit = Opening(digits(opening.public), Dealt(digits(opening.mask.value)))
    differs = look_up_words(by_digit, Public.of(np.arange(16) != 0).words(0))
    differences = Opening.of(apply(np.add.reduce, differs, -1))
    return look_up_words(differences, Public.of(np.arange(32) == 0).words(0))
