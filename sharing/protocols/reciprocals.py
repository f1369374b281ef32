"""Reciprocals. They keep extra fractional bits, so that a quotient is as exact as any other number.

A count is small and whole, so its reciprocal is looked up in a table. Any other x takes eight rounds:

    1 to 3    Compare x with edges half an octave apart. The verdicts pick a guess g, within 18% of 1 / x.
    4         Open g.
    5         Open and truncate the error e = 1 - x * g.
    6 to 8    Three times, set g to g * (1 + e), and e to e^2. This is Newton's iteration in Goldschmidt's arrangement:
              neither product waits for the other, so a step takes one round.

The comparisons with the first and the last edge also serve as the range check.
"""

import math

import numpy as np

from ..ring import PRECISION, WORD, encode
from ..tracing.forms import Form, Opening
from ..tracing.graph import apply
from ..tracing.secret import Secret
from .comparison import negative
from .lookups import lookup

_MAX_SPAN = 2**24
_ERROR_SCALE = 20
_SPARE_BITS = 2
_NEWTON_STEPS = 3
_HALF_OCTAVE = 1.4142

# The edges begin a little below the range and end a little above it, so that its own ends pass.
_FIRST_EDGE = 0.99
_SPARE_HALF_OCTAVES = 0.1


def reciprocal(x: Secret, low: float, high: float) -> Secret:
    """Return 1 / x within 3e-5 relatively, for x from `low` to `high`, which is at most 2^24 times `low`.

    Beyond 2^22 times `low` the ring has no spare bits, and the error is up to 5e-5.

    A count is looked up in one round, at `high` dealt words each, and is taken as `low` where it is below
    that. Anything else takes eight rounds, and fails the job outside the range.
    """
    if not 0 < high / low <= _MAX_SPAN:
        raise ValueError("the range of a reciprocal is too wide")
    scale = PRECISION + max(0, math.ceil(math.log2(high)))
    if x.scale == 0:
        counts = np.arange(int(high) + 1)
        return lookup(1 / np.maximum(counts, low), x, scale)

    # Each step rounds the guess by up to its last place. Spare bits leave only the last rounding to count.
    spare_bits = _SPARE_BITS if high / low <= _MAX_SPAN >> _SPARE_BITS else 0
    guess = _first_guess(x, _edges(low, high), scale + spare_bits)
    product_scale = PRECISION + scale + spare_bits
    excess = (x.stored().form() * guess).plus(-(1 << product_scale))
    error = _truncated(excess, product_scale - _ERROR_SCALE).times(-1)
    for steps_left in reversed(range(_NEWTON_STEPS)):
        dropped_bits = _ERROR_SCALE if steps_left else _ERROR_SCALE + spare_bits
        guess = _truncated(guess * error.plus(1 << _ERROR_SCALE), dropped_bits)
        error = _truncated(error * error, _ERROR_SCALE)
    return Secret(x.checks, guess, scale, bound=1.02 / low, precision=scale)


def _edges(low: float, high: float) -> np.ndarray:
    """Return numbers half an octave apart that enclose the range."""
    intervals = math.ceil(2 * math.log2(high / low) + _SPARE_HALF_OCTAVES)
    first_two = (_FIRST_EDGE * low, _FIRST_EDGE * low * _HALF_OCTAVE)
    return np.array([math.ldexp(first_two[n % 2], n // 2) for n in range(intervals + 1)])


def _first_guess(x: Secret, edges: np.ndarray, scale: int) -> Form:
    """Return the reciprocal of the middle of the interval that x lies in, and fail the job if it lies in none."""
    below = negative(x[..., None] - edges)
    x.checks.require_zero(below[..., 0].sharing)
    x.checks.require_zero((below[..., -1] - 1).sharing)
    guesses = encode(2 / (edges[1:] + edges[:-1]), scale)
    # The drops at all the edges above x add up to the guess for its interval.
    drops = np.r_[WORD.type(0), guesses[:-1] - guesses[1:], guesses[-1]]
    return Opening.of(apply(lambda bits: np.asarray(bits @ drops), below.sharing.share)).form


def _truncated(value: Form, shift: int) -> Form:
    return Opening.of(value.sharing).truncated(shift)
