"""Picks rows that are far apart, by k-means++ (Arthur and Vassilvitskii). Which rows they are stays secret."""

import numpy as np

from ..sharing import ops
from ..sharing.engine import Stored
from ..sharing.ops import Array
from .base import State, squared_length
from .data import Data

_MOST_CANDIDATES = 4096
_MOST_CELLS = 1 << 20
_FLOOR = 2.0**-10  # keeps the running sum rising, whatever the rounding


def _distances(x: Array, centre: Array) -> Array:
    return (squared_length(x) - 2 * (x @ centre.mT) + squared_length(centre))[..., 0] + _FLOOR


def _begin(x: Array, centre: Array) -> State:
    return {"distances": _distances(x, centre)}


def _pick(x: Array, distances: Array, luck: Array) -> State:
    """A row, with a chance that grows with its squared distance from the nearest one picked so far."""
    running = distances.cumsum(-1)
    passed = ops.negative(running[..., -1:] * luck - running)
    chosen = ops.concatenate([passed[..., :1], passed[..., 1:] - passed[..., :-1]])
    return {"centre": chosen[..., None, :] @ x}


def _update(x: Array, distances: Array, centre: Array) -> State:
    return {"distances": ops.minimum(distances, _distances(x, centre))}


def spread_out_rows(data: Data, features: int, count: int, copies: int, random: np.random.RandomState) -> Stored:
    """[folds, copies, count, features]"""
    engine, models = data.engine, (len(data.folds), copies)
    candidates = min(data.fewest_rows, max(count, min(_MOST_CANDIDATES, _MOST_CELLS // (features * len(data.folds)))))
    x = next(data.batches(candidates, random))[..., :features]
    centres = [x[np.arange(models[0])[:, None, None], 0, random.randint(candidates, size=(*models, 1))]]
    distances = engine.run(_begin, x, centres[0])["distances"]
    while len(centres) < count:
        centres.append(engine.run(_pick, x, distances, random.uniform(0, 0.9999, (*models, 1)))["centre"])
        if len(centres) < count:
            distances = engine.run(_update, x, distances, centres[-1])["distances"]
    return engine.join(centres, axis=-2)
