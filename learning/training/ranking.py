"""The area under the ROC curve, on shares and without a sort.

The AUC is the fraction of pairs, one row from each class, that a model puts in the right order. Here each row falls
into one of 256 bins by its risk, and a pair within one bin counts half. The bins lie around the mean risk, and widen in
step with their distance from it. So they part the rows about equally well whether the risks spread over 0.1 or over 10.

Fourteen comparisons find a row's bin: its side of the mean, its band of distances, the quarter of that band, and the
quarter of that quarter. A matrix product then counts the rows of each bin. The counts stay in shares, and only the
number of pairs comes out.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...sharing import ops
from ...sharing.engine import Engine, Stored
from ...sharing.ops import Array, PublicArray

MAX_BLOCK_ROWS = 16_384
"""Placing more rows at once would take over 30 MB from the dealer."""

_BAND_EDGES = np.array([0, 0.125, 0.25, 0.5, 1, 2, 4, 8, 24])
_BANDS = len(_BAND_EDGES) - 1
_QUARTERS = 4
_MAX_DISTANCE = 16_384
_MAX_SCALED_COUNT = 4096  # a product of two such counts fits the ring


class RankedBlock(NamedTuple):
    """Some rows to rank. Each array is [folds, 1, rows, 1]."""

    risks: Stored
    """Numbers that rise with the second class's probability, on about the scale of log-odds."""
    labels: Stored
    """1 for the second class, and 0 for the first."""
    is_real: np.ndarray


def _one_hot(reached: Array) -> Array:
    """Return 1 in the interval that a value lies in, given 1 for each of the rising edges that it has reached."""
    return ops.concatenate([1 - reached[..., :1], reached[..., :-1] - reached[..., 1:], reached[..., -1:]])


def _of_band(values: np.ndarray, reached: Array) -> Array:
    """Return the entry of a public table for each row's band."""
    return ops.times_roughly(reached, np.diff(values)).sum(-1, keepdims=True) + values[0]


def _crossed(one: Array, other: Array) -> Array:
    """Return the product of each element of one last axis with each of the other, in one axis."""
    return (one[..., :, None] * other[..., None, :]).reshape(*one.shape[:-1], -1)


def _add_to_bins(counts: Array, mean: Array, risks: Array, labels: Array, is_real: PublicArray) -> dict[str, Array]:
    deviations = ops.within(risks - mean[..., None], _MAX_DISTANCE)
    is_below = ops.negative(deviations)
    distances = ops.within(deviations - 2 * (is_below * deviations), _MAX_DISTANCE)
    bands = 1 - ops.negative(distances - _BAND_EDGES[1:-1])

    offsets = distances - _of_band(_BAND_EDGES[:-1], bands)
    sixteenth = _of_band(np.diff(_BAND_EDGES) / _QUARTERS**2, bands)
    inner_edges = sixteenth * np.arange(1, _QUARTERS)
    quarters = 1 - ops.negative(offsets - inner_edges * _QUARTERS)
    offsets = offsets - quarters.sum(-1, keepdims=True) * sixteenth * _QUARTERS
    sixteenths = 1 - ops.negative(offsets - inner_edges)

    coarse = _crossed(_one_hot(bands), _one_hot(quarters)) * is_real
    sides = ops.concatenate([is_below, 1 - is_below])
    fine = _crossed(ops.concatenate([sides * (1 - labels), sides * labels]), _one_hot(sixteenths))
    return {"counts": counts + coarse.mT @ fine}


def _places() -> np.ndarray:
    """Return where the product of `_add_to_bins` has each class's bins, from the lowest risk up."""
    cells = np.arange(_BANDS * _QUARTERS * 2 * 2 * _QUARTERS).reshape(_BANDS * _QUARTERS, 2, 2, _QUARTERS)
    below, above = cells.transpose(2, 1, 0, 3).reshape(2, 2, -1)
    return np.hstack([below[:, ::-1], above])


def binned_counts(engine: Engine, blocks: Sequence[RankedBlock], mean_risks: Stored) -> Stored:
    """Return each fold's counts as [folds, 1, classes, bins], from the lowest risk up. They must never be released."""
    folds = len(mean_risks)
    counts = engine.constant(np.zeros((folds, 1, _BANDS * _QUARTERS, 2 * 2 * _QUARTERS)))
    for block in blocks:
        counts = engine.run(_add_to_bins, counts, mean_risks, *block)["counts"]
    return counts.reshape(folds, 1, -1)[..., _places()]


def count_unit(max_rows: int) -> float:
    """Return how many rows to count as one, so that counts can be multiplied. A power of two rounds nothing."""
    return 2.0 ** max(0, math.ceil(math.log2(max_rows / _MAX_SCALED_COUNT)))


def ordered_pairs(counts: Array, unit: float) -> Array:
    """Return each fold's number of pairs in the right order, over the square of `unit`, as [folds, 1]."""
    scaled = counts / unit
    first, second = scaled[:, 0], scaled[:, 1]
    first_below = first.cumsum(-1) - first * 0.5
    pairs = ops.within(second, _MAX_SCALED_COUNT) * ops.within(first_below, _MAX_SCALED_COUNT)
    return pairs.sum(-1, keepdims=True)
