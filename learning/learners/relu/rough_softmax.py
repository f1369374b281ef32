"""The errors of a softmax, for training: far fewer rounds than `logistic.softmax`, and right on average.

With odds = exp(scores - their maximum), the errors are (odds - y * total) / total. The bracket is exact, so a rough
1 / total only gives the row a weight near 1. It cannot make a right answer look wrong, or a rare class look common.
"""

import math

import numpy as np

from ....sharing import logistic, ops
from ....sharing.ops import Array

SCORE_LIMIT = 2048.0
"""The gap between two scores must fit `ops.exp`."""

_TOLERANCE = 2.0**-7
_MAX_COMPARED_AT_ONCE = 6  # all their pairs are compared
_TOTAL_STEP = 1 / 4
_MAX_ODDS = 1.25  # above 1, since the maximum is found only within the tolerance


def softmax_errors(scores: Array, y: Array) -> Array:
    """Return softmax(scores) - y, times a factor for each row. That is within 2% of 1, and on shares within 25%."""
    scores = ops.within(scores, SCORE_LIMIT)
    odds = ops.known_within(ops.exp(scores - _roughly_highest(scores)), _MAX_ODDS)
    total = odds.sum(-1, keepdims=True)
    totals = np.arange(math.ceil(_MAX_ODDS * scores.shape[-1] / _TOTAL_STEP) + 1) * _TOTAL_STEP
    one_over_total = ops.interpolate(1 / np.maximum(totals, 1), total, _TOTAL_STEP)
    return (odds - y * total) * one_over_total


def _roughly_highest(scores: Array) -> Array:
    """Return the maximum of the last axis, which is kept. Many classes first play a knockout."""
    scores = logistic.knockout(scores, _MAX_COMPARED_AT_ONCE, _TOLERANCE, 3 * SCORE_LIMIT + 1)
    return (ops.smallest(-scores, _TOLERANCE) * scores).sum(-1, keepdims=True)
