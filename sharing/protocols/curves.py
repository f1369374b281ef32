"""The sigmoid and the exponential, each in two rounds.

Both are linear in functions of the input's mask that the dealer shares, but only inside a window around
zero. Digit tables on the same opening tell on which side of the window the input lies.

Every worker multiplies its own shares by the public coefficients, so these must agree to the last bit
on different machines. They therefore come from sums and products alone, never from the C library.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyval

from ..ring import PRECISION, WORD, decode, encode
from ..tracing.forms import Form, Opening, open_bits
from ..tracing.graph import Dealt, apply
from ..tracing.secret import Secret
from .lookups import SignTable

INPUT_LIMIT = 4096.0
"""Inputs are guarded to this. With the guard's slack that is inside the 16,000 that the tables cover."""

EXP_HIGHEST = 1.0

# The minimax fit of sigmoid(x) - 1/2 - x/32 by sin(k pi x / 16) on [-12, 12]. Its error is 4.3e-4.
_HARMONICS = np.array(
    [0.2920255, 0.1377268, 0.0467131, 0.0514771, 0.0010001, 0.0240619, -0.0055566, 0.0099582, -0.0024998, 0.0026928]
)  # fmt: skip
_ANGLE_BITS = 16
_WAVE_SCALE, _COEFFICIENT_SCALE = 13, 16
_SERIES_SCALE = _WAVE_SCALE + _COEFFICIENT_SCALE


@dataclass(frozen=True)
class _Window:
    above: Form
    inside: Form


def _window(x: Secret, low: int, high: int, offset: int = 0) -> _Window:
    """Where x - offset lies. Carries are ignored, so each edge falls somewhere in the 4 below `low` or `high`."""
    opening, scale = x.opening(), x.scale
    public, mask = opening.public - (offset << scale), opening.mask.value
    # Steps of 4 wrap around at 256, so steps of 128 say whether x is near enough to trust them.
    fine, fine_digit = SignTable(mask >> scale + 2, 7), public >> scale + 2
    coarse, coarse_digit = SignTable(mask >> scale + 7, 8), (public + (64 << scale)) >> scale + 7
    tests = [
        coarse.negative(coarse_digit - 2),
        coarse.negative(coarse_digit),
        fine.negative(fine_digit - high // 4),
        fine.negative(fine_digit - low // 4),
    ]
    share, flip = (
        (a | (a ^ b) << 1 | c << 2 | (c ^ d) << 3).astype(np.uint8) for a, b, c, d in zip(*tests, strict=True)
    )
    far_above, near, just_above, inside = open_bits(share, flip ^ 0b0101, 4)
    return _Window(far_above + near * just_above, near * inside)


def _prepared(x: Secret) -> Secret:
    x = x.at_scale(max(x.scale, PRECISION)) if x.scale <= 40 else x.reduced()
    x.check_range(INPUT_LIMIT)
    return x


@cache
def _waves() -> tuple[np.ndarray, np.ndarray]:
    """By angle: the dealer's cosines and sines, and the public coefficients that go with them."""
    turn = 1 << _ANGLE_BITS
    taylor = [0.0 if n % 2 == 0 else (-1) ** (n // 2) / math.factorial(n) for n in range(32)]
    sine = -polyval((np.arange(turn) - turn // 2) * (2 * math.pi / turn), taylor)
    angles = np.arange(turn)[:, None] * np.arange(1, len(_HARMONICS) + 1)
    sines, cosines = sine[angles % turn], sine[(angles + turn // 4) % turn]
    dealt = np.hstack([cosines, sines]) * 2**_WAVE_SCALE
    public = np.hstack([sines * _HARMONICS, -cosines * _HARMONICS]) * 2**_COEFFICIENT_SCALE
    return np.rint(dealt).astype(np.int16), np.rint(public).astype(np.int16)


def _wave_rows(words: np.ndarray, scale: int, table: int) -> np.ndarray:
    angle = (words >> np.uint64(scale + 5 - _ANGLE_BITS)).astype(np.uint16)
    return _waves()[table].take(angle, axis=0).astype(np.uint32)


def sigmoid(x: Secret) -> Secret:
    """Within 6e-4 of the logistic function, so it can leave [0, 1] by that much."""
    x = _prepared(x)
    opening = x.opening()
    # The series needs only 32 bits, which halves what the dealer sends.
    waves = Dealt(apply(_wave_rows, opening.mask.value, x.scale, 0)).share
    coefficients = apply(_wave_rows, opening.public, x.scale, 1)
    series = apply(np.einsum, "...k,...k->...", coefficients, waves)
    # Shifting each share on its own loses at most Q last places of 2^-29.
    excess = x.scale + 5 - _SERIES_SCALE
    slope = (x.share >> excess if excess > 0 else x.share << -excess).astype(np.uint32)
    value = Opening.of(series + slope).truncated(_SERIES_SCALE - PRECISION).plus(1 << PRECISION - 1)
    window = _window(x, -8, 12)
    return Secret(x.checks, (window.above.share << PRECISION) + (window.inside * value).share, PRECISION, 1.001)


def _exp_slots(mask: np.ndarray, scale: int) -> np.ndarray:
    slot = (mask >> np.uint64(scale + 3)) & np.uint64(3)
    low_part = decode(mask & np.uint64((8 << scale) - 1), scale)
    return (slot[..., None] == np.arange(4, dtype=WORD)) * encode(np.exp(-low_part), 32)[..., None]


def _exp_factors(public: np.ndarray, scale: int) -> np.ndarray:
    eighth = decode(public & np.uint64((8 << scale) - 1), scale) / 8
    value = polyval(eighth, [1 / math.factorial(n) for n in range(12)])
    for _ in range(3):
        value = value * value
    # exp of 0, 8, -16 and -8: the only differences of high parts inside the window.
    steps = np.array([1.0, 2980.9579870417283, 1.1253517471925912e-07, 0.00033546262790251185]) * 2**22
    by_slot = steps[(np.arange(4)[:, None] - np.arange(4)) % 4]
    high_part = ((public >> np.uint64(scale + 3)) & np.uint64(3)).view(np.int64)
    return (value[..., None] * by_slot.take(high_part, axis=0) + 0.5).astype(np.int64).view(WORD)


def exp(x: Secret) -> Secret:
    """Within 4e-5 for x up to 0, and that much relatively up to 1. The job fails somewhere between 1 and 5.

    Opening and mask are split at a multiple of 8. The dealer puts exp(-its low part) in one of four slots,
    chosen by its high part, and the workers weight each slot with the rest of the product.
    """
    x = _prepared(x)
    opening = x.opening()
    slots = Dealt(apply(_exp_slots, opening.mask.value, x.scale)).share
    product = apply(np.einsum, "...k,...k->...", apply(_exp_factors, opening.public, x.scale), slots)
    value = Opening.of(product).truncated(54 - PRECISION)
    window = _window(x, -12, 4, offset=int(EXP_HIGHEST))
    x.checks.require_zero(window.above.share)
    return Secret(x.checks, (window.inside * value).share, PRECISION, math.exp(EXP_HIGHEST + 4) + 1)
