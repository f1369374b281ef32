"""Comparisons and ranks, in three rounds.

The first round opens the numbers under masks. The second opens, masked again, how each 6-bit digit of an
opening compares with that of its mask. The third opens the masked verdict, which makes it a number.
"""

import itertools
import math
from functools import cache, reduce
from operator import mul

import numpy as np

from ..ring import PRECISION, WORD, encode
from ..tracing.forms import Form, open_bits
from ..tracing.graph import Dealt, Node, apply, constant, open_masked
from ..tracing.secret import Secret
from .lookups import SignTable, lookup

_DIGIT_BITS = 6
_MAX_MULTIPLIED = 4  # a product of n bits costs the dealer 2^n words
LIMIT = 2.0**29
"""Numbers that may be larger than this are guarded before they are compared. It keeps them to 8 digits."""


def negative(x: Secret) -> Secret:
    """1 where x < 0, else 0. Exact, except that a product within 2^-16 below zero may count as zero."""
    public, mask, digits = _digits_of(x)
    return Secret(x.checks, _is_below(public, mask, digits), 0, 1)


def ranks(x: Secret) -> Secret:
    """Each element's place, from 0, in ascending order of the last axis. Ties go to the lower index.

    All pairs are compared on the same openings, so rounding cannot make the order circular.
    """
    count = x.shape[-1]
    earlier, later = np.triu_indices(count, 1)

    def tally(bits: np.ndarray) -> np.ndarray:
        square = np.zeros((*bits.shape[:-1], count, count), WORD)
        square[..., earlier, later] = bits
        return np.einsum("...ij->...i", square) - np.einsum("...ij->...j", square)

    return Secret(x.checks, apply(tally, _overtakes(x).share), 0, count) + np.arange(count)


def smallest(x: Secret) -> Secret:
    """1 at the first minimum of the last axis, and 0 elsewhere. With more than a few it takes a fourth round."""
    count = x.shape[-1]
    if not 1 < count <= _MAX_MULTIPLIED:
        return lookup(np.arange(count) == 0, ranks(x))
    overtakes, places, pairs = _overtakes(x), np.arange(count), np.zeros((count, count), int)
    pairs[np.triu_indices(count, 1)] = range(overtakes.shape[-1])

    def beats(rivals: np.ndarray) -> Form:
        bits, is_earlier = overtakes.map(lambda node: node[..., (pairs + pairs.T)[places, rivals]]), places < rivals
        return bits.times(constant(encode(1 - 2 * is_earlier, 0))).plus(constant(encode(is_earlier, 0)))

    return Secret(x.checks, reduce(mul, (beats((places + gap) % count) for gap in range(1, count))).share, 0, 1)


def _overtakes(x: Secret) -> Form:
    """For each pair of the last axis, whether the later is below the earlier."""
    public, mask, digits = _digits_of(x)
    earlier, later = np.triu_indices(x.shape[-1], 1)
    return _is_below(public[..., later] - public[..., earlier], mask[..., later] - mask[..., earlier], digits)


def _digits_of(x: Secret) -> tuple[Node, Node, int]:
    """Opening and mask without the bits below the working precision, and how many digits a difference needs."""
    x.check_range(min(LIMIT, 2.0 ** (60 - x.scale)))
    dropped = max(x.scale - PRECISION, 0)
    # The top digit is signed, and needs one unit to spare.
    digits = 1 + max(0, math.ceil(math.log2((2 * x.bound * 2.0 ** (x.scale - dropped) + 2) / 62) / _DIGIT_BITS))
    # It must also lie wholly inside the word, or a wrapped opening would flip its sign.
    dropped = min(dropped, 63 - digits * _DIGIT_BITS)
    opening = x.opening()
    return opening.public >> dropped, opening.mask.value >> dropped, digits


def _is_below(public: Node, mask: Node, digits: int) -> Form:
    def split(words: np.ndarray) -> np.ndarray:
        shifts = np.arange(digits - 1, -1, -1, dtype=WORD).reshape(-1, *[1] * words.ndim) * np.uint64(_DIGIT_BITS)
        parts = words >> shifts
        parts[1:] &= np.uint64(63)
        return parts

    def pack(less: np.ndarray, less_or_equal: np.ndarray) -> np.ndarray:
        pairs = (less | (less ^ less_or_equal) << np.uint64(1)).astype(np.uint16)
        shifts = np.arange(0, 2 * digits, 2, dtype=np.uint16).reshape(-1, *[1] * (pairs.ndim - 1))
        return np.bitwise_or.reduce(pairs << shifts, axis=0)

    table, digit = SignTable(apply(split, mask), _DIGIT_BITS + 1), apply(split, public)
    share, flip = (apply(pack, *pair) for pair in zip(table.negative(digit), table.negative(digit - 1), strict=True))
    opened, bit_mask = open_masked(share, xor=True)
    used = (1 << 2 * digits - 1) - 1
    monomials = Dealt(apply(_verdict_rows, bit_mask.value & used, digits, 0), xor=True).share
    verdict = apply(_parity, monomials & apply(_verdict_rows, (opened ^ flip) & used, digits, 1))
    return open_bits(verdict, 0, 1)[0]


@cache
def _verdict_tables(digits: int) -> tuple[np.ndarray, np.ndarray]:
    """The verdict as a polynomial in the mask's bits: its monomials by mask, and its coefficients by opening.

    Bit 2j says that digit j is less and bit 2j + 1 that it is equal. The verdict is the XOR over j of
    "digit j is less and all before it are equal".
    """
    patterns = np.arange(1 << 2 * digits - 1, dtype=np.uint16)
    coefficients: dict[int, np.ndarray] = {}
    for digit in range(digits):
        factors = [1 << 2 * digit, *(2 << 2 * earlier for earlier in range(digit))]
        for chosen in itertools.product((0, 1), repeat=len(factors)):
            monomial = sum(itertools.compress(factors, chosen))
            rest = sum(factors) - monomial
            coefficients[monomial] = coefficients.get(monomial, False) ^ (patterns & rest == rest)

    def packed(columns: list[np.ndarray]) -> np.ndarray:
        bits = np.pad(np.stack(columns, axis=1), ((0, 0), (0, -len(columns) % 64)))
        return np.packbits(bits, axis=1).view(WORD)

    return packed([patterns & each == each for each in coefficients]), packed(list(coefficients.values()))


def _verdict_rows(patterns: np.ndarray, digits: int, table: int) -> np.ndarray:
    return _verdict_tables(digits)[table].take(patterns, axis=0)


def _parity(words: np.ndarray) -> np.ndarray:
    folded = words[..., 0]
    for index in range(1, words.shape[-1]):
        folded = folded ^ words[..., index]
    return np.bitwise_count(folded) & np.uint8(1)
