"""Picks rows that are far apart, by greedy k-means++ (Arthur and Vassilvitskii). Which rows stays secret."""

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array
from ..training.folds import Folds
from ..training.scoring import clearly_smallest
from .base import State, squared_length

_MAX_CANDIDATES = 4096
_MAX_CELLS = 1 << 20
_DRAWS = 3
_FLOOR = 2.0**-10  # keeps the running sum rising, whatever the rounding


def _distances(x: Array, centres: Array) -> Array:
    """[..., centres, rows]"""
    return squared_length(centres) - 2 * (centres @ x.mT) + squared_length(x).mT + _FLOOR


def _begin(x: Array, centre: Array) -> State:
    return {"distances": _distances(x, centre)}


def _pick(x: Array, distances: Array, luck: Array) -> State:
    """Draws rows with chances that grow with their squared distances, and takes the one that lowers those most."""
    running = distances.cumsum(-1)
    passed = ops.negative(running[..., -1:] * luck - running)
    drawn = ops.concatenate([passed[..., :1], passed[..., 1:] - passed[..., :-1]]) @ x
    outcomes = ops.minimum(distances, _distances(x, drawn))
    best = clearly_smallest(outcomes.sum(-1))[..., None, :]
    return {"centre": best @ drawn, "distances": best @ outcomes}


def spread_out_rows(data: Folds, features: int, count: int, copies: int, random: np.random.RandomState) -> Stored:
    """[folds, copies, count, features]"""
    engine, models = data.engine, (len(data.folds), copies)
    candidates = min(
        data.fewest_rows,
        max(count, min(_MAX_CANDIDATES, _MAX_CELLS // (len(data.folds) * max(features, copies * _DRAWS)))),
    )
    x = next(data.batches(candidates, random))[..., :features]
    centres = [x[np.arange(models[0])[:, None, None], 0, random.randint(candidates, size=(*models, 1))]]
    state = engine.run(_begin, x, centres[0])
    while len(centres) < count:
        state = engine.run(_pick, x, state["distances"], random.uniform(0, 0.9999, (*models, _DRAWS, 1)))
        centres.append(state["centre"])
    return engine.join(centres, axis=-2)
