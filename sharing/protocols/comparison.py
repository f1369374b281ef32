"""Whether a secret is negative, in three rounds or four.

With the opening c = x + r, x is negative exactly if c is below r. The workers know c and the dealer knows r, so this is
a comparison of two numbers that different parties know in the clear. It goes digit by digit, from the top:

Round 1 opens c. Both numbers are cut into digits of 4 to 6 bits, as many as the bound of x needs. For each digit of r
the dealer has shared a sign table (see `lookups.py`). Reading it at c's digit, and at one less, gives XOR shares of

    less[j]     digit j of c is below digit j of r
    equal[j]    the two are the same

The top digit has one more bit, and its difference is taken as a signed number. The bound keeps that difference inside
the table, so neither the bits above it nor a wrap around the ring can matter.

Round 2 opens all these bits at once, XOR fresh mask bits. The verdict is

    the XOR over j of (less[j] and equal[0] and ... and equal[j - 1])

Put "opened bit XOR mask bit" in for each, and it becomes a polynomial in the mask bits whose coefficients are public.
The dealer has shared its monomials, so each worker gets an XOR share of the verdict by itself. Their number doubles
with each digit. So a large array takes this round twice: first on groups of digits, and then on the groups.

The last round opens the verdict XOR one more mask bit, which turns it into a number (see `open_bits`).
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache, reduce
from operator import xor
from typing import NamedTuple

import numpy as np

from ..ring import PRECISION, WORD, WORD_BITS
from ..tracing.forms import Form, open_bits
from ..tracing.graph import Node, constant, take
from ..tracing.secret import Secret
from ..tracing.shares import ROUND_BYTES, Dealt, narrowest, open_masked
from .lookups import SharedBit, SignTable, packed

LIMIT = 2.0**29
"""Numbers that may be larger than this get a range check before they are compared. It keeps them to 48 bits."""

EXACT = 2.0**-PRECISION
"""The tolerance that tells any two stored numbers apart."""

_DIGIT_BITS = (4, 5, 6)
_MAX_MERGED = 8
_GROUP = 4  # their eight bits fill a byte


class Comparands(NamedTuple):
    """An opening and its mask, and what a comparison of the two must cover."""

    public: Node
    mask: Node
    dropped_bits: int
    """The low bits that are within the tolerance."""
    max_difference: float
    """Between the two, as words."""

    @classmethod
    def of(cls, x: Secret, tolerance: float) -> "Comparands":
        """Open x, after any range check that it needs."""
        x.check_range(min(LIMIT, 2.0 ** (60 - x.scale)))
        opening = x.opening()
        dropped_bits = max(x.scale + round(math.log2(tolerance)), 0)
        return cls(opening.public, opening.mask.value, dropped_bits, x.bound * 2.0**x.scale)

    def digits(self, bits: int) -> int:
        """Return how many digits of this width cover the difference."""
        max_difference = self.max_difference / 2**self.dropped_bits + 2
        # The top digit is signed, and needs one unit to spare.
        return 1 + max(0, math.ceil(math.log2(max_difference / (2**bits - 2)) / bits))


def negative(x: Secret, tolerance: float = EXACT) -> Secret:
    """Return 1 where x < 0, else 0. A value within `tolerance` below zero may count as zero."""
    return Secret(x.checks, is_below(Comparands.of(x, tolerance)), scale=0, bound=1)


class _Plan(NamedTuple):
    """How to cut the comparands up."""

    digit_bits: int
    digits: int
    group: int
    """How many digits are merged in one round."""

    def cost(self, tables: int, comparisons: int) -> int:
        """Return the bytes that the dealer sends, with those that a further round is worth."""
        groups = math.ceil(self.digits / self.group)
        table_bytes = tables * self.digits * (1 << self.digit_bits) // 8
        if groups == 1:
            return table_bytes + comparisons * _monomial_bytes(3 << (self.digits - 1))
        monomial_bytes = groups * _monomial_bytes(2 << self.group) + _monomial_bytes(3 << (groups - 1))
        return table_bytes + comparisons * monomial_bytes + ROUND_BYTES


def _monomial_bytes(count: int) -> int:
    return narrowest(count).itemsize if count <= WORD_BITS else 8 * math.ceil(count / WORD_BITS)


def _cheapest_plan(keys: Sequence[Comparands]) -> _Plan:
    plans = []
    for bits in _DIGIT_BITS:
        digits = sum(key.digits(bits) for key in keys)
        plans += [_Plan(bits, digits, group) for group in (digits, _GROUP) if group <= _MAX_MERGED]
    tables = math.prod(keys[0].mask.shape)
    comparisons = math.prod(np.broadcast_shapes(keys[0].public.shape, keys[0].mask.shape))
    return min(plans, key=lambda plan: plan.cost(tables, comparisons))


class _Order(NamedTuple):
    """How some neighbouring digits of the opening compare with those of the mask."""

    less: SharedBit
    equal: SharedBit


def is_below(comparands: Comparands) -> Form:
    """Return whether the opening is below its mask. These are the rounds after the first."""
    share, flip = packed([verdict([comparands])])
    return open_bits(share, flip, 1)[0]


def verdict(keys: Sequence[Comparands]) -> SharedBit:
    """Return whether the first opening that differs from its mask is below it, in one round or two."""
    bits, digits, group = _cheapest_plan(keys)
    orders = [order for key in keys for order in _digit_orders(key, bits)]
    if digits > group:
        orders = [_merged(orders[start : start + group], start + group < digits) for start in range(0, digits, group)]
    return _merged(orders, needs_equal=False).less


def _digit_orders(comparands: Comparands, bits: int) -> list[_Order]:
    """Return the order of each digit, from the top one down."""
    digits = comparands.digits(bits)
    # The top digit must lie wholly inside the word, or a wrapped opening would flip its sign.
    lowest_bit = min(comparands.dropped_bits, WORD_BITS - 1 - digits * bits)
    orders = []
    for place in reversed(range(digits)):
        public, mask = (words >> (lowest_bit + place * bits) for words in (comparands.public, comparands.mask))
        if place < digits - 1:
            public, mask = public & (2**bits - 1), mask & (2**bits - 1)
        table = SignTable(mask, bits + 1)
        less = table.negative(public)
        orders.append(_Order(less, less ^ table.negative(public - 1)))
    return orders


def _merged(orders: Sequence[_Order], needs_equal: bool) -> _Order:
    """Return the order of several digits together, from the top one down. One round.

    Without `needs_equal`, the result's `equal` means nothing.
    """
    if len(orders) == 1:
        return orders[0]
    bits = [bit for order in orders for bit in order]
    share, flip = packed(bits if needs_equal else bits[:-1])
    opened, mask = open_masked(share, xor=True)
    opened = opened ^ flip
    tables = _merge_tables(len(orders), needs_equal)
    monomials = [Dealt(take(column, mask.value), xor=True).share for column in tables.monomials]

    def evaluated(coefficients: list[np.ndarray]) -> SharedBit:
        products = (word & take(column, opened) for word, column in zip(monomials, coefficients, strict=True))
        parity = (reduce(xor, products).count_bits() & 1).astype(WORD)
        return SharedBit(parity, constant(np.zeros((), WORD)))

    less = evaluated(tables.less)
    return _Order(less, evaluated(tables.equal) if needs_equal else less)


class _MergeTables(NamedTuple):
    """Polynomials in the mask's bits. Each is some columns of words, with one bit for each monomial."""

    monomials: list[np.ndarray]
    """Their values, by mask."""
    less: list[np.ndarray]
    """Their coefficients, by opening."""
    equal: list[np.ndarray]


@cache
def _merge_tables(digits: int, needs_equal: bool) -> _MergeTables:
    """Multiply the order out. A set of bits, such as a monomial, is written as the number that has those bits."""
    patterns = np.arange(1 << (2 * digits - (not needs_equal)), dtype=np.uint16)
    is_equal = [2 << (2 * digit) for digit in range(digits)]
    less = _coefficients([[1 << (2 * digit), *is_equal[:digit]] for digit in range(digits)], patterns)
    equal = _coefficients([is_equal] if needs_equal else [], patterns)
    monomials = [*(less | equal)]
    absent = np.zeros(len(patterns), bool)
    return _MergeTables(
        _packed_columns([(patterns & monomial) == monomial for monomial in monomials]),
        _packed_columns([less.get(monomial, absent) for monomial in monomials]),
        _packed_columns([equal.get(monomial, absent) for monomial in monomials]) if needs_equal else [],
    )


def _coefficients(products: list[list[int]], openings: np.ndarray) -> dict[int, np.ndarray]:
    """Return each monomial's coefficient for each opening, in the XOR of some products of bits."""
    coefficients: dict[int, np.ndarray] = {}
    for factors in products:
        # Each factor contributes its mask bit to the monomial, or else its opened bit to the coefficient.
        for chosen in itertools.product((0, 1), repeat=len(factors)):
            monomial = sum(itertools.compress(factors, chosen))
            rest = sum(factors) - monomial
            coefficients[monomial] = coefficients.get(monomial, False) ^ ((openings & rest) == rest)
    return coefficients


def _packed_columns(bits: list[np.ndarray]) -> list[np.ndarray]:
    """Return columns of bits as columns of words."""
    dtype = narrowest(min(len(bits), WORD_BITS))
    width = 8 * dtype.itemsize
    return [
        reduce(xor, (column.astype(dtype) << place for place, column in enumerate(bits[start : start + width])))
        for start in range(0, len(bits), width)
    ]
