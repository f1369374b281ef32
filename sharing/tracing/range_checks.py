"""Range guards: secret checks that cost no round, on values that are opened anyway.

A guard adds to a shared fault word, which stays zero while every value is in range. The word itself
is never opened, only whether it is zero.
"""

import hashlib
import math

import numpy as np

from ..ring import WORD, Shape, Stream
from .forms import Opening
from .graph import Dealt, Node, apply, constant

SLACK = 3
"""A guard passes every value within its limit, and fails every value beyond this many times it."""


class RangeChecks:
    """The fault word of one circuit."""

    def __init__(self, earlier: Node) -> None:
        # An odd factor keeps an earlier fault from cancelling against the same fault in this circuit.
        self.word = earlier * 0x9E3779B97F4A7C15
        self._checks = 0

    def require_zero(self, share: Node) -> None:
        self.word += apply(_weighted_sum, share, self._weights(share.shape))

    def require_within(self, opening: Opening, limit_bits: int) -> None:
        """Check that the opened word is within 2^limit_bits of zero.

        Add the limit, and drop the bits below twice the limit from both opening and mask. In range, what
        is left of the mask, R, equals what is left of the opening, C, or its predecessor D.
        So (C - R)(D - R) is zero, and is linear in R and R^2, which the dealer shares.
        """
        shift = limit_bits + 1
        lifted = opening.public + (1 << limit_bits)
        same, before = lifted >> shift, (lifted - (1 << shift)) >> shift
        mask = Dealt(opening.mask.value >> shift)
        weights = self._weights(lifted.shape)
        squares = Dealt(apply(_weighted_sum, mask.value * mask.value, weights))
        linear = (same * before).first_only() - (same + before) * mask.share
        self.word += apply(_weighted_sum, linear, weights) + squares.share

    def _weights(self, shape: Shape) -> Node:
        """Public odd words that look random, so that the faults of several elements do not cancel."""
        self._checks += 1
        seed = hashlib.sha256(b"warifu guard weights %d" % self._checks).digest()
        return constant(Stream(seed).words((math.prod(shape),)) | np.uint64(1))


def _weighted_sum(words: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(words.reshape(-1) @ weights, WORD).reshape(1)
