"""Table lookups at a secret index, and the zero test that is built from them.

The workers know the opening c = x + r, and the dealer knows r. So the dealer shares a table that is rotated by r, and
the workers read their shares of it at c. Nothing is opened but c. There are two kinds of table:

    one-hot     Additive shares of the vector that is 1 at r. Its product with any public table, read backwards from c,
                is table[c - r]. It costs the dealer a word for each entry.
    sign        XOR shares of the bits "c - r is negative", for every c. It costs a bit for each entry.

Both work modulo the table's length, which is a power of two. That divides 2^64, so it does not matter if c wrapped.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ..ring import PRECISION, WORD
from ..tracing.forms import Opening
from ..tracing.graph import Node, apply, call, take
from ..tracing.public import Public, PublicOperand
from ..tracing.secret import Secret
from ..tracing.shares import Dealt, Sharing, narrowest

_ONE_WORD_BITS = 7  # half of a sign table for this many bits fills one word


class SharedBit(NamedTuple):
    """A secret bit: the XOR of all workers' `share`, and of `flip`, which they all know. Both are words."""

    share: Node
    flip: Node

    def __xor__(self, other: "SharedBit") -> "SharedBit":
        return SharedBit(self.share ^ other.share, self.flip ^ other.flip)

    def __invert__(self) -> "SharedBit":
        return SharedBit(self.share, self.flip ^ 1)


def packed(bits: Sequence[SharedBit]) -> SharedBit:
    """Return some bits side by side in the narrowest type, with the first one lowest."""

    def pack(words: Iterable[Node]) -> Node:
        return reduce(or_, (word << place for place, word in enumerate(words))).astype(narrowest(len(bits)))

    return SharedBit(pack(bit.share for bit in bits), pack(bit.flip for bit in bits))


class SignTable:
    """Tells whether a public digit minus the dealer's digit is negative, as a signed number of 4 to 8 bits.

    The second half of such a table is the first half negated, so only the first is dealt. The top bit of the public
    digit says which half is meant, and becomes the answer's flip.
    """

    def __init__(self, mask_digit: Node, bits: int) -> None:
        self._bits = bits
        self._words = [Dealt(take(column, mask_digit), xor=True).share.astype(WORD) for column in _sign_rows(bits)]

    def negative(self, digit: Node) -> SharedBit:
        """Look a public digit up. Its bits beyond the table's are ignored."""
        word = self._words[0]
        if self._bits > _ONE_WORD_BITS:
            is_in_second_word = (digit >> 6) & 1
            word = word ^ (-is_in_second_word & (word ^ self._words[1]))
        place = digit & min((1 << (self._bits - 1)) - 1, 63)
        return SharedBit((word >> place) & 1, (digit >> (self._bits - 1)) & 1)


@cache
def _sign_rows(bits: int) -> list[np.ndarray]:
    """Return each word of the first half of the sign table, for every digit of a mask."""
    size = 1 << bits
    differences = (np.arange(size // 2) - np.arange(size)[:, None]) % size
    rows = np.packbits(differences >= size // 2, axis=1, bitorder="little").view(narrowest(min(size // 2, 64)))
    return [np.ascontiguousarray(column) for column in rows.T]


def look_up_words(opening: Opening, table: Node) -> Sharing:
    """Return table[x modulo its length], which must be a power of two."""
    (size,) = table.shape
    one_hot = opening.dealt_once(_one_hot, size)
    return Sharing(call(_select, opening.form.shape, WORD, one_hot.share, opening.public, table))


def _one_hot(mask: Node, size: int) -> Node:
    places = np.arange(size, dtype=WORD)
    return call(lambda digits: (digits[..., None] == places).astype(WORD), (*mask.shape, size), WORD, mask & (size - 1))


def _select(one_hot: np.ndarray, public: np.ndarray, entries: np.ndarray) -> np.ndarray:
    size = len(entries)
    # Window size - 1 - c of the reversed, doubled table holds the entries c, c - 1, c - 2 and so on.
    doubled = np.concatenate([entries[::-1], entries[::-1]])
    windows = np.ndarray((size, size), WORD, doubled, strides=(WORD.itemsize, WORD.itemsize))
    window_numbers = (~public & np.uint64(size - 1)).view(np.int64)
    return np.einsum("...j,...j->...", one_hot, windows[window_numbers])


def lookup(table: PublicOperand, index: Secret, precision: int = PRECISION) -> Secret:
    """Return table[index], for a whole number that is known to lie inside the table. One round, exact."""
    if index.scale:
        raise TypeError("only whole numbers index a table")
    return _entries(Public.of(table), index, index.opening(), precision)


def one_hot(index: Secret, size: int) -> Secret:
    """Return 1 at each whole number's place along a new last axis, and 0 elsewhere. One round, exact.

    Any other number gives at most one bit too.
    """
    opening = index.opening_for_rounding().at_full_size
    period = 1 << (size - 1).bit_length()
    at_mask = Dealt(_one_hot(opening.mask.value >> index.scale, period))

    def rotated(shares: np.ndarray, public: np.ndarray) -> np.ndarray:
        places = (public[..., None] - np.arange(size, dtype=WORD)) & np.uint64(period - 1)
        return np.take_along_axis(shares, places.view(np.int64), -1)

    share = call(rotated, (*index.shape, size), WORD, at_mask.share, opening.public >> index.scale)
    return Secret(index.checks, Sharing(share), scale=0, bound=1)


def lookup_nearby(table: np.ndarray, x: Secret, step: float) -> Secret:
    """Return the entry at x / step, which is rounded up or down as in truncation. One round."""
    x = x.at_scale(max(x.scale, PRECISION))
    shift = x.scale + round(math.log2(step))
    opening = x.opening_for_rounding()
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
    differences = Opening.of(apply(np.add.reduce, differs.share, -1))
    return look_up_words(differences, Public.of(np.arange(32) == 0).words(0)).share
