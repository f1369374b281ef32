"""Picks rows that are far apart, by greedy k-means++ (Arthur and Vassilvitskii). Which rows stays secret."""

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array, PublicArray, squared_length
from ...sharing.tracing.range_checks import SLACK
from ..training.folds import Folds
from ..training.scoring import clearly_smallest
from ..training.stacking import cell_bound
from .far_rows import FarRows

MAX_CANDIDATES = 4096
_MAX_CELLS = 1 << 20
_DRAWS = 3
_MIN_DISTANCE = 2.0**-10  # keeps the running sum rising, whatever the rounding


def _distances(x: Array, centres: Array) -> Array:
    """Return squared distances, as [..., centres, rows]."""
    return squared_length(centres) - 2 * (centres @ x.mT) + squared_length(x).mT + _MIN_DISTANCE


def _first_distances(x: Array, centre: Array) -> dict[str, Array]:
    return {"distances": _distances(x, centre)}


def _pick(x: Array, distances: Array, uniform: PublicArray, *weights: PublicArray) -> dict[str, Array]:
    """Draw rows with chances that grow with their squared distances, and take the one that lowers those most."""

    def weighted(values: Array) -> Array:
        return values * weights[0] if weights else values

    running_sum = weighted(distances).cumsum(-1)
    passed = ops.negative(running_sum[..., -1:] * uniform - running_sum)
    is_first_to_pass = ops.concatenate([passed[..., :1], passed[..., 1:] - passed[..., :-1]])
    drawn = is_first_to_pass @ x
    outcomes = ops.minimum(distances, _distances(x, drawn))
    best = clearly_smallest(weighted(outcomes).sum(-1))[..., None, :]
    return {"centre": best @ drawn, "distances": best @ outcomes}


def spread_out_rows(
    data: Folds, features: int, count: int, copies: int, random: np.random.RandomState, far: FarRows | None = None
) -> Stored:
    """Return `count` rows for each model, as [folds, copies, count, features]. They come from a sample, and `far`."""
    folds = len(data)
    affordable = min(MAX_CANDIDATES, _MAX_CELLS // (folds * max(features, copies * _DRAWS)))
    candidates = min(data.min_rows, max(count, affordable))
    x = next(data.batches(candidates, random))[..., :features]
    weights = []
    if far:
        x = data.engine.join([x, far.rows], axis=-2, bound=SLACK * cell_bound(len(data.table)))
        weights = [np.r_[np.ones(candidates), np.full(far.rows.shape[-2], far.weight_beside(candidates))]]
    first_rows = random.randint(candidates, size=(folds, copies, 1))
    centres = [x[np.arange(folds)[:, None, None], 0, first_rows]]
    state = data.engine.run(_first_distances, x, centres[0])
    while len(centres) < count:
        uniform = random.uniform(0, 0.9999, (folds, copies, _DRAWS, 1))
        state = data.engine.run(_pick, x, state["distances"], uniform, *weights)
        centres.append(state["centre"])
    return data.engine.join(centres, axis=-2)
