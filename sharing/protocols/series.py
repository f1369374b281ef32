"""The logarithm, reciprocal and square root of a number from 1 to 4, from one opening and with no further round.

Each is a Fourier series of period 8 that was fitted on that stretch alone. With the opening c = x + r, and the angles
C and R that c and r have in that period,

    a cos(C - R) + b sin(C - R) = (a cos C + b sin C) * cos R + (a sin C - b cos C) * sin R

The workers know the brackets, and the dealer shares the waves of r. Several functions of one x use the same waves.
As in `curves.py`, whatever the workers multiply their shares by comes from sums and products alone.
"""

import math
from functools import cache, reduce
from operator import add

import numpy as np

from ..ring import WORD, WORD_BITS, encode
from ..tracing.graph import Node, constant, take
from ..tracing.secret import Secret
from ..tracing.shares import Dealt, Sharing
from .curves import sines_of_a_turn

Series = tuple[float, ...]
"""The constant, and then the amplitudes of each harmonic's cosine and sine."""

# fmt: off
# Nearly minimax fits from 0.93 to 4. The logarithm is exact at 1, and the root at 0 too.
LOG = (  # within 4e-8
    -1.8377467633, -3.4162122574, 3.5219519505, 1.0116904389, 2.9771441341, 1.6919212274, 0.2278270146, 0.413606127,
    -0.6282702852, -0.1356974206, -0.2204661107, -0.0651223202, 0.008155932, -0.0031835046, 0.0104978112, 0.0006948834,
    0.000593259,
)
RECIPROCAL = (  # within 4e-7, relatively
    9.6094544703, 8.9501273967, -13.6480589967, -5.1073261502, -10.2382402497, -6.5023072386, -0.2767788973,
    -1.4970338727, 2.5475089679, 0.5546379539, 0.8778358805, 0.265913725, -0.0259587753, 0.0159547912, -0.0422064692,
    -0.0025951744, -0.0027526406,
)
ROOT = (  # within 2e-7, relatively
    -1.5130308179, -2.773705063, 4.7897737916, 2.6465234961, 2.9286154179, 2.1740850245, -0.9162849925, -0.0648995146,
    -1.1387203355, -0.4126851011, -0.1217264162, -0.0705368301, 0.096538355, 0.0123052885, 0.0181453632, 0.0019435178,
    -0.0005023968,
)
# From 1 to 2.07, half as many harmonics are enough. Both are exact at 1.
SHORT_LOG = (  # within 2e-7
    -7.1554618145, 0.5915094696, 11.9121259927, 5.1781981288, -1.4251817786, -0.6970205938, -1.2327063587,
    -0.1180252051, 0.1172079671,
)
SHORT_RECIPROCAL = (  # within 8e-7, relatively
    29.4656037195, -7.6771201795, -44.7066054364, -20.1187440447, 8.0291255319, 3.414459317, 4.838612077, 0.4608697187,
    -0.5451434048,
)
# fmt: on

_PERIOD_BITS = 3
_TABLE_BITS = 11
_WAVE_SCALE = 30
_AMPLITUDE_SCALE = 26
_MAX_VALUE = 2.1
_LIFT = 1 << 34


class Waves:
    """The waves of one opened value, from which any series of so many harmonics follows."""

    def __init__(self, x: Secret, harmonics: int) -> None:
        opening = x.opening()
        self._checks = x.checks
        self._public = _waves(opening.public, x.scale, harmonics)
        self._dealt = [
            [Dealt(_words(wave * 2.0**_WAVE_SCALE)) for wave in pair]
            for pair in _waves(opening.mask.value, x.scale, harmonics)
        ]

    def sum(self, series: Series) -> Secret:
        """Return the series with 56 fractional bits, for x that is known to lie where it was fitted."""
        amplitudes = [math.ldexp(amplitude, _AMPLITUDE_SCALE) for amplitude in series[1:]]
        harmonics = zip(amplitudes[::2], amplitudes[1::2], self._public, self._dealt, strict=True)
        terms = []
        for a, b, (cosine, sine), (mask_cosine, mask_sine) in harmonics:
            terms.append(_words(cosine * a + sine * b) * mask_cosine.share)
            terms.append(_words(sine * a - cosine * b) * mask_sine.share)
        scale = _WAVE_SCALE + _AMPLITUDE_SCALE
        total = Sharing(reduce(add, terms)).plus(constant(encode(series[0], scale)))
        return Secret(self._checks, total, scale, _MAX_VALUE)


def _waves(words: Node, scale: int, harmonics: int) -> list[tuple[Node, Node]]:
    """Return the cosine and the sine of each multiple of the words' angle."""
    turn = words << (WORD_BITS - _PERIOD_BITS - scale)
    rest_bits = WORD_BITS - _TABLE_BITS
    coarse = turn >> rest_bits
    coarse_cosine = take(_sines(), coarse + (1 << (_TABLE_BITS - 2)))
    coarse_sine = take(_sines(), coarse)
    rest = (turn & ((1 << rest_bits) - 1)).astype(np.int64).astype(np.float64) * math.ldexp(math.tau, -WORD_BITS)
    square = rest * rest
    rest_cosine = square * -0.5 + 1.0
    rest_sine = rest * (square * (-1 / 6) + 1.0)
    cosine = coarse_cosine * rest_cosine - coarse_sine * rest_sine
    sine = coarse_sine * rest_cosine + coarse_cosine * rest_sine
    twice_cosine = cosine + cosine
    waves = [(cosine, sine), (twice_cosine * cosine - 1.0, twice_cosine * sine)]
    while len(waves) < harmonics:
        (older_cosine, older_sine), (last_cosine, last_sine) = waves[-2:]
        waves.append((twice_cosine * last_cosine - older_cosine, twice_cosine * last_sine - older_sine))
    return waves


@cache
def _sines() -> np.ndarray:
    return sines_of_a_turn(_TABLE_BITS)


def _words(values: Node) -> Node:
    """Round to the nearest whole number. A conversion alone would round towards zero, which adds up over many rows."""
    return (values + (_LIFT + 0.5)).astype(np.int64).astype(WORD) - _LIFT
