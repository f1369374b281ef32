"""Reciprocals. They keep extra fractional bits, so that a quotient is as exact as any other number."""

import math

import numpy as np

from ..ring import PRECISION, WORD, encode
from ..tracing.forms import Opening
from ..tracing.graph import apply, constant
from ..tracing.secret import Secret
from .lookups import lookup
from .ordering import negative

_ERROR_SCALE = 20
_NEWTON_STEPS = 3


def reciprocal(x: Secret, low: float, high: float) -> Secret:
    """1 / x within 3e-5 relatively, for x from `low` to `high`, which is at most 2^24 times `low`.

    A count is looked up in one round, at `high` dealt words each, and is taken as `low` where it is below
    that. Anything else takes eight rounds, and fails the job outside the range.
    """
    if not 0 < high / low <= 2**24:
        raise ValueError("the range of a reciprocal is too wide")
    scale = PRECISION + max(0, math.ceil(math.log2(high)))
    if x.scale == 0:
        return lookup(1 / np.maximum(np.arange(int(high) + 1), low), x, scale)
    # Edges half an octave apart give a first guess within 18%, and each step squares that error.
    half_octaves = range(math.ceil(2 * math.log2(high / low) + 0.1) + 1)
    edges = np.array([math.ldexp(0.99 * low * (1.4142 if n % 2 else 1), n // 2) for n in half_octaves])
    x.opening()
    below = negative(x[..., None] - edges).share
    x.checks.require_zero(below[..., 0])
    x.checks.require_zero(below[..., -1] - constant(np.ones(1, WORD)).first_only())
    guesses = encode(2 / (edges[1:] + edges[:-1]), scale)
    drops = np.r_[WORD.type(0), guesses[:-1] - guesses[1:], guesses[-1]]
    guess = Opening.of(apply(lambda bits: np.asarray(bits @ drops), below)).form
    x = x.stored()
    excess = Opening.of((x.form() * guess).plus(-(1 << PRECISION + scale)).share)
    error = excess.truncated(PRECISION + scale - _ERROR_SCALE).times(-1)
    for _ in range(_NEWTON_STEPS):
        guess = Opening.of((guess * error.plus(1 << _ERROR_SCALE)).share).truncated(_ERROR_SCALE)
        error = Opening.of((error * error).share).truncated(_ERROR_SCALE)
    return Secret(x.checks, guess, scale, 1.02 / low, scale)
