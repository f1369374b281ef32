"""Comparisons, ranks and minima, in three rounds.

With the opening c = x + r, x is negative exactly if c is below r. The workers know c and the dealer knows r, so this is
a comparison of two numbers that different parties know in the clear. It goes digit by digit, from the top:

Round 1 opens c. Both numbers are cut into digits of 6 bits, as many as the bound of x needs. For each digit of r the
dealer has shared a sign table (see `lookups.py`). Reading it at c's digit, and at one less, gives XOR shares of

    less[j]     digit j of c is below digit j of r
    equal[j]    the two are the same

The top digit has 7 bits, and its difference is taken as a signed number. The bound keeps that difference within 63, so
neither the bits above it nor a wrap around the ring can matter.

Round 2 opens all these bits at once, XOR fresh mask bits. The verdict is

    the XOR over j of (less[j] and equal[0] and ... and equal[j - 1])

Put "opened bit XOR mask bit" in for each, and it becomes a polynomial in the mask bits whose coefficients are public.
The dealer has shared its monomials, so each worker gets an XOR share of the verdict by itself.

Round 3 opens the verdict XOR one more mask bit, which turns it into a number (see `open_bits`).

To rank n values, each is opened once. The difference of two openings is an opening of the difference, so all pairs are
compared in the same three rounds, and a rank is a sum of verdicts.
"""

import itertools
import math
from functools import cache, reduce
from operator import mul
from typing import NamedTuple

import numpy as np

from ..ring import PRECISION, WORD, encode
from ..tracing.forms import Form, open_bits
from ..tracing.graph import Dealt, Node, apply, constant, open_masked
from ..tracing.secret import Secret
from .lookups import SignTable, lookup

LIMIT = 2.0**29
"""Numbers that may be larger than this get a range check before they are compared. It keeps them to 8 digits."""

EXACT = 2.0**-PRECISION
"""The tolerance that tells any two stored numbers apart."""

_DIGIT_BITS = 6
_MAX_DIGIT = (1 << _DIGIT_BITS) - 1
_MAX_MULTIPLIED = 4  # a product of n bits costs the dealer 2^n words


class _Comparands(NamedTuple):
    """An opening and its mask without their lowest bits, and how many digits it takes to compare them."""

    public: Node
    mask: Node
    digits: int


def negative(x: Secret, tolerance: float = EXACT) -> Secret:
    """Return 1 where x < 0, else 0. Exact, except that a product within 2^-16 below zero may count as zero."""
    return Secret(x.checks, _is_below(_comparands(x, tolerance)), scale=0, bound=1)


def ranks(x: Secret) -> Secret:
    """Return each element's place, from 0, in ascending order of the last axis. Ties go to the lower index.

    All pairs are compared on the same openings, so rounding cannot make the order circular.
    """
    count = x.shape[-1]
    earlier, later = np.triu_indices(count, 1)

    def places_moved(overtakes: np.ndarray) -> np.ndarray:
        # An element moves back for each later one that overtakes it, and forward for each that it overtakes.
        square = np.zeros((*overtakes.shape[:-1], count, count), WORD)
        square[..., earlier, later] = overtakes
        return np.einsum("...ij->...i", square) - np.einsum("...ij->...j", square)

    moves = Secret(x.checks, apply(places_moved, _overtakes(x).share), scale=0, bound=count)
    return moves + np.arange(count)


def smallest(x: Secret, tolerance: float = EXACT) -> Secret:
    """Return 1 at the first minimum of the last axis, and 0 elsewhere. With more than four it takes a fourth round."""
    count = x.shape[-1]
    places = np.arange(count)
    if not 1 < count <= _MAX_MULTIPLIED:
        return lookup(places == 0, ranks(x))

    overtakes = _overtakes(x, tolerance)
    pair_numbers = np.zeros((count, count), int)
    pair_numbers[np.triu_indices(count, 1)] = range(overtakes.shape[-1])
    pair_numbers = pair_numbers + pair_numbers.T

    def beats(rivals: np.ndarray) -> Form:
        # The later of a pair wins with the verdict, and the earlier with 1 minus the verdict.
        verdicts = overtakes.map(lambda node: node[..., pair_numbers[places, rivals]])
        is_earlier = places < rivals
        signed = verdicts.times(constant(encode(1 - 2 * is_earlier, 0)))
        return signed.plus(constant(encode(is_earlier, 0)))

    beats_all = reduce(mul, (beats((places + gap) % count) for gap in range(1, count)))
    return Secret(x.checks, beats_all.share, scale=0, bound=1)


def _overtakes(x: Secret, tolerance: float = EXACT) -> Form:
    """Return, for each pair of the last axis, whether the later is below the earlier."""
    public, mask, digits = _comparands(x, tolerance)
    earlier, later = np.triu_indices(x.shape[-1], 1)
    public_gaps = public[..., later] - public[..., earlier]
    mask_gaps = mask[..., later] - mask[..., earlier]
    return _is_below(_Comparands(public_gaps, mask_gaps, digits))


def _comparands(x: Secret, tolerance: float) -> _Comparands:
    """Open x, and drop the bits below the working precision. The digits suffice for a difference of two elements."""
    x.check_range(min(LIMIT, 2.0 ** (60 - x.scale)))
    dropped = max(x.scale + round(math.log2(tolerance)), 0)
    max_difference = 2 * x.bound * 2.0 ** (x.scale - dropped) + 2
    # The top digit is signed, and needs one unit to spare.
    lower_digits = math.ceil(math.log2(max_difference / (_MAX_DIGIT - 1)) / _DIGIT_BITS)
    digits = 1 + max(0, lower_digits)
    # It must also lie wholly inside the word, or a wrapped opening would flip its sign.
    dropped = min(dropped, 63 - digits * _DIGIT_BITS)
    opening = x.opening()
    return _Comparands(opening.public >> dropped, opening.mask.value >> dropped, digits)


def _is_below(comparands: _Comparands) -> Form:
    """Return whether the opening is below its mask. These are rounds 2 and 3."""
    digits = comparands.digits
    table = SignTable(apply(_split_digits, comparands.mask, digits), _DIGIT_BITS + 1)
    public_digits = apply(_split_digits, comparands.public, digits)
    less = table.negative(public_digits)
    less_or_equal = table.negative(public_digits - 1)
    share = apply(_pack_digit_bits, less.share, less_or_equal.share)
    flip = apply(_pack_digit_bits, less.flip, less_or_equal.flip)

    opened, bit_mask = open_masked(share, xor=True)
    used_bits = (1 << (2 * digits - 1)) - 1  # nothing depends on whether the last digits are equal
    monomials = Dealt(apply(_monomials, bit_mask.value & used_bits, digits), xor=True).share
    coefficients = apply(_coefficients, (opened ^ flip) & used_bits, digits)
    verdict = apply(_parity, monomials & coefficients)
    return open_bits(verdict, 0, 1)[0]


def _split_digits(words: np.ndarray, digits: int) -> np.ndarray:
    """Return the digits along a new first axis, from the top. The top digit keeps the bits above it."""
    shifts = np.arange(digits - 1, -1, -1, dtype=WORD).reshape(-1, *[1] * words.ndim) * np.uint64(_DIGIT_BITS)
    parts = words >> shifts
    parts[1:] &= np.uint64(_MAX_DIGIT)
    return parts


def _pack_digit_bits(less: np.ndarray, less_or_equal: np.ndarray) -> np.ndarray:
    """Pack all digits' results into 16 bits. Bit 2j says that digit j is less, and bit 2j + 1 that it is equal."""
    pairs = (less | ((less ^ less_or_equal) << np.uint64(1))).astype(np.uint16)
    shifts = np.arange(0, 2 * len(pairs), 2, dtype=np.uint16).reshape(-1, *[1] * (pairs.ndim - 1))
    return np.bitwise_or.reduce(pairs << shifts, axis=0)


class _VerdictTables(NamedTuple):
    """The verdict as a polynomial in the mask's bits. A row has one bit for each monomial."""

    monomials: np.ndarray
    """Their values, by mask."""
    coefficients: np.ndarray
    """Their coefficients, by opening."""


@cache
def _verdict_tables(digits: int) -> _VerdictTables:
    """Multiply the verdict out. A set of bits, such as a monomial, is written as the number that has those bits."""
    patterns = np.arange(1 << (2 * digits - 1), dtype=np.uint16)
    coefficients: dict[int, np.ndarray] = {}
    for digit in range(digits):
        is_less = 1 << (2 * digit)
        earlier_are_equal = [2 << (2 * earlier) for earlier in range(digit)]
        factors = [is_less, *earlier_are_equal]
        # Each factor contributes its mask bit to the monomial, or else its opened bit to the coefficient.
        for chosen in itertools.product((0, 1), repeat=len(factors)):
            monomial = sum(itertools.compress(factors, chosen))
            rest = sum(factors) - monomial
            coefficients[monomial] = coefficients.get(monomial, False) ^ ((patterns & rest) == rest)
    monomials = [(patterns & monomial) == monomial for monomial in coefficients]
    return _VerdictTables(_pack_columns(monomials), _pack_columns(list(coefficients.values())))


def _pack_columns(columns: list[np.ndarray]) -> np.ndarray:
    """Return columns of bits as rows of words."""
    bits = np.pad(np.stack(columns, axis=1), ((0, 0), (0, -len(columns) % 64)))
    return np.packbits(bits, axis=1).view(WORD)


def _monomials(mask_bits: np.ndarray, digits: int) -> np.ndarray:
    return _verdict_tables(digits).monomials.take(mask_bits, axis=0)


def _coefficients(opened_bits: np.ndarray, digits: int) -> np.ndarray:
    return _verdict_tables(digits).coefficients.take(opened_bits, axis=0)


def _parity(words: np.ndarray) -> np.ndarray:
    """Return the XOR of all bits along the last axis."""
    folded = words[..., 0]
    for index in range(1, words.shape[-1]):
        folded = folded ^ words[..., index]
    return np.bitwise_count(folded) & np.uint8(1)
