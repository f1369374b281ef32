"""Nesterov's momentum, with each group of parameters divided by the recent length of its gradient.

This is Adam with one scale for each layer in place of one for each weight, as in LARS and NovoGrad. So a step has
about the length of the learning rate, whatever the data: an outlier cannot throw the model far, and a small gradient
does not stall it. On shares it needs only a few inverse square roots a step, and those may be rough.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....sharing import ops
from ....sharing.ops import Array, PublicArray
from .staircase import staircase

_MEMORY = 0.9
"""What is left of a squared length after a step."""
_REMEMBERED_STEPS = 200
_WARM_UP_STEPS = 5
_FALLING_PART = 0.6

# The powers of two between which a sum of squared lengths is told apart. A lower one counts as the lowest.
_LOWEST_OCTAVE = -5
_HIGHEST_OCTAVE = 27
_SCALE_UNIT = 2.0**20  # scales are whole numbers of its inverse
_MAX_DIRECTION = 2.0**19  # leaves room in the ring for the largest scale
_MAX_SCALED = 256 * _SCALE_UNIT


class Move(NamedTuple):
    """A step's change to the parameters, and what the next step needs."""

    change: Array
    velocity: Array
    squares: Array
    """For each group, the fading sum of its gradients' squared lengths."""


@dataclass(frozen=True)
class NormalisedMomentum:
    """The optimiser, for groups of parameters that lie end to end."""

    group_sizes: tuple[int, ...]
    momentum: float

    def rate(self, learning_rate: float, step: int, steps: int) -> float:
        """Return a step's argument for `move`. The learning rate rises, holds, and then falls in a line to zero."""
        warm_up = min(1.0, (step + 1) / _WARM_UP_STEPS)
        fall = min(1.0, (steps - step) / (_FALLING_PART * steps))
        # These two turn the fading sums into means.
        summed_squares = (1 - math.prod([_MEMORY] * min(step + 1, _REMEMBERED_STEPS))) / (1 - _MEMORY)
        summed_gradients = 1 / (1 - self.momentum)
        return learning_rate * warm_up * fall * math.sqrt(summed_squares) / summed_gradients / _SCALE_UNIT

    def move(self, gradient: Array, velocity: Array, squares: Array, rate: PublicArray) -> Move:
        """Take a step. A group whose gradient is shorter than about 1/16 takes a shorter one."""
        squares = _MEMORY * squares + self._squared_lengths(gradient)
        scales = staircase(squares, lambda middle: _SCALE_UNIT / np.sqrt(middle), _LOWEST_OCTAVE, _HIGHEST_OCTAVE)
        velocity = self.momentum * velocity - gradient
        direction = ops.within(self.momentum * velocity - gradient, _MAX_DIRECTION)
        groups = np.repeat(np.arange(len(self.group_sizes)), self.group_sizes)
        scaled = ops.within(direction * scales[..., groups], _MAX_SCALED)
        return Move(scaled * rate, velocity, squares)

    def _squared_lengths(self, gradient: Array) -> Array:
        squared = gradient * gradient
        spans = itertools.pairwise([0, *itertools.accumulate(self.group_sizes)])
        return ops.concatenate([squared[..., start:end].sum(-1, keepdims=True) for start, end in spans])
