"""Logarithms in array code, for the log loss. On shares each is within 1e-4."""

import math

import numpy as np

from ...sharing import ops
from ...sharing.ops import Array

# The minimax fit of log(1 + t) on [0, 1] by t, ..., t^5. Its error is 1e-5.
_SERIES = (0.99949436, -0.49190026, 0.28945349, -0.13604123, 0.03215072)
_SIGN_TOLERANCE = 2.0**-8  # softplus is right with either sign, as long as the series holds
_OCTAVES = np.arange(-16, 7)
"""The powers of two between which a number is placed. The first is the last place of a stored number."""


def _log1p(t: Array) -> Array:
    """Return log(1 + t), for t from 0 to 1."""
    t = ops.within(t, 2)
    square = t * t
    first, second, third, fourth, fifth = _SERIES
    return first * t + second * square + (square * t) * (third + fourth * t + fifth * square)


def softplus(x: Array) -> Array:
    """Return log(1 + exp(x))."""
    negative_part = ops.negative(x, _SIGN_TOLERANCE) * x
    return x - negative_part + _log1p(ops.exp(2 * negative_part - x))


def floored_log(x: Array, floor: float) -> Array:
    """Return log(x) for x below 64. Whatever is below 2^-16 is taken as `floor`."""
    reached = 1 - ops.negative(x[..., None] - 2.0**_OCTAVES)
    in_octave = reached[..., :-1] - reached[..., 1:]
    octaves = _OCTAVES[:-1]
    # Whole factors lift x into the highest octave, which rounds nothing.
    lifted = x * (in_octave * 2 ** (octaves[-1] - octaves)).sum(-1)
    excess = lifted / 2.0 ** octaves[-1] - reached[..., 0]
    whole_octaves = (in_octave * octaves).sum(-1)
    return whole_octaves * np.array(math.log(2)) + _log1p(excess) + (1 - reached[..., 0]) * math.log(floor)
