"""Keeps a few far rows from spoiling a ReLU network.

Unlike sigmoid units, such a network grows without limit along its inputs. That suits costs and counts with long tails.
But one mistyped cell would make steps overshoot, and would get a prediction so wrong that it drowns every metric, or
scores beyond the range of the sigmoid. So for a number, far rows weigh less in training, and predictions stay within a
few times the farthest target. For classes, far rows' scores are scaled down in training.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....sharing import ops
from ....sharing.engine import Stored
from ....sharing.ops import Array, squared_length
from ...training.folds import Folds

REACH_UNIT = 256
"""A reach is stored in this many standard deviations, which keeps it as small as the other parameters."""

_MIN_REACH = 16
_FIRST_SQUARE = 32  # with a target this far out, the reach doubles
_BLOCK_CELLS = 1 << 19

# Squared distances from the mean, in units of the longest ordinary one, and factors below, between and beyond them.
_FAR_DISTANCES = np.array([1, 8, 64, 512])
_FAR_WEIGHTS = 1 / np.array([1, 4, 32, 256, 2048])
_TEMPERED_DISTANCES = np.array([1, 16, 256, 4096])
_FAR_TEMPERING = 1 / np.array([1, 4, 16, 64, 512])
_MAX_EDGE = 2**27  # in a very wide table, the farthest distances would not fit a comparison


def far_row_weights(x: Array) -> Array:
    """Return 1 for an ordinary row, and for a far one a weight that falls with its squared distance from the mean.

    Squared error curves along a row as sharply as that distance. The weight does not depend on the target.
    """
    return _by_distance(x, _FAR_DISTANCES, _FAR_WEIGHTS)


def tempered(scores: Array, x: Array) -> Array:
    """Return the classes' scores, with a far row's scaled down as if it lay no farther out than an ordinary one."""
    return scores * _by_distance(x, _TEMPERED_DISTANCES, _FAR_TEMPERING)


def _by_distance(x: Array, distances: np.ndarray, factors: np.ndarray) -> Array:
    ordinary = max(256, 16 * x.shape[-1])
    is_beyond = ops.negative(np.minimum(ordinary * distances, _MAX_EDGE) - squared_length(x), tolerance=16)
    lost = ops.times_roughly(is_beyond, -np.diff(factors)).sum(-1, keepdims=True)
    return ops.known_within(1 - lost, 1)


def within_reach(predictions: Array, reach: Array) -> Array:
    """Return predictions that are brought within a stored reach on either side of zero."""
    limit = reach * REACH_UNIT
    is_above = ops.negative(limit - predictions)
    is_below = ops.negative(predictions + limit)
    return (1 - is_above - is_below) * predictions + (is_above - is_below) * limit


@dataclass(frozen=True)
class _Reach:
    doublings: int

    def count(self, counts: Array, targets: Array) -> dict[str, Array]:
        """Add the number of targets that call for each doubling."""
        squares = _FIRST_SQUARE * 4 ** np.arange(self.doublings)
        return {"counts": counts + ops.negative(squares - targets * targets, tolerance=1).sum(-2)}

    def appended(self, parameters: Array, counts: Array) -> dict[str, Array]:
        needed = ops.negative(0.5 - counts)
        doubled = 1 + (needed * 2 ** np.arange(self.doublings)).sum(-1, keepdims=True)
        for_each_copy = np.full((parameters.shape[1], 1), _MIN_REACH / REACH_UNIT)
        return {"parameters": ops.concatenate([parameters, doubled * for_each_copy])}


def with_reach(data: Folds, parameters: Stored) -> Stored:
    """Return the parameters and then each fold's reach: 16, or the power of two nearest 4 times its farthest target."""
    # No standardised target's square is much above the table's number of rows.
    reach = _Reach(max(1, math.ceil((len(data.table).bit_length() - 5) / 2)))
    counts = data.engine.constant(np.zeros((len(data), 1, reach.doublings)))
    # Padding repeats real rows, which changes no answer here.
    for rows, _ in data.blocks(max(1, _BLOCK_CELLS // (len(data) * max(data.table.shape[1], 4 * reach.doublings)))):
        counts = data.engine.run(reach.count, counts, rows[..., -1:])["counts"]
    return data.engine.run(reach.appended, parameters, counts)["parameters"]
