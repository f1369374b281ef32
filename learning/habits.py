"""Which item a user will want next, from what they used before (section 4.2 of the InFeMo paper)."""

from collections.abc import Sequence

import numpy as np

Access = tuple[str, float]
"""An item, and when it was used."""

_HALF_LIVES_SECONDS = np.array([3600.0, 86400.0, 14 * 86400.0])
FIRST_WEIGHTS = np.array([0.5, 0.5, 0.5, 0.5, 1.0, 0.0])
"""For the features of `describe`."""


def describe(items: Sequence[str], history: Sequence[Access], now: float) -> np.ndarray:
    """For each item: its uses, those fading at three rates, how often it followed the last item, and being that."""
    places, features = {item: place for place, item in enumerate(items)}, np.zeros((len(items), len(FIRST_WEIGHTS)))
    if history:
        used = np.array([places.get(item, -1) for item, _ in history])
        ages = np.maximum(0, now - np.array([at for _, at in history]))
        is_last = np.array([item == history[-1][0] for item, _ in history])
        fading, followed = 0.5 ** (ages[:, None] / _HALF_LIVES_SECONDS), np.r_[False, is_last[:-1]]
        counts = np.column_stack([np.ones(len(used)), fading, followed, np.arange(len(used)) == len(used) - 1])
        np.add.at(features, used[used >= 0], counts[used >= 0])
    return np.log1p(features)


def rank(items: Sequence[str], history: Sequence[Access], now: float, weights: np.ndarray = FIRST_WEIGHTS) -> list[str]:
    """The likeliest first. Equals keep their order."""
    scores = dict(zip(items, describe(items, history, now) @ weights, strict=True))
    return sorted(items, key=lambda item: -scores[item])
