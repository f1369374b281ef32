"""Probabilities from scores, exact enough for a rare outcome. The functions work on floats and on secrets.

`ops.sigmoid` is quicker, but its error of 4e-4 is as large as a rare event's probability, and has a bias. Here every
probability is a product of exponentials and a reciprocal, so a small one is off by little more than its own rounding.
They are made of the operations in `ops` and `precise`, and open nothing else.
"""

from typing import NamedTuple, cast

import numpy as np

from . import ops, precise
from .ops import Array, ArrayT
from .protocols import exponential, series
from .tracing.range_checks import SLACK
from .tracing.secret import Secret

SCORE_LIMIT = 2.0**20
"""The job fails on scores far beyond this."""

_MAX_GAP = 32  # a score this far behind has a probability of zero, and a larger gap could leave the range of `exp`
_TOLERANCE = 2.0**-6
"""Scores this close may be taken in the wrong order. That leaves a gap just below zero, for which the formulas hold."""
_MAX_ODDS = 1.3  # from such errors at every level of the knockout
_MAX_LOG_ODDS = 27
_SIGN_TOLERANCE = 1 / 16
_ODDS_BITS = 30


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


class Chances(NamedTuple):
    """What the likelihood of a logistic regression needs of log-odds x."""

    is_negative: Array
    smaller: Array
    """The probability of the less likely outcome."""
    loss: Array
    """Minus the logarithm of the other outcome's."""


def chances(x: Array, bits: int) -> Chances:
    """Return the smaller probability within 2e-6 relatively, without bias, and the loss within 4e-7.

    Both are rounded to `bits`, at most 30. On shares, x within 1/16 below zero may count as positive.
    """
    if not isinstance(x, Secret):
        loss = np.log1p(np.exp(-np.abs(x)))
        return Chances((x < 0).astype(np.int64), np.exp(-np.abs(x) - loss), loss)
    below = ops.negative(x[..., None] - np.array([-_MAX_LOG_ODDS, 0, _MAX_LOG_ODDS]), _SIGN_TOLERANCE)
    is_negative = below[..., 1]
    is_near = ops.known_within(below[..., 2] - below[..., 0], 1)
    minus_size = cast(Secret, precise.product(x, 2 * is_negative - 1, x.bound))
    odds = precise.product(exponential.exp_below(minus_size, 1 / 4).rounded_to(_ODDS_BITS), is_near)
    waves = series.Waves(cast(Secret, odds + 1), len(series.SHORT_LOG) // 2)
    larger = waves.sum(series.SHORT_RECIPROCAL).rounded_to(_ODDS_BITS)
    smaller = precise.rounded(precise.product(odds, larger, 0.52), bits)
    return Chances(is_negative, smaller, waves.sum(series.SHORT_LOG).rounded_to(bits))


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
