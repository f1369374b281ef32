"""Picks rows that are far apart, by greedy k-means++ (Arthur and Vassilvitskii). Which rows stays secret."""

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array, PublicArray, squared_length
from ..training.folds import Folds
from ..training.scoring import clearly_smallest

MAX_CANDIDATES = 4096
_MAX_CELLS = 1 << 20
_DRAWS = 3
_MIN_DISTANCE = 2.0**-10  # keeps the running sum rising, whatever the rounding


def _distances(x: Array, centres: Array) -> Array:
    """Return squared distances, as [..., centres, rows]."""
    return squared_length(centres) - 2 * (centres @ x.mT) + squared_length(x).mT + _MIN_DISTANCE


def _first_distances(x: Array, centre: Array) -> dict[str, Array]:
    return {"distances": _distances(x, centre)}


def _pick(x: Array, distances: Array, uniform: PublicArray) -> dict[str, Array]:
    """Draw rows with chances that grow with their squared distances, and take the one that lowers those most."""
    running_sum = distances.cumsum(-1)
    passed = ops.negative(running_sum[..., -1:] * uniform - running_sum)
    is_first_to_pass = ops.concatenate([passed[..., :1], passed[..., 1:] - passed[..., :-1]])
    drawn = is_first_to_pass @ x
    outcomes = ops.minimum(distances, _distances(x, drawn))
    best = clearly_smallest(outcomes.sum(-1))[..., None, :]
    return {"centre": best @ drawn, "distances": best @ outcomes}


def spread_out_rows(data: Folds, features: int, count: int, copies: int, random: np.random.RandomState) -> Stored:
    """Return `count` rows for each model, as [folds, copies, count, features]."""
    folds = len(data)
    affordable = min(MAX_CANDIDATES, _MAX_CELLS // (folds * max(features, copies * _DRAWS)))
    candidates = min(data.min_rows, max(count, affordable))
    x = next(data.batches(candidates, random))[..., :features]
    first_rows = random.randint(candidates, size=(folds, copies, 1))
    centres = [x[np.arange(folds)[:, None, None], 0, first_rows]]
    state = data.engine.run(_first_distances, x, centres[0])
    while len(centres) < count:
        uniform = random.uniform(0, 0.9999, (folds, copies, _DRAWS, 1))
        state = data.engine.run(_pick, x, state["distances"], uniform)
        centres.append(state["centre"])
    return data.engine.join(centres, axis=-2)
