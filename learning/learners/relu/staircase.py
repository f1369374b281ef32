"""Rough functions of a number whose range is too wide for a table."""

import math
from collections.abc import Callable

import numpy as np

from ....sharing import ops
from ....sharing.ops import Array

_TOLERANCE_OCTAVES = 4


def staircase(x: Array, function: Callable[[np.ndarray], np.ndarray], lowest: int, highest: int) -> Array:
    """Return a function's value, rounded to a whole number, at the middle of the half octave that x lies in.

    The stairs run from 2^lowest to 2^highest, and are level beyond. On shares it takes three rounds, and a comparison
    for each stair. All parties must get the same bits from `function`, so it may use only arithmetic and square roots.
    """
    root_of_two = math.sqrt(2)
    octaves = range(lowest, highest)
    edges = np.array([math.ldexp(start, octave) for octave in octaves for start in (1, root_of_two)])
    middles = np.r_[edges[0] / root_of_two, edges] * math.sqrt(root_of_two)
    levels = np.rint(function(middles)).astype(np.int64)
    is_below = ops.negative(x[..., None] - edges, tolerance=2.0 ** (lowest - _TOLERANCE_OCTAVES))
    level = (is_below * -np.diff(levels)).sum(-1) + levels[-1]
    return ops.known_within(level, float(np.abs(levels).max()))
