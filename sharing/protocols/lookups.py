"""Tables that the dealer rotates by a mask, so that the workers can index them with an opening."""

from functools import cache

import numpy as np

from ..ring import PRECISION, WORD
from ..tracing.forms import Opening
from ..tracing.graph import Dealt, Node, apply
from ..tracing.secret import PublicOperand, Public, Secret


class SignTable:
    """Tells whether a public digit minus the dealer's digit is negative, as a signed number of `bits` bits.

    The second half of such a table is the first half negated, so only the first is dealt: one word at
    7 bits. The caller XORs the top bit of its digit into the answer, once that has been opened.
    """

    def __init__(self, mask_digit: Node, bits: int) -> None:
        self._bits = bits
        self._table = Dealt(apply(_sign_rows, mask_digit & (1 << bits) - 1, bits), xor=True).share

    def negative(self, digit: Node) -> tuple[Node, Node]:
        """The XOR share of the answer, and the public bit that completes it."""
        word = self._table[..., 0] if self._bits == 7 else apply(_pick_word, self._table, digit)
        return (word >> (digit & 63)) & 1, (digit >> self._bits - 1) & 1


@cache
def _all_sign_rows(bits: int) -> np.ndarray:
    size = 1 << bits
    negative = (np.arange(size // 2) - np.arange(size)[:, None]) % size >= size // 2
    return np.packbits(negative, axis=1, bitorder="little").view(WORD)


def _sign_rows(digits: np.ndarray, bits: int) -> np.ndarray:
    return _all_sign_rows(bits).take(digits.view(np.int64), axis=0)


def _pick_word(table: np.ndarray, digit: np.ndarray) -> np.ndarray:
    words = table.shape[-1]
    index = (digit.view(np.int64) >> 6) & words - 1
    return table.reshape(-1).take(index + np.arange(0, table.size, words).reshape(index.shape))


def look_up_words(opening: Opening, table: Node) -> Node:
    """Shares of table[x modulo its length], which is a power of two. One dealt word an entry."""
    size = table.shape[-1]
    places = np.arange(size, dtype=WORD)

    def rotate(mask: np.ndarray) -> np.ndarray:
        return ((mask & np.uint64(size - 1))[..., None] == places).astype(WORD)

    def select(one_hot: np.ndarray, public: np.ndarray, entries: np.ndarray) -> np.ndarray:
        # Window c of the reversed, doubled table holds the entries c, c - 1, c - 2 and so on.
        windows = np.lib.stride_tricks.sliding_window_view(np.tile(entries[::-1], 2), size)
        return np.einsum("...j,...j->...", one_hot, windows[(~public & np.uint64(size - 1)).view(np.int64)])

    return apply(select, Dealt(apply(rotate, opening.mask.value)).share, opening.public, table)


def lookup(table: PublicOperand, index: Secret, precision: int = PRECISION) -> Secret:
    """table[index], for a whole number that is known to lie inside the table. One round, exact."""
    if index.scale:
        raise TypeError("only whole numbers index a table")
    public = Public.of(table)
    scale = 0 if public.whole else precision
    (length,) = public.node.shape
    padded = apply(np.pad, public.words(scale), (0, (1 << (length - 1).bit_length()) - length))
    return Secret(index.checks, look_up_words(index.opening(), padded), scale, public.bound, precision)


def is_zero(word: Node) -> Node:
    """Shares of the bit that says whether a whole 64-bit word is zero. Two rounds, exact."""
    opening = Opening.of(word)
    shifts = np.arange(0, 64, 4, dtype=WORD)

    def digits(node: Node) -> Node:
        return apply(lambda words: words[..., None] >> shifts, node)

    by_digit = Opening(digits(opening.public), Dealt(digits(opening.mask.value)))
    differs = look_up_words(by_digit, Public.of(np.arange(16) != 0).words(0))
    differences = Opening.of(apply(np.add.reduce, differs, -1))
    return look_up_words(differences, Public.of(np.arange(32) == 0).words(0))
