"""Replaces centres by the means of their clusters, because a centre starts on a single row and may stay there."""

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, squared_length
from ..training.folds import Folds
from .disclosure import MIN_GROUP_ROWS

_MAX_AVERAGED_ROWS = 16_384
_BLOCK_WORK = 100_000
_LIFT = 1024.0  # keeps one over a large count from rounding away


def _add_block(totals: dict[str, Array], centres: Array, rows: Array, is_real: Array) -> dict[str, Array]:
    x = rows[..., : centres.shape[-1]]
    nearest = ops.smallest(squared_length(centres).mT - 2 * (x @ centres.mT)) * is_real
    return {"sums": nearest.mT @ x + totals.get("sums", 0), "counts": nearest.sum(-2) + totals.get("counts", 0)}


def _weigh(counts: Array) -> dict[str, Array]:
    """Return which clusters are withheld, which is the largest, and the lifted reciprocal of each count."""
    withheld = ops.negative(counts - (MIN_GROUP_ROWS - 0.5))
    safe_counts = counts + withheld * MIN_GROUP_ROWS
    lifted = ops.reciprocal(safe_counts / _LIFT, 4 / _LIFT, 2 * _MAX_AVERAGED_ROWS / _LIFT)
    return {"withheld": withheld, "lifted": lifted, "largest": ops.smallest(-counts)}


def _means(sums: Array, weights: dict[str, Array]) -> dict[str, Array]:
    means = ops.within(sums * ops.within(weights["lifted"], 256)[..., None] / _LIFT, 4096)
    withheld = ops.within(weights["withheld"], 1)
    largest_mean = ops.within(weights["largest"], 1)[..., None, :] @ means
    return {"centres": means + withheld[..., None] * (largest_mean - means), "withheld": withheld}


def means_of_clusters(data: Folds, centres: Stored, random: np.random.RandomState) -> Values:
    """Return as "centres" the mean of the rows nearest to each centre. Both are [folds, copies, count, features].

    A cluster of too few rows is marked as "withheld", and gets the largest one's mean.
    """
    folds, copies, count, features = centres.shape
    work_per_row = folds * copies * (1 + count * count // 4 + features // 16)
    totals: Values = {}
    sample = data.originals().sample(_MAX_AVERAGED_ROWS, random)
    for rows, is_real in sample.blocks(max(16, _BLOCK_WORK // work_per_row)):
        totals = data.engine.run(_add_block, totals, centres, rows, is_real)
    weights = data.engine.run(_weigh, totals["counts"])
    return data.engine.run(_means, totals["sums"], weights)
