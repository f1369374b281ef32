"""The penalty that keeps a ReLU network from fitting noise, without holding rows out.

A penalty on the squared weights into and out of a ReLU unit acts like the lasso's: the unit fades away unless it
explains more of the errors than a threshold. As in the square-root lasso, that threshold is proportional to the size of
the errors, which stays secret, and lies a little above what chance would explain in a table of this size. So a small,
noisy table is left with the network's linear part, and a clean or a long one keeps its units.
"""

import math
from typing import NamedTuple

import numpy as np

from ....sharing.ops import Array
from .staircase import staircase

_MANY_CLASSES = 6

BIAS_PART = 0.1
"""A hidden unit's bias gets this part of the penalty. With none, fading weights leave the unit always on or off."""

_NOISE_UNIT = 4096  # the size of the errors is a whole number of its inverse
_HIGHEST_OCTAVE = 1


class Shrinkage(NamedTuple):
    """The penalty's constants for one kind of target. `benchmarks/networks.py` names the tables that chose them."""

    factor: float
    quarters: int
    """The power of columns / rows that the factor multiplies, in quarters."""
    ridge: float
    """Over the rows, the penalty on the linear part, for errors of size 1."""
    lowest_octave: int
    """A mean squared error below this power of two counts as that."""

    def of_hidden_units(self, rows: int, columns: int, depth: int) -> float:
        """Return the penalty on the hidden units, for errors of size 1."""
        # What chance explains grows as the square root of the ratio. A higher power lets long tables keep weak units.
        penalty = self.factor * self._power((columns + 2) / rows)
        # A deeper stack has further to grow from its start, and would fade away first.
        return min(1.0, penalty) / (depth * depth)

    def for_fewer_rows(self, penalty: float, ratio: float, depth: int) -> float:
        """Return what a penalty on the hidden units becomes where the rows are fewer by this ratio."""
        return min(penalty * self._power(ratio), max(penalty, 1 / (depth * depth)))

    def _power(self, ratio: float) -> float:
        return math.prod([math.sqrt(math.sqrt(ratio))] * self.quarters)

    def scaled(self, penalties: np.ndarray, variance: Array) -> Array:
        """Return public penalties times the root of a mean squared error, within a tenth."""
        noise = staircase(variance, lambda middle: _NOISE_UNIT * np.sqrt(middle), self.lowest_octave, _HIGHEST_OCTAVE)
        return noise * (penalties / _NOISE_UNIT)


def shrinkage_for(outputs: int) -> Shrinkage:
    """Return the constants for a number, which has one output, or for this many classes."""
    if outputs == 1:  # least squares has no ridge, so this one is slight
        return Shrinkage(factor=0.75, quarters=3, ridge=0.25, lowest_octave=-12)
    if outputs == 2:  # a few rare events are easier to fit by chance than their variance says
        return Shrinkage(factor=0.75, quarters=3, ridge=2.0, lowest_octave=-5)
    if outputs < _MANY_CLASSES:
        return Shrinkage(factor=1.8, quarters=4, ridge=4.0, lowest_octave=-9)
    # The linear part is then large enough to overfit by itself.
    return Shrinkage(factor=1.8, quarters=4, ridge=64.0, lowest_octave=-12)
