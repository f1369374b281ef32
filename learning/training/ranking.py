"""The area under the ROC curve, on shares and without a sort.

The AUC is the fraction of pairs, one row from each class, that a model puts in the right order. Here each row falls
into one of 256 bins by its risk, and a pair within one bin counts half. The bins lie around the mean risk, and widen in
step with their distance from it. So they part the rows about equally well whether the risks spread over 0.1 or over 10.

Fourteen comparisons find a row's bin: its side of the mean, its band of distances, the quarter of that band, and the
quarter of that quarter. Their verdicts, "below this edge", multiply without an opening. A matrix product counts the
rows that lie below each combination of edges, and the differences of those counts are the bins'. They stay in shares,
and only the number of pairs comes out.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...sharing import ops
from ...sharing.engine import Engine, Stored
from ...sharing.ops import Array

MAX_BLOCK_ROWS = 16_384
"""Placing more rows at once would take over 30 MB from the dealer."""

_BAND_EDGES = np.array([0, 0.125, 0.25, 0.5, 1, 2, 4, 8, 24])
_BANDS = len(_BAND_EDGES) - 1
_QUARTERS = 4
_BINS_PER_BAND = _QUARTERS**2
_BINS_PER_UNIT = (_BINS_PER_BAND / np.diff(_BAND_EDGES)).astype(np.int64)
_SHAPE = (2, 2, _BANDS, _QUARTERS, _QUARTERS)
"""A fold's counts, by class, side, band, quarter and sixteenth."""
_TOLERANCE = 2.0**-12
"""A row that is this near to an edge may fall on either side. The narrowest bin is 32 times as wide."""
_TOLERANCE_IN_BINS = 2.0**-8
_MAX_DISTANCE = 16_384
_MAX_SCALED_COUNT = 4096  # a product of two such counts fits the ring


class RankedBlock(NamedTuple):
    """Some rows to rank. Each array is [folds, 1, rows, 1]."""

    risks: Stored
    """Numbers that rise with the second class's probability, on about the scale of log-odds."""
    labels: Stored
    """1 for the second class, and 0 for the first."""
    is_real: Stored


def _of_interval(values: np.ndarray, is_below: Array) -> Array:
    """Return the entry of a table of whole numbers for each row's interval, given the edges that it lies below."""
    return values[-1] - (is_below * np.diff(values)).sum(-1, keepdims=True)


def _below_both(one: Array, other: Array) -> Array:
    """Return the product of each verdict of one last axis with each of the other, in one axis.

    Each axis gains a last edge, which every row lies below.
    """
    products = one[..., :, None] * other[..., None, :]
    inner = ops.concatenate([products, one[..., None]]).reshape(*one.shape[:-1], -1)
    return ops.concatenate([inner, other, other[..., :1] * 0 + 1])


def _between_edges(counts: Array, axis: int) -> Array:
    """Turn the counts below each edge of an axis into those between the edges."""

    def part(start: int | None, end: int | None) -> Array:
        return counts[(slice(None),) * axis + (slice(start, end),)]

    return ops.concatenate([part(0, 1), part(1, None) - part(0, -1)], axis)


def _add_to_bins(counts: Array, mean: Array, risks: Array, labels: Array, is_real: Array) -> dict[str, Array]:
    deviations = ops.within(risks - mean[..., None], _MAX_DISTANCE)
    sides = ops.negative(deviations, _TOLERANCE)
    distances = ops.within(deviations - 2 * (sides * deviations), _MAX_DISTANCE)
    bands = ops.negative(distances - _BAND_EDGES[1:-1], _TOLERANCE)

    # A row's place in its band, counted in bins. Only the last band, whose bins are 1 wide, has no end.
    first_places = (_BAND_EDGES[:-1] * _BINS_PER_UNIT).astype(np.int64)
    places = distances * _of_interval(_BINS_PER_UNIT, bands) - _of_interval(first_places, bands)
    places = ops.within(places, _MAX_DISTANCE)
    inner_edges = np.arange(1, _QUARTERS)
    quarters = ops.negative(places - inner_edges * _QUARTERS, _TOLERANCE_IN_BINS)
    places = ops.within(places - _of_interval(np.arange(_QUARTERS) * _QUARTERS, quarters), _MAX_DISTANCE)
    sixteenths = ops.negative(places - inner_edges, _TOLERANCE_IN_BINS)

    coarse = _below_both(sides, bands) * is_real
    fine = _below_both(quarters, sixteenths)
    of_second_class = (coarse * ops.within(labels, 2)).mT @ fine
    below = ops.concatenate([coarse.mT @ fine - of_second_class, of_second_class], -2).reshape(-1, *_SHAPE)
    for axis in range(2, len(below.shape)):
        below = _between_edges(below, axis)
    return {"counts": counts + below}


def _places() -> np.ndarray:
    """Return where the counts of `_add_to_bins` have each class's bins, from the lowest risk up."""
    cells = np.arange(math.prod(_SHAPE)).reshape(2, 2, -1)
    return np.hstack([cells[:, 0, ::-1], cells[:, 1]])


def binned_counts(engine: Engine, blocks: Sequence[RankedBlock], mean_risks: Stored) -> Stored:
    """Return each fold's counts as [folds, 1, classes, bins], from the lowest risk up. They must never be released."""
    folds = len(mean_risks)
    counts = engine.constant(np.zeros((folds, *_SHAPE)))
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
