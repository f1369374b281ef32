"""The exponential over a wide range, exact to about seven digits, from one opening and with no further round.

With the opening c = x + r, both c and r are cut at a multiple of 4, into a high part and a low part:

    exp(x) = exp(c_low + 4 * (c_high - r_high)) * exp(-r_low)

Inside a window of 28, the high parts differ by one of eight numbers. So the dealer puts exp(-r_low) into one of eight
slots, chosen by r_high, and the workers weight each slot with the rest of the product. A weight is rounded up or down
by chance, with the top bits of c for dice, so that even a result far below its last place is right on average.
"""

import math
from decimal import Context, Decimal
from functools import cache, reduce
from operator import add

import numpy as np

from ..ring import WORD, WORD_BITS
from ..tracing.graph import Node, take
from ..tracing.secret import Secret
from ..tracing.shares import Dealt, Sharing

WINDOW = 28
MAX_SCALE = 46
"""With more fractional bits in x, the dice would not be independent of it."""

_LOW_PART_BITS = 2
_SLOTS = 8
_SLOT_SCALE = 29
_WEIGHT_SCALE = 32
_DICE_BITS = 12
_TABLE_BITS = 10
_IS_ZERO = (np.arange(_SLOTS) == 0).astype(WORD)


def exp_below(x: Secret, top: float) -> Secret:
    """Return exp(x) where x lies in the window that ends at `top`, a multiple of 1/4. Elsewhere it means nothing."""
    if not _TABLE_BITS <= x.scale <= MAX_SCALE:
        raise ValueError("the exponential cannot take this many fractional bits")
    _, top_bits = math.frexp(_exp(top))
    opening = x.opening()
    public = opening.public - round(math.ldexp(top, x.scale))
    mask = opening.mask.value
    weight = _exp_of_low_part(public, x.scale, 1) * math.ldexp(_exp(top), _WEIGHT_SCALE - top_bits)
    dice = (_floats(public >> (WORD_BITS - _DICE_BITS)) + 0.5) * 2.0**-_DICE_BITS
    mask_factor = _floor(_exp_of_low_part(mask, x.scale, -1) * 2.0**_SLOT_SCALE + 0.5)
    public_high, mask_high = (words >> (x.scale + _LOW_PART_BITS) for words in (public, mask))
    products = []
    for slot in range(_SLOTS):
        dealt = Dealt(take(_IS_ZERO, mask_high - slot) * mask_factor)
        products.append(_floor(weight * take(_high_parts(), public_high - slot) + dice) * dealt.share)
    return Secret(x.checks, Sharing(reduce(add, products)), _SLOT_SCALE + _WEIGHT_SCALE - top_bits, _exp(top))


def _exp(value: float) -> float:
    """Return exp(value) to the same last bit on every machine, which the C library does not promise."""
    return float(Decimal(value).exp(Context(prec=20)))


@cache
def _high_parts() -> np.ndarray:
    """Return the exponential of each difference of high parts, which counts modulo the slots and is at most 0."""
    return np.array([_exp(-(-difference % _SLOTS) << _LOW_PART_BITS) for difference in range(_SLOTS)])


@cache
def _low_parts(sign: int) -> np.ndarray:
    ratio = _exp(math.ldexp(sign, _LOW_PART_BITS - _TABLE_BITS))
    return np.cumprod(np.r_[1.0, np.full((1 << _TABLE_BITS) - 1, ratio)])


def _exp_of_low_part(words: Node, scale: int, sign: int) -> Node:
    """Return exp(sign * the low part), from a table for its first bits and from Taylor's series for the rest."""
    rest_bits = scale + _LOW_PART_BITS - _TABLE_BITS
    rest = _floats(words & ((1 << rest_bits) - 1)) * math.ldexp(sign, -scale)
    return take(_low_parts(sign), words >> rest_bits) * (((rest * (1 / 6) + 0.5) * rest + 1.0) * rest + 1.0)


def _floats(words: Node) -> Node:
    return words.astype(np.int64).astype(np.float64)


def _floor(positive: Node) -> Node:
    return positive.astype(np.int64).astype(WORD)
