"""Range checks: secret tests that cost no round, on values that are opened anyway.

A check computes shares of a number that is zero for an element in range, and adds a weighted sum of those numbers to
one shared *fault word*. That word passes from circuit to circuit, and stays zero while every value is in range. It is
never opened. Before they release or decide anything, the workers open only whether it is zero.

To check that |x| is within L, a power of two, take its opening c = x + r. Then x + L lies in [0, 2L], so adding it to r
carries at most 1 into the bits from 2L up. Call those high bits R in the mask, C in c + L, and D in c + L - 2L. Then

    x in [-L, L]              R is C or D
    x outside (-3L, 3L)       R is neither
    in between                either, depending on the mask

So (C - R)(D - R) serves as the number. It is linear in R and R^2, which the dealer shares.

The weights are drawn for each attempt, after a job's inputs are fixed. So nobody can upload values whose faults cancel.
"""

import math

import numpy as np

from ...schemas.errors import InputError
from ..ring import WORD, Shape, Stream
from .forms import Opening
from .graph import Node, public_input
from .shares import Dealt, Sharing

SLACK = 3
"""A range check passes every value within its limit, and fails every value beyond this many times it."""

_CARRY_FACTOR = 0x9E3779B97F4A7C15
"""Keeps an earlier fault from cancelling against the same fault in this circuit. Being odd, it cannot erase one."""


class RangeChecks:
    """The fault word of one circuit, and the checks that add to it."""

    def __init__(self, earlier_word: Node) -> None:
        self.fault_word = Sharing(earlier_word * _CARRY_FACTOR)
        self.weights: list[Node] = []
        """The circuit's last inputs, one for each check."""
        self.are_forbidden = False
        """Whether a further check is an error, because its failure would tell something about a row."""

    def require_zero(self, secret: Sharing) -> None:
        """Fail the job unless every element of a shared array is zero."""
        self.fault_word += secret.times(self._new_weights(secret.shape)).summed(Node.total)

    def require_within(self, opening: Opening, limit_bits: int) -> None:
        """Fail the job unless every opened word is within 2^limit_bits of zero, give or take the slack."""
        shift = limit_bits + 1
        lifted = opening.public + (1 << limit_bits)
        without_carry = lifted >> shift
        with_carry = (lifted - (1 << shift)) >> shift
        high_mask = Dealt(opening.mask.value >> shift)
        weights = self._new_weights(opening.form.shape)
        # The weights are public, so the dealer adds the squares up itself.
        squares = (high_mask.value * high_mask.value * weights).total()
        linear = (without_carry * with_carry).first_only() - (without_carry + with_carry) * high_mask.share
        self.fault_word += Sharing((linear * weights).total(), Dealt(-squares))

    def _new_weights(self, shape: Shape) -> Node:
        """Return the input for a new check's weights."""
        if self.are_forbidden:
            raise InputError("A private job of this size could outgrow 64 bits.", remedy="Use a smaller model.")
        self.weights.append(public_input((math.prod(shape),), WORD))
        return self.weights[-1].reshape(shape)


class CheckWeights:
    """One attempt's weights: odd words that look random, and that all parties derive from a public seed."""

    def __init__(self, seed: bytes) -> None:
        self._stream = Stream(seed)
        self._words = np.empty(0, WORD)

    def cut(self, ends: list[int]) -> list[np.ndarray]:
        """Return the weights for the checks of one circuit, given where each check's end."""
        if ends and ends[-1] > len(self._words):
            more = self._stream.words((ends[-1] - len(self._words),)) | np.uint64(1)
            self._words = np.concatenate([self._words, more])
        return [self._words[start:end] for start, end in zip([0, *ends], ends, strict=False)]
