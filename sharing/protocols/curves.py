"""The sigmoid and the exponential, each in two rounds, or in three on a large array.

The first round opens c = x + r. Near zero, both curves are then sums of products of a function of c, which the workers
know, and a function of r, which the dealer shares:

    sigmoid(x) = 1/2 + t + the sum over k of a_k sin(2 pi k t)     with t = 27x / 512, and
                                                                   sin(C - R) = sin C cos R - cos C sin R
    exp(x) = exp(c) * exp(-r)                                      on the low bits of c and r

These repeat, so they hold only inside a window around zero. Two sign tables on the same opening (see `lookups.py`)
tell whether x lies below, inside or above that window. The second round opens the masked value, to truncate it, and
the masked bits of the window, to turn them into numbers. Both are forms then, and their product takes no round. Outside
its window the sigmoid is 0 or 1. Below its window the exponential is 0, and above it the job fails.

Every worker multiplies its own shares by the public coefficients, so these must agree to the last bit on different
machines. They therefore come from sums and products alone, never from the C library.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from ..ring import PRECISION, WORD
from ..tracing.forms import Form, Opening, open_bits
from ..tracing.graph import Node, take
from ..tracing.secret import Secret
from ..tracing.shares import ROUND_BYTES, Dealt, Sharing, open_masked
from .lookups import SharedBit, SignTable, packed

INPUT_LIMIT = 4096.0
"""The limit of the inputs' range check. With its slack that is inside the 16,000 that the sign tables cover."""

EXP_HIGHEST = 1.0

_MAX_INPUT_SCALE = 40  # leaves the coarse table's digit inside the word

# The window is found in small steps. Those wrap around at 256, so steps of 128 say whether x is near enough for them.
_FINE_SPAN_BITS = 9
_COARSE_STEP_BITS = 7
_COARSE_STEP = 1 << _COARSE_STEP_BITS
_BYTES_SPARED_BY_A_ROUND = 64

# The minimax fit of sigmoid(x) - 1/2 - t by sin(2 pi k t) on [-10.2, 10.2]. Its error is 1.9e-4.
_HARMONICS = (0.2673403, 0.0839475, 0.0292274, 0.0103163, 0.0036293, 0.0012944, 0.0005114)
_TURNS = 27
_TURN_BITS = 9
_SIGMOID_STEP = 2
_SIGMOID_EDGE = 10.2
_ANGLE_BITS = 16
_WAVE_SCALE = 14
_COEFFICIENT_SCALE = 16
_SERIES_SCALE = _WAVE_SCALE + _COEFFICIENT_SCALE

# The exponential splits a number into a low part, below 8, and a high part, which counts eights modulo 4.
_EXP_STEP = 4
_LOW_PART_BITS = 3
_SLOTS = 4
_SLOT_SCALE = 32
_FACTOR_SCALE = 22
# exp of 0, 8, -16 and -8: the only differences of high parts inside the window.
_EXP_OF_HIGH_PARTS = np.array([1.0, 2980.9579870417283, 1.1253517471925912e-07, 0.00033546262790251185])
_IS_ZERO = np.array([1, 0, 0, 0], WORD)


def sigmoid(x: Secret) -> Secret:
    """Return the logistic function within 4e-4, so the result can leave [0, 1] by that much."""
    x = _prepared(x)
    opening = x.opening()
    public, mask = (_turns(words, x.scale) for words in (opening.public, opening.mask.value))
    series = public.first_only()
    for number, amplitude in enumerate(_HARMONICS, start=1):
        sine, cosine = (_times(wave, amplitude) for wave in _waves(public, number))
        mask_sine, mask_cosine = (Dealt(wave.astype(np.uint32)).share for wave in _waves(mask, number))
        series += sine * mask_cosine - cosine * mask_sine
    centred = Opening.of(Sharing(series, Dealt(mask))).truncated(_SERIES_SCALE - PRECISION)
    value = centred.plus(1 << (PRECISION - 1))
    window = _window(x, _SIGMOID_STEP - _SIGMOID_EDGE, _SIGMOID_EDGE, _SIGMOID_STEP)
    return Secret(x.checks, (window.above.times(1 << PRECISION) + window.inside * value).sharing, PRECISION, 1.001)


def exp(x: Secret) -> Secret:
    """Return exp(x) within 4e-5 for x up to 0, and that much relatively up to 1. The job fails somewhere from 1 to 5.

    Opening and mask are split at a multiple of 8. The dealer puts exp(-its low part) in one of four slots,
    chosen by its high part, and the workers weight each slot with the rest of the product.
    """
    x = _prepared(x)
    opening = x.opening()
    public, mask = opening.public, opening.mask.value
    public_factor = _exp_of_low_part(public, x.scale, 1) * 2.0**_FACTOR_SCALE
    mask_factor = _rounded(_exp_of_low_part(mask, x.scale, -1) * 2.0**_SLOT_SCALE)
    products = []
    for slot in range(_SLOTS):
        public_high, mask_high = ((words >> (x.scale + _LOW_PART_BITS)) - slot for words in (public, mask))
        dealt = Dealt(take(_IS_ZERO, mask_high) * mask_factor)
        products.append(_rounded(public_factor * take(_EXP_OF_HIGH_PARTS, public_high)) * dealt.share)
    value = Opening.of(sum(products[1:], products[0])).truncated(_SLOT_SCALE + _FACTOR_SCALE - PRECISION)
    highest = EXP_HIGHEST + _EXP_STEP
    window = _window(x, highest - 16, highest, _EXP_STEP)
    x.checks.require_zero(window.above.sharing)
    return Secret(x.checks, (window.inside * value).sharing, PRECISION, bound=math.exp(highest) + 1)


def _prepared(x: Secret) -> Secret:
    """Return x at a scale and within a range that the tables can take."""
    x = x.at_scale(max(x.scale, PRECISION)) if x.scale <= _MAX_INPUT_SCALE else x.reduced()
    x.check_range(INPUT_LIMIT)
    return x


class _Window(NamedTuple):
    """Secret bits that say where a value lies. Below the window both are 0."""

    above: Form
    inside: Form


def _window(x: Secret, low: float, high: float, step: int) -> _Window:
    """Find where x lies. Carries are ignored, so each edge falls somewhere in the step below `low` or `high`."""
    opening = x.opening()

    def tests(step_bits: int, table_bits: int, *edges: float) -> list[SharedBit]:
        shift = x.scale + step_bits
        table = SignTable(opening.mask.value >> shift, table_bits)
        return [table.negative((opening.public - round(edge * 2**x.scale)) >> shift) for edge in edges]

    step_bits = step.bit_length() - 1
    below_low, below_high = tests(step_bits, _FINE_SPAN_BITS - step_bits, low, high)
    # So every x within 64 of zero is near, and none beyond 192.
    far_below, not_far_above = tests(_COARSE_STEP_BITS, 8, -_COARSE_STEP / 2, 3 * _COARSE_STEP / 2)
    near = far_below ^ not_far_above
    between_edges = below_low ^ below_high

    if math.prod(x.shape) * _BYTES_SPARED_BY_A_ROUND > ROUND_BYTES:
        share, flip = _both(near, ~below_high, between_edges)
        far_above_share, far_above_flip = packed([~not_far_above])
        return _Window(*open_bits(share ^ far_above_share, flip ^ far_above_flip, 2))
    far_above, is_near, just_above, between = open_bits(*packed([~not_far_above, near, ~below_high, between_edges]), 4)
    return _Window(above=far_above + is_near * just_above, inside=is_near * between)


def _both(one: SharedBit, first: SharedBit, second: SharedBit) -> SharedBit:
    """Return `one` AND `first`, and above it `one` AND `second`, in a byte. This is Beaver's product, in one round."""
    share, flip = packed([first, second, one])
    opened, mask = open_masked(share, xor=True)

    def factors(bits: Node) -> tuple[Node, Node]:
        return ((bits >> 2) & 1) * 3, bits & 3

    left, right = factors(opened ^ flip)
    left_share, right_share = factors(mask.share)
    left_mask, right_mask = factors(mask.value)
    masks_product = Dealt(left_mask & right_mask, xor=True).share
    return SharedBit((left & right_share) ^ (right & left_share) ^ masks_product, left & right)


def _turns(words: Node, scale: int) -> Node:
    """Return t at the scale of the series. That needs only 32 bits, which halves what the dealer sends."""
    excess_bits = scale + _TURN_BITS - _SERIES_SCALE
    turns = words * _TURNS
    return (turns >> excess_bits if excess_bits > 0 else turns << -excess_bits).astype(np.uint32)


def _waves(turns: Node, harmonic: int) -> tuple[Node, Node]:
    """Return the sine and the cosine of a multiple of an angle."""
    angle = (turns * harmonic) >> (_SERIES_SCALE - _ANGLE_BITS)
    return take(_sines(), angle), take(_sines(), angle + (1 << (_ANGLE_BITS - 2)))


def _times(wave: Node, amplitude: float) -> Node:
    scaled = wave.astype(np.int32) * round(amplitude * 2**_COEFFICIENT_SCALE)
    return (scaled >> _WAVE_SCALE).astype(np.uint32)


def sines_of_a_turn(bits: int) -> np.ndarray:
    """Return the sines of 2^bits angles around the circle, to the same last bit on every machine."""
    turn = 1 << bits
    taylor = [0.0 if n % 2 == 0 else (-1) ** (n // 2) / math.factorial(n) for n in range(32)]
    # The series is best around zero, and sin(a) = -sin(a - pi).
    return -polyval((np.arange(turn) - turn // 2) * (2 * math.pi / turn), taylor)


@cache
def _sines() -> np.ndarray:
    return np.rint(sines_of_a_turn(_ANGLE_BITS) * 2**_WAVE_SCALE).astype(np.int16)


def _exp_of_low_part(words: Node, scale: int, sign: int) -> Node:
    """Return exp(sign * the low part), from Taylor's series for an eighth of it, squared three times."""
    low_part = words & ((1 << (scale + _LOW_PART_BITS)) - 1)
    eighth = low_part.astype(np.int64).astype(np.float64) * math.ldexp(sign, -scale - _LOW_PART_BITS)
    value = eighth * (1 / math.factorial(11))
    for power in range(10, 0, -1):
        value = (value + 1 / math.factorial(power)) * eighth
    value += 1.0
    for _ in range(3):
        value = value * value
    return value


def _rounded(positive: Node) -> Node:
    return (positive + 0.5).astype(np.int64).astype(WORD)
