"""Probabilities from scores, exact enough for a rare outcome. Both functions work on floats and on secrets.

`ops.sigmoid` is quicker, but its error of 4e-4 is as large as a rare event's probability, and has a bias. Here every
probability is a product of exponentials and a reciprocal, so a small one is off by little more than its own rounding.
They are made of the operations in `ops`, and open nothing else.
"""

from typing import cast

import numpy as np

from . import ops
from .ops import Array, ArrayT
from .tracing.range_checks import SLACK
from .tracing.secret import Secret

SCORE_LIMIT = 2.0**20
"""The job fails on scores far beyond this."""

_MAX_GAP = 32  # a score this far behind has a probability of zero, and a larger gap could leave the range of `exp`
_TOLERANCE = 2.0**-6
"""Scores this close may be taken in the wrong order. That leaves a gap just below zero, for which the formulas hold."""
_MAX_ODDS = 1.3  # from such errors at every level of the knockout


def probability(log_odds: Array) -> Array:
    """Return 1 / (1 + exp(-x)). On shares it lies in [0, 1], and its distance from the nearer end has no bias."""
    if isinstance(log_odds, np.ndarray):
        return np.exp(-np.logaddexp(0, -log_odds))
    x = ops.within(log_odds, SCORE_LIMIT)
    below = ops.negative(x[..., None] - np.array([-_MAX_GAP, 0, _MAX_GAP]), _TOLERANCE)
    far_below, is_negative, not_far_above = below[..., 0], below[..., 1], below[..., 2]
    size_if_near = (not_far_above + far_below) * x - 2 * (is_negative * x)
    odds = _exp_of_minus(size_if_near + _MAX_GAP * (far_below + 1 - not_far_above))
    # The line (16 - 8 odds) / 17 is within 1/17 of 1 / (1 + odds), and each further factor squares that error.
    square = odds * odds
    guess = (16 * odds - 8 * square) * np.array(1 / 17)
    error = (1 - 8 * odds + 8 * square) * np.array(1 / 17)
    smaller = ops.rounded(ops.known_within(guess * (1 + error) * (1 + error * error), 1))
    return ops.where(is_negative, smaller, 1 - smaller)


def softmax(scores: ArrayT) -> ArrayT:
    """Return exp(scores) divided by its sum over the last axis. On shares the result adds up to 1 within 1e-4."""
    if not isinstance(scores, Secret):
        odds = np.exp(scores - scores.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)
    gaps = _highest(ops.within(scores, SCORE_LIMIT)) - scores
    excess = _MAX_GAP - gaps
    odds = _exp_of_minus(gaps + ops.negative(excess, _MAX_GAP / 2) * excess)
    total = odds.sum(-1, keepdims=True)
    return cast(ArrayT, ops.within(odds * ops.reciprocal(total, 1, scores.shape[-1] * _MAX_ODDS), 2))


def _exp_of_minus(gap: Array) -> Array:
    """Return exp(-gap) as a square, because `exp` itself falls to zero from -11, which would add up over many rows."""
    root = ops.known_within(ops.exp(ops.known_within(gap, 2 * _MAX_GAP) * -0.5), _MAX_ODDS)
    return ops.rounded(root * root)


def knockout(scores: Array, survivors: int, tolerance: float, bound: float) -> Array:
    """Halve the last axis until at most `survivors` are left, keeping about the higher of each pair.

    No score may be beyond ±bound.
    """
    while (count := scores.shape[-1]) > survivors:
        half = (count + 1) // 2  # of an odd number, the middle one plays twice
        lead = scores[..., :half] - scores[..., -half:]
        winners = scores[..., :half] - ops.negative(lead, tolerance) * lead
        scores = ops.known_within(winners, bound)
    return scores


def _highest(scores: Array) -> Array:
    """Return nearly the maximum of the last axis, which is kept."""
    return knockout(scores, 1, _TOLERANCE, SLACK * SCORE_LIMIT)
