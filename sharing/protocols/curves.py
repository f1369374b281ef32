"""The sigmoid and the exponential, each in two rounds.

The first round opens c = x + r. Near zero, both curves are then sums of products of a function of c, which the workers
know, and a function of r, which the dealer shares:

    sigmoid(x) = 1/2 + x/32 + the sum over k of a_k sin(k pi x / 16)     and sin(C - R) = sin C cos R - cos C sin R
    exp(x) = exp(c) * exp(-r)                                            on the low bits of c and r

These repeat every 32, so they hold only inside a window around zero. Two sign tables on the same opening (see
`lookups.py`) tell whether x lies below, inside or above that window. The second round opens the masked value, to
truncate it, and the masked bits of the window, to turn them into numbers. Both are forms then, and their product takes
no round. Outside its window the sigmoid is 0 or 1. Below its window the exponential is 0, and above it the job fails.

Every worker multiplies its own shares by the public coefficients, so these must agree to the last bit on different
machines. They therefore come from sums and products alone, never from the C library.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from ..ring import PRECISION, WORD, decode, encode
from ..tracing.forms import Form, Opening, open_bits
from ..tracing.graph import Dealt, Node, apply
from ..tracing.secret import Secret
from .lookups import SignTable

INPUT_LIMIT = 4096.0
"""The limit of the inputs' range check. With its slack that is inside the 16,000 that the sign tables cover."""

EXP_HIGHEST = 1.0

_MAX_INPUT_SCALE = 40  # leaves the coarse table's digit inside the word
_PERIOD_BITS = 5

# The window is found in steps of 4. Those wrap around at 256, so steps of 128 say whether x is near enough for them.
_FINE_STEP_BITS = 2
_FINE_STEP = 1 << _FINE_STEP_BITS
_COARSE_STEP_BITS = 7
_COARSE_STEP = 1 << _COARSE_STEP_BITS

# The minimax fit of sigmoid(x) - 1/2 - x/32 by sin(k pi x / 16) on [-12, 12]. Its error is 4.3e-4.
_HARMONICS = np.array(
    [0.2920255, 0.1377268, 0.0467131, 0.0514771, 0.0010001, 0.0240619, -0.0055566, 0.0099582, -0.0024998, 0.0026928]
)
_ANGLE_BITS = 16
_WAVE_SCALE = 13
_COEFFICIENT_SCALE = 16
_SERIES_SCALE = _WAVE_SCALE + _COEFFICIENT_SCALE

# The exponential splits a number into a low part, below 8, and a high part, which counts eights modulo 4.
_LOW_PART_BITS = 3
_SLOTS = 4
_SLOT_SCALE = 32
_FACTOR_SCALE = 22
# exp of 0, 8, -16 and -8: the only differences of high parts inside the window.
_EXP_OF_HIGH_PARTS = np.array([1.0, 2980.9579870417283, 1.1253517471925912e-07, 0.00033546262790251185])


def sigmoid(x: Secret) -> Secret:
    """Return the logistic function within 7e-4, so the result can leave [0, 1] by that much."""
    x = _prepared(x)
    opening = x.opening()
    # The series needs only 32 bits, which halves what the dealer sends.
    waves = Dealt(apply(_mask_waves, opening.mask.value, x.scale)).share
    coefficients = apply(_wave_coefficients, opening.public, x.scale)
    series = apply(np.einsum, "...k,...k->...", coefficients, waves)
    # For x / 32, shifting each share on its own loses at most Q last places of 2^-29.
    excess_bits = x.scale + _PERIOD_BITS - _SERIES_SCALE
    slope = x.share >> excess_bits if excess_bits > 0 else x.share << -excess_bits
    centred = Opening.of(series + slope.astype(np.uint32)).truncated(_SERIES_SCALE - PRECISION)
    value = centred.plus(1 << (PRECISION - 1))
    window = _window(x, low=-8, high=12)
    share = (window.above.share << PRECISION) + (window.inside * value).share
    return Secret(x.checks, share, PRECISION, bound=1.001)


def exp(x: Secret) -> Secret:
    """Return exp(x) within 4e-5 for x up to 0, and that much relatively up to 1. The job fails somewhere from 1 to 5.

    Opening and mask are split at a multiple of 8. The dealer puts exp(-its low part) in one of four slots,
    chosen by its high part, and the workers weight each slot with the rest of the product.
    """
    x = _prepared(x)
    opening = x.opening()
    slots = Dealt(apply(_exp_slots, opening.mask.value, x.scale)).share
    factors = apply(_exp_factors, opening.public, x.scale)
    product = apply(np.einsum, "...k,...k->...", factors, slots)
    value = Opening.of(product).truncated(_SLOT_SCALE + _FACTOR_SCALE - PRECISION)
    window = _window(x, low=-12, high=4, offset=int(EXP_HIGHEST))
    x.checks.require_zero(window.above.share)
    bound = math.exp(EXP_HIGHEST + _FINE_STEP) + 1
    return Secret(x.checks, (window.inside * value).share, PRECISION, bound)


def _prepared(x: Secret) -> Secret:
    """Return x at a scale and within a range that the tables can take."""
    x = x.at_scale(max(x.scale, PRECISION)) if x.scale <= _MAX_INPUT_SCALE else x.reduced()
    x.check_range(INPUT_LIMIT)
    return x


class _Window(NamedTuple):
    """Secret bits that say where a value lies. Below the window both are 0."""

    above: Form
    inside: Form


def _window(x: Secret, low: int, high: int, offset: int = 0) -> _Window:
    """Find where x - offset lies. Carries are ignored, so each edge falls somewhere in the 4 below `low` or `high`."""
    opening = x.opening()
    public = opening.public - (offset << x.scale)
    mask = opening.mask.value

    fine = SignTable(mask >> (x.scale + _FINE_STEP_BITS), bits=7)
    fine_digit = public >> (x.scale + _FINE_STEP_BITS)
    coarse = SignTable(mask >> (x.scale + _COARSE_STEP_BITS), bits=8)
    # With half a step added, the coarse digits differ by 0 or 1 for every x within 64 of zero.
    coarse_digit = (public + ((_COARSE_STEP // 2) << x.scale)) >> (x.scale + _COARSE_STEP_BITS)

    tests = [
        coarse.negative(coarse_digit - 2),
        coarse.negative(coarse_digit),
        fine.negative(fine_digit - high // _FINE_STEP),
        fine.negative(fine_digit - low // _FINE_STEP),
    ]
    share = _pack_window_bits(*(test.share for test in tests))
    flip = _pack_window_bits(*(test.flip for test in tests))
    # Bits 0 and 2 were packed as their opposites.
    far_above, near, just_above, between_edges = open_bits(share, flip ^ 0b0101, 4)
    return _Window(above=far_above + near * just_above, inside=near * between_edges)


def _pack_window_bits(not_far_above: Node, far_below: Node, below_high: Node, below_low: Node) -> Node:
    """Pack the four tests into a byte. It is linear under XOR, so it serves for shares and for flips."""
    near = not_far_above ^ far_below
    between_edges = below_high ^ below_low
    return (not_far_above | (near << 1) | (below_high << 2) | (between_edges << 3)).astype(np.uint8)


class _WaveTables(NamedTuple):
    """The two factors of the sigmoid's series, with a row for each angle."""

    waves: np.ndarray
    """The dealer's: each harmonic's cosine, and then each one's sine."""
    coefficients: np.ndarray
    """The workers': what each of those is multiplied with."""


@cache
def _wave_tables() -> _WaveTables:
    turn = 1 << _ANGLE_BITS
    taylor = [0.0 if n % 2 == 0 else (-1) ** (n // 2) / math.factorial(n) for n in range(32)]
    # The series is best around zero, and sin(a) = -sin(a - pi).
    sine = -polyval((np.arange(turn) - turn // 2) * (2 * math.pi / turn), taylor)
    angles = np.arange(turn)[:, None] * np.arange(1, len(_HARMONICS) + 1)
    sines = sine[angles % turn]
    cosines = sine[(angles + turn // 4) % turn]
    waves = np.hstack([cosines, sines]) * 2**_WAVE_SCALE
    coefficients = np.hstack([sines * _HARMONICS, -cosines * _HARMONICS]) * 2**_COEFFICIENT_SCALE
    return _WaveTables(np.rint(waves).astype(np.int16), np.rint(coefficients).astype(np.int16))


def _rows_by_angle(table: np.ndarray, words: np.ndarray, scale: int) -> np.ndarray:
    angles = (words >> np.uint64(scale + _PERIOD_BITS - _ANGLE_BITS)).astype(np.uint16)
    return table.take(angles, axis=0).astype(np.uint32)


def _mask_waves(mask: np.ndarray, scale: int) -> np.ndarray:
    return _rows_by_angle(_wave_tables().waves, mask, scale)


def _wave_coefficients(public: np.ndarray, scale: int) -> np.ndarray:
    return _rows_by_angle(_wave_tables().coefficients, public, scale)


def _low_part(words: np.ndarray, scale: int) -> np.ndarray:
    return decode(words & np.uint64((1 << (scale + _LOW_PART_BITS)) - 1), scale)


def _high_part(words: np.ndarray, scale: int) -> np.ndarray:
    return (words >> np.uint64(scale + _LOW_PART_BITS)) & np.uint64(_SLOTS - 1)


def _exp_slots(mask: np.ndarray, scale: int) -> np.ndarray:
    """Return exp(-the mask's low part) in the slot of its high part. Only the dealer runs this, so it may use libm."""
    is_its_slot = _high_part(mask, scale)[..., None] == np.arange(_SLOTS, dtype=WORD)
    return is_its_slot * encode(np.exp(-_low_part(mask, scale)), _SLOT_SCALE)[..., None]


def _exp_factors(public: np.ndarray, scale: int) -> np.ndarray:
    """Return, for each slot, exp(the opening's low part) times exp(its high part less the slot's)."""
    # Taylor's series for an eighth of the low part, squared three times.
    low_factor = polyval(_low_part(public, scale) / 8, [1 / math.factorial(n) for n in range(12)])
    for _ in range(3):
        low_factor = low_factor * low_factor
    differences = (np.arange(_SLOTS)[:, None] - np.arange(_SLOTS)) % _SLOTS
    by_high_part = _EXP_OF_HIGH_PARTS[differences] * 2**_FACTOR_SCALE
    high_factors = by_high_part.take(_high_part(public, scale).view(np.int64), axis=0)
    return (low_factor[..., None] * high_factors + 0.5).astype(np.int64).view(WORD)
